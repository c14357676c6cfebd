"""A real Chromium: the system's, or else Playwright's own."""

import os
import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

# The first figure loads Matplotlib, which on a new machine first lists the fonts.
expect.set_options(timeout=30_000)


# Playwright holds an event loop on this thread, which must not outlive the tests that use it.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error:
            if os.environ.get("CI") == "true":
                raise
            pytest.skip("There is no browser. Install Chromium, or run: playwright install chromium")
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab in which an uncaught error fails the test."""
    errors = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
