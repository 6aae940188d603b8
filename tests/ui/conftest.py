"""Real Chromium. Whatever a test does, the page must throw nothing and stay on its server."""

import ctypes
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require_program

PATIENCE_MS = 45_000
CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module", autouse=True)
def own_network():
    """Puts this thread, and so all that it starts, on a network with nothing but loopback.

    Chromium fails its requests with ERR_NETWORK_CHANGED whenever an interface comes or goes, as
    one does with each container of the tests that run beside these.
    """
    ip, libc = require_program("ip"), ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as original:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip("needs root, to make a network namespace")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(original.fileno(), CLONE_NEWNET) == 0


# Playwright keeps an event loop running on this thread, which other modules' tests cannot share.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture
def visit(browser):
    """`visit(cluster, "/ui/jobs")` gives a page in a browser profile of the test's own."""
    context = browser.new_context(viewport={"width": 1360, "height": 900}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    servers, asked, faults = set(), set(), []

    def note(message):
        # The browser also logs each refused request, which the page is meant to handle.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    context.on("request", lambda request: asked.add(urlsplit(request.url).netloc))
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("console", note)

    def visit(cluster, path="/ui/"):
        servers.add(urlsplit(cluster.api.url).netloc)
        page = context.new_page()
        page.goto(cluster.api.url + path)
        return page

    yield visit
    context.close()
    assert faults == []
    assert asked == servers
