"""Fixtures for the tests that drive Chromium."""

import os
import shutil

import pytest
from browser_kit import Watch

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        refuse = pytest.fail if os.environ.get("SEQSMITH_REQUIRE_BROWSER") else pytest.skip
        refuse("there is no `chromium` on the PATH; on Debian, apt install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        yield browser.new_context()
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens an address. The test fails if that page asks for anything elsewhere, or a script of it fails."""
    watches = []

    def open_page(address: str):
        page = chromium.new_page()
        watches.append(Watch(page, address))
        page.goto(address)
        return page

    yield open_page
    for watch in watches:
        watch.page.close()
    assert [fault for watch in watches for fault in watch.faults] == []
