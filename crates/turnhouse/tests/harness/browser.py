"""The console in real Chromium."""

import json
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from .house import REPOSITORY

# As long as the rest of the harness waits, since the machine may be busy with other tests.
PATIENCE_MS = 30_000


@contextmanager
def chromium():
    """The machine's, or else the one that scripts/test has unpacked."""
    program = shutil.which("chromium") or REPOSITORY / "target/chromium/chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Whatever it looks up by itself, it finds nothing but loopback.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        browser = playwright.chromium.launch(executable_path=program, args=[rules])
        yield browser
        browser.close()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name)


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")


class Console:
    """A running `turnhouse console`, and all that its pages have asked for and complained of."""

    def __init__(self, house, browser):
        self.browser = browser
        self.process = house.spawn("console", "--port", "0", "--json")
        self.link = json.loads(self.process.stdout.readline())["url"]
        self.port = urlsplit(self.link).port
        self.origin = f"http://127.0.0.1:{self.port}"
        self.profiles, self.requests, self.faults = [], [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def stranger(self, **options):
        """A page in a browser profile of its own, which has not signed in."""
        options = {"locale": "en-US", "timezone_id": "UTC"} | options
        profile = self.browser.new_context(**options)
        self.profiles.append(profile)
        profile.on("request", lambda request: self.requests.append(request.url))
        profile.on("weberror", lambda fault: self.faults.append(fault.error.stack))
        profile.on("console", self._note_violation)
        return profile.new_page()

    def open(self, path="/", **options):
        """Signs in, and gives the page once it is connected."""
        page = self.stranger(**options)
        page.goto(self.link.replace("/#", f"{path}#"))
        expect(page.get_by_text("Connected", exact=True)).to_be_attached()
        return page

    def close(self, is_clean=True):
        """It fails if a page threw, broke its content security policy or asked another site."""
        while self.profiles:
            self.profiles.pop().close()
        if not is_clean:
            self.faults, self.requests = [], []
        assert not self.faults
        own = (f"{self.origin}/", f"blob:{self.origin}/", "data:")
        assert [url for url in self.requests if not url.startswith(own)] == []

    def _note_violation(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)
