"""Headless Chromium, watched for stray code and for requests that leave the machine."""

import shutil
from contextlib import contextmanager

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HOSTILE = (
    """</script></pre></option>"'><img id=hurt src=x onerror="window.hurt=1">"""
    "<script>window.hurt=1</script><!--"
)


@contextmanager
def watched_page(allowed=("file:", "data:", "blob:")):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser,
    ):
        page = browser.new_page(offline=not any(start.startswith("http") for start in allowed))
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        yield page
        assert errors == []
        assert (page.evaluate("window.hurt"), page.locator("#hurt").count()) == (None, 0)
        assert requests
        assert all(url.startswith(allowed) for url in requests)
