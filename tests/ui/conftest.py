"""Real Chromium. Whatever a test does, the page must throw nothing and stay on its server."""

import ctypes
import subprocess
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import NO_REBALANCE, require_program, wait_for
from tests.ui.browsing import MARKUP, PATIENCE_MS, WINDOW
from tests.ui.secure import add_secure_agent, add_secure_server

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
        # Each cluster has a CA of its own.
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"), args=["--ignore-certificate-errors"]
        )


@pytest.fixture(scope="module")
def shared(module_cluster):
    """HTTPS, ACLs, four simulated nodes of 4 GiB in two datacenters, and a real one apart."""
    add_secure_server(module_cluster, NO_REBALANCE)
    module_cluster.simulate(4, "-datacenters=2", "-memory=4096", f"-meta=note={MARKUP}")
    add_secure_agent(module_cluster, 'datacenter = "real"')
    return module_cluster


@pytest.fixture
def small(shared):
    yield shared
    for each in shared.api.get("/v1/jobs"):
        shared.api.delete(f"/v1/job/{quote(each['ID'], safe='')}", purge="true")
    for node in shared.api.get("/v1/nodes"):
        shared.api.put(f"/v1/node/{node['ID']}/drain", {"MarkEligible": True})
    live = 'ClientStatus == "pending" or ClientStatus == "running"'
    wait_for(lambda: not shared.api.get("/v1/allocations", filter=live))


@pytest.fixture
def visit(browser):
    """`visit(cluster, "/ui/jobs")` gives a page in a browser profile of the test's own.

    It is signed in with `token`, or else with that of `cluster.api`.
    """
    context = browser.new_context(viewport=WINDOW, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    servers, asked, faults = set(), set(), []

    def note(message):
        # The browser also logs each refused request, which the page is meant to handle.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    context.on("request", lambda request: asked.add(urlsplit(request.url).netloc))
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("console", note)

    def visit(cluster, path="/ui/", token=None):
        servers.add(urlsplit(cluster.api.url).netloc)
        page = context.new_page()
        if token := cluster.api.token if token is None else token:
            page.add_init_script(f'if (location.host) sessionStorage.setItem("token", "{token}")')
        page.goto(cluster.api.url + path)
        return page

    yield visit
    context.close()
    assert faults == []
    assert asked == servers
