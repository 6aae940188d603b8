"""What the web page costs the server and the browser, in a large cluster."""

from playwright.sync_api import sync_playwright

from tests.benchmarks.products import NO_HEARTBEATS, NODE_CPU, NODE_MEMORY, api
from tests.benchmarks.usage import Meter, wait_for
from tests.support import NO_REBALANCE, require_program

NODES, JOBS = 5_000, 10_000
# Each page's address, and an element that is there once it is drawn.
PAGES = {
    "cluster": ("", ".node"),
    "jobs": ("jobs", "tbody tr"),
    "job": ("jobs/job-0", "[aria-label=Allocations] tbody tr"),
    "services": ("services", "tbody tr"),
    "use": ("use", "[aria-label='Busiest nodes'] tbody tr"),
    "history": ("history", "tbody tr"),
}
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def large_cluster(product, run):
    nodes, jobs = run.sized(NODES), [_job(run, f"job-{n}") for n in range(run.sized(JOBS))]
    with (
        product.server(NO_HEARTBEATS + NO_REBALANCE) as server,
        product.reporting_nodes([(NODE_CPU, NODE_MEMORY)] * nodes),
    ):
        taken = run.submit(jobs)
        wait_for(lambda: api.get("/v1/why")["Jobs"] == {"healthy": taken}, run.limit, run.pause)
        run.await_idle(server, run.pause)
        return {"nodes": nodes, "jobs": taken} | measure(server)


def _job(run, name):
    body = run.job(name, shape=(1000, 2048), count=2)
    service = {"Name": name, "Provider": "nomad"}
    body["Job"]["TaskGroups"][0] |= {"Update": {"MaxParallel": 0}, "Services": [service]}
    return body


def measure(server):
    """CPU from a page's address until it is drawn, in a new tab and with an empty cache."""
    result = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        for name, (address, drawn) in PAGES.items():
            page = browser.new_page(viewport={"width": 1360, "height": 900})
            page.set_default_timeout(300_000)
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})
            meter = Meter(server)
            page.goto(f"{api.url}/ui/{address}")
            page.wait_for_function("(css) => !!document.querySelector(css)", arg=drawn, polling=50)
            page.evaluate(_NEXT_FRAME)
            metrics = {
                m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]
            }
            result[f"{name}_server_ms"] = 1000 * meter.cpu
            result[f"{name}_browser_ms"] = 1000 * metrics["TaskDuration"]
            page.close()
    return result


def rows(trimtab):
    def row(name):
        ours = trimtab["page"]
        server, browser = ours[f"{name}_server_ms"], ours[f"{name}_browser_ms"]
        title = f"The web page's {name} view, at {ours['nodes']:,} nodes and {ours['jobs']:,} jobs"
        cells = f"{server:,.0f} CPU ms", f"{browser:,.0f} CPU ms in the browser"
        return title, "", *cells, "1 s for each", max(server, browser) <= 1000

    return [lambda name=name: row(name) for name in PAGES]
