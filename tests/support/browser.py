"""Headless Chromium, watched for stray code and for requests that leave the machine."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OFFLINE = ("file:", "data:", "blob:")
HOSTILE = (
    """</script></pre></option>"'><img id=hurt src=x onerror="window.hurt=1">"""
    "<script>window.hurt=1</script><!--"
)


@contextmanager
def chromium():
    """The browser. While it is open, its thread has a running event loop."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield browser


@contextmanager
def watched_tab(browser, allowed=OFFLINE):
    """A page with storage of its own. Further pages of its context are watched too."""
    is_offline = not any(start.startswith("http") for start in allowed)
    with browser.new_context(offline=is_offline) as context:
        requests, errors = [], []
        context.on("request", lambda request: requests.append(request.url))
        context.on("weberror", lambda thrown: errors.append(thrown.error))
        context.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        page = context.new_page()
        yield page
        assert errors == []
        assert (page.evaluate("window.hurt"), page.locator("#hurt").count()) == (None, 0)
        assert requests
        assert all(url.startswith(allowed) for url in requests)


@contextmanager
def watched_page(allowed=OFFLINE):
    """A page in a browser of its own."""
    with chromium() as browser, watched_tab(browser, allowed) as page:
        yield page


def beside_browser(function, *arguments):
    """Calls it on another thread, as a study needs while the browser's event loop is running."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def shows(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_have_text(text, timeout=30_000)


def is_in_sight(page, selector):
    """Whether the element is what a click on its middle would reach."""
    return page.locator(selector).first.evaluate(
        """(target) => {
            const { left, right, top, bottom } = target.getClientRects()[0];
            const reached = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
            return target.contains(reached);
        }"""
    )
