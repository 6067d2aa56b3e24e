"""Using the playground's page."""

ARMS = ("plain", "steered", "random")


def opened(page, address=None):
    """The page, once it is ready at that address or after a reload."""
    if address is None:
        page.reload()
    elif page.url.partition("#")[0] == address.partition("#")[0]:
        with page.expect_event("load"):  # It reloads itself.
            page.evaluate("(address) => { location.href = address }", address)
    else:
        page.goto(address)
    page.wait_for_selector("#app:visible")
    return page


def press(page, vector, label):
    """Press a button of a vector's entry."""
    entry = page.locator(f"#vector-list .entry:has(b:text-is('{vector}'))")
    entry.get_by_role("button", name=label).click()


def make_vector(page, name, pairs):
    """What the page then says."""
    page.fill("#pairs", pairs)
    page.fill("#vector-name", name)
    page.click("#make")
    page.wait_for_selector("#make:enabled")
    return page.inner_text("#making-state")


def listed(page):
    return page.locator("#vector-list b").all_inner_texts()


def generate(page, prompt):
    page.fill("#prompt", prompt)
    page.click("#generate")
    return finished(page)


def finished(page):
    """The text of each arm."""
    page.wait_for_selector("#stop:disabled")
    return {arm: page.locator(f"#{arm} .said").text_content() for arm in ARMS}


def set_field(page, field, value):
    page.fill(field, str(value))
    page.press(field, "Tab")


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 800})
