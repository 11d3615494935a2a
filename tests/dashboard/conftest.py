import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH, so the Joins page was not opened in a browser")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS) as opened,
    ):
        expect.set_options(timeout=30_000)
        yield opened


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport={"width": 1200, "height": 1000}) as opened:
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert errors == []


@pytest.fixture
def screenshot(page):
    """Saves a picture of the page under a name, if JOINSHUFFLE_SCREENSHOTS names a folder."""

    def save(name):
        if folder := os.environ.get("JOINSHUFFLE_SCREENSHOTS"):
            size = page.viewport_size
            page.set_viewport_size(size | {"height": 1300 if size["width"] > 800 else 1900})
            page.wait_for_timeout(1500)
            page.screenshot(path=f"{folder}/{name}.png")
            page.set_viewport_size(size)

    return save
