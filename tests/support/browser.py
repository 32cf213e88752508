"""Real browsers, for the tests of figures that move."""

import os
import shutil

import pytest
from firefox import launch_firefox


def _report_missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def _find_executable(*names):
    return next(filter(None, map(shutil.which, names)), None) or _report_missing(names[0])


@pytest.fixture(scope="module")
def chromium():
    path = _find_executable("chromium", "chromium-browser", "google-chrome")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        _report_missing("playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class ChromiumPage:
    """A Playwright page, reduced to the methods that `firefox.FirefoxPage` also has."""

    def __init__(self, page):
        self._page = page
        self.reload, self.evaluate, self.take_screenshot = page.reload, page.evaluate, page.screenshot
        self.click, self.press = page.mouse.click, page.keyboard.press

    def open(self, url, width):
        self._page.goto("about:blank")
        self._page.set_viewport_size({"width": width, "height": 900})
        self._page.goto(url)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def any_page(request, tmp_path_factory):
    """A tab in each browser, which prefers the dark colour scheme."""
    if request.param == "firefox":
        with launch_firefox(_find_executable("firefox-esr", "firefox"), tmp_path_factory.mktemp("profile")) as page:
            yield page
    else:
        with request.getfixturevalue("chromium").new_page(color_scheme="dark", offline=True) as page:
            yield ChromiumPage(page)


@pytest.fixture
def visit(chromium):
    """Open a file. The test fails if the page writes to the console, throws, or loads anything else."""
    pages, complaints = [], []

    def opened(path, address="", width=1400, **settings):
        page = chromium.new_page(viewport={"width": width, "height": 1200}, offline=True, **settings)
        page.set_default_timeout(20_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        own = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        page.goto(path.as_uri() + address)
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert complaints == []
