from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import find

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def launched():
    program = find("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", package="chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*_QUIET, "--disable-gpu"])
        yield browser
        browser.close()
