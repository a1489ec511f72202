import shutil
from pathlib import Path

import pytest

import evaluator
from tests.conclusions.planted import planted, swept  # noqa: F401


@pytest.fixture
def opened():
    """Opens the page of some runs in a real browser, and checks that it asks for nothing and logs no error."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")

    def open_page(runs):
        evaluator.make_report(runs, html="report.html")
        address, asked, errors = Path("report.html").resolve().as_uri(), [], []
        page = browser.new_page(offline=True)
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        assert (asked, errors) == ([address], [])
        return page

    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield open_page
