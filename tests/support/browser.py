"""Headless Chromium, from the system's package."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import missing


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            browser.close()
