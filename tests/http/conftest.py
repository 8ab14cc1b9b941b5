import secrets

import pytest
from playwright.sync_api import expect

from stream_lfm.settings import Settings
from tests.support.browser import chromium
from tests.support.http import fill, served

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def filled(redis_url):
    """The settings of a trained namespace, which the module's tests share."""
    settings = Settings(redis_url=redis_url, namespace=f"test-{secrets.token_hex(6)}", auto_retrain=False)
    fill(settings)
    return settings


@pytest.fixture(scope="module")
def api(filled):
    with served(filled) as api:
        yield api


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a server's page. No page may throw, break its security policy, or ask another host."""
    context, faults = browser.new_context(), []

    def visit(api, path="/", width=1280):
        page, home = context.new_page(), str(api.base_url)
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(str(api.base_url.join(path)))
        return page

    yield visit
    context.close()
    assert faults == []
