"""A real browser: the system's Chromium, or else Playwright's own; or, with TEST_BROWSER=firefox, the system's Firefox.

Playwright drives a stock Firefox by WebDriver BiDi. Firefox ESR 153 works with Playwright 1.60, but lacks a command
that 1.66 sends.
"""

import csv
import io
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import Error, expect, sync_playwright

# The first figure loads Matplotlib, which on a new machine first lists the fonts.
expect.set_options(timeout=30_000)
FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
RECORD_POSTS = """
window.posts = [];
const send = window.fetch;
window.fetch = (url, options) => {
  if (typeof options?.body === "string") posts.push([new URL(url).pathname.slice(1), JSON.parse(options.body)]);
  return send(url, options);
};
"""


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


# Playwright holds an event loop on this thread, which must not outlive the tests that use it.
@pytest.fixture(scope="module")
def browser(downloads):
    with sync_playwright() as playwright:
        launched = _firefox(playwright, downloads) if FIREFOX else _chromium(playwright)
        yield launched
        launched.close()


def _firefox(playwright, downloads):
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=shutil.which("firefox-esr"),
        downloads_path=downloads,
        firefox_user_prefs={"browser.download.dir": str(downloads), "browser.download.folderList": 2},
    )


def _chromium(playwright):
    try:
        return playwright.chromium.launch(executable_path=shutil.which("chromium"))
    except Error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip("There is no browser. Install Chromium, or run: playwright install chromium")


@pytest.fixture
def page(browser):
    """A tab in which an uncaught error fails the test."""
    errors = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors


class Playground:
    """What a user does on the page, and what it then shows."""

    def __init__(self, page, address, downloads):
        self.page, self.address, self.downloads = page, address, downloads
        page.add_init_script(RECORD_POSTS)

    def open(self, link="", **state):
        self.page.goto(f"{self.address}/{link}" + (f"#{urlencode(state)}" if state else ""))
        self.page.wait_for_selector("#figure, #error:not(:empty)")
        self.settle()

    def settle(self):
        expect(self.page.locator("#progress")).to_be_empty()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()
        self.settle()

    def choose(self, job):
        self.page.get_by_role("radio", name=job, exact=True).check()

    def field(self, name):
        return self.page.locator(f"[name={name}]")

    def fill(self, **texts):
        for name, text in texts.items():
            self.field(name).evaluate("field => field.closest('details')?.setAttribute('open', '')")
            self.field(name).check() if text is True else self.field(name).fill(text)

    def run(self, **texts):
        self.fill(**texts)
        self.press("Run")

    def text(self, selector):
        return self.page.text_content(selector).strip()

    def table(self, title):
        """Its rows, as dictionaries by heading."""
        table = self.page.get_by_role("table", name=title, exact=True)
        headings, *rows = table.evaluate("t => [...t.rows].map(row => [...row.cells].map(cell => cell.textContent))")
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def column(self, title, heading):
        return [row[heading] for row in self.table(title)]

    def posts(self):
        return self.page.evaluate("posts")

    def request(self):
        """The last one, without what the page adds in order to show the answer."""
        request = [body for endpoint, body in self.posts() if endpoint != "table"][-1]
        request["include"] = [extra for extra in request["include"] if extra not in ("figure", "variables")]
        return {key: value for key, value in request.items() if key not in ("view", "history_rows") and value != []}

    def is_drawn(self):
        return self.page.locator("#figure").evaluate("image => image.decode().then(() => image.naturalWidth > 300)")

    def download(self, name):
        if FIREFOX:
            # It saves the file, but Playwright is not told.
            self.press(name)
            self.page.wait_for_timeout(2000)
            (file,) = self.downloads.iterdir()
            content = file.read_bytes()
            file.unlink()
            return file.name, content
        with self.page.expect_download() as download:
            self.press(name)
        return download.value.suggested_filename, Path(download.value.path()).read_bytes()

    def download_table(self, title):
        return list(csv.DictReader(io.StringIO(self.download(f"{title} as CSV")[1].decode("utf-8-sig"))))

    def run_command(self, folder=None):
        """As if it were pasted into a shell."""
        command = self.page.text_content("#curl").encode()
        return subprocess.run(["sh"], input=command, capture_output=True, check=True, cwd=folder).stdout


@pytest.fixture
def playground(page, server, downloads):
    return Playground(page, server, downloads)
