"""Scaling policies on a real server, with the real Prometheus."""

import asyncio
import json
import re
import socket
import ssl
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web

from tests.support import Http, PortBlock, require_program, wait_for
from tests.support.jobs import shell_job
from tests.support.scaling import check, scaling
from trimtab_server.control.scaling.prometheus import PrometheusSource
from trimtab_shared.jobspec import read_job
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.scaling import PassThrough, ScalingCheck
from trimtab_shared.model.settings import PrometheusSettings

MANUAL = Path(__file__).parents[2] / "docs/scaling.md"
QUICK = {"evaluation_interval": "1s", "cooldown": "0s"}


@pytest.fixture(scope="module")
def prometheus(module_cluster, tmp_path_factory):
    """The address of a Prometheus that scrapes the module's server, which queries it in turn."""
    directory = tmp_path_factory.mktemp("prometheus")
    with closing(PortBlock()) as block:
        address = f"127.0.0.1:{block.ports[0]}"
        server = module_cluster.add_server(asking(f"http://{address}"))
        scrape = {
            "job_name": "trimtab",
            "honor_labels": True,
            "metrics_path": "/v1/metrics",
            "params": {"format": ["prometheus"]},
            "static_configs": [{"targets": [f"127.0.0.1:{server.http_port}"]}],
        }
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
        (directory / "prometheus.yml").write_text(json.dumps(config))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = [require_program("prometheus"), *flags, f"--web.listen-address={address}"]
        with subprocess.Popen(command, cwd=directory) as process:
            try:
                wait_for(lambda: Http(f"http://{address}").get("/api/v1/query", query="1"))
                yield f"http://{address}"
            finally:
                process.kill()


def asking(address, more=""):
    return f'server {{\nautoscaler {{\nprometheus {{\naddress = "{address}"\n{more}\n}}\n}}\n}}\n'


def passing(query):
    return scaling(check("queue", "pass-through", {}, source="prometheus", query=query), **QUICK)


def count(cluster, job):
    return cluster.api.get(f"/v1/job/{job}/scale")["TaskGroups"]["main"]["Desired"]


async def read(address, query, now=None, settings=(), **keys):
    source = PrometheusSource()
    one = ScalingCheck(name="a", strategy=PassThrough(), source="prometheus", query=query, **keys)
    try:
        settings = PrometheusSettings(address=address, **dict(settings))
        return await source.read(settings, one, now or time.time_ns())
    finally:
        await source.close()


@pytest.mark.parametrize(
    ("query", "window", "values", "missing"),
    [
        ("vector(2.5)", 0, [2.5], ""),
        ("time()", 0, [99_990], ""),
        ("time()", 2, [99_988, 99_989, 99_990], ""),
        ("time() - time() + 1 / 3", 3 * 3600, [1 / 3] * 10_801, ""),
        ('absent(a{b="&query=1#\\n"})', 0, [1], ""),
        ("no_such_metric", 0, [], "the query gives no current value"),
        ("vector(time()) < 99990", 60, [], "the query gives no current value"),
        ("0 / 0", 0, [], "the query gives nan"),
        ("1 / 0", 60, [], "the query gives inf"),
        ('"text"', 0, [], "the query gives a string"),
        ('vector(1) or absent(a{b="c"})', 0, [], "the query gives 2 series"),
        ('vector(1 / 3) or absent(a{b="c"}) / 3', 3 * 3600, [], "the query's result is too large"),
        ("sum(", 0, [], "Prometheus refuses the query: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_query_gives(prometheus, query, window, values, missing):
    times = {"window": window * SECOND, "window_offset": 10 * SECOND}
    reading = asyncio.run(read(prometheus, query, 100_000 * SECOND, **times))
    assert list(reading.values) == values
    assert reading.missing.startswith(missing)
    assert bool(reading.missing) == bool(missing)


def test_headers_are_sent_no_redirect_is_followed_and_errors_hide_the_address(free_ports):
    address, seen = f"http://127.0.0.1:{free_ports[0]}", []

    async def redirect(request):
        seen.append((request.path, request.headers["X-Tenant"]))
        return web.Response(status=307, headers={"Location": f"{address}/elsewhere"})

    async def scenario():
        refused = await read(address, "1")
        runner = web.ServerRunner(web.Server(redirect))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", free_ports[0]).start()
        redirected = await read(address, "1", settings={"headers": {"X-Tenant": "a"}})
        await runner.cleanup()
        return refused.missing, redirected.missing

    assert asyncio.run(scenario()) == (
        "the request to Prometheus: Connection refused",
        "the reply, with status 307, is not one of Prometheus",
    )
    assert seen == [("/api/v1/query", "a")]


def test_https_needs_a_trusted_certificate(tmp_path, free_ports):
    address, cert, key = f"https://127.0.0.1:{free_ports[0]}", tmp_path / "cert", tmp_path / "key"
    request = "req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [require_program("openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)

    async def answer(_):
        data = {"resultType": "scalar", "result": [time.time(), "7"]}
        return web.json_response({"status": "success", "data": data})

    async def scenario():
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", free_ports[0], ssl_context=context).start()
        files = (str(cert), "", str(tmp_path / "absent"))
        readings = [await read(address, "7", settings={"ca_file": file}) for file in files]
        await runner.cleanup()
        return readings

    trusted, untrusted, unreadable = asyncio.run(scenario())
    assert trusted == ([7], "")
    assert "its certificate is not trusted" in untrusted.missing
    assert "cannot load server.autoscaler.prometheus.ca_file" in unreadable.missing


def test_workers_follow_a_scraped_queue_and_stay_when_its_series_ends(prometheus, module_cluster):
    cluster = module_cluster  # it has no node, so the job "queue" is a queue of unplaced work
    cluster.submit(shell_job("queue", count=4))
    cluster.submit(shell_job("workers", group=passing('trimtab_unplaced_allocations{job="queue"}')))
    wait_for(lambda: count(cluster, "workers") == 4)
    cluster.submit(shell_job("queue", count=2))
    wait_for(lambda: count(cluster, "workers") == 2)
    cluster.api.delete("/v1/job/queue", purge="true")

    lacks = 'check "queue" lacks data: the query gives no current value'
    wait_for(lambda: lacks in cluster.cli("job", "scaling-events", "workers").stdout.split("\n")[1])
    assert count(cluster, "workers") == 2
    events = cluster.cli("job", "scaling-events", "-verbose", "workers").stdout
    assert re.search(r'main +4 +2 +check "queue" is at 2 .*\n.*main +1 +4 ', events)
    listed = cluster.cli("scaling", "policy", "list", "-job=workers").stdout.splitlines()[1].split()
    assert listed[1:] == ["default", "workers", "main", "true", "1", "10"]
    assert re.search(
        f"Status += {lacks}", cluster.cli("scaling", "policy", "info", listed[0]).stdout
    )
    assert "No scaling policy" in cluster.cli("scaling", "policy", "info", "none", code=1).stderr


def test_a_prometheus_that_never_answers_holds_up_nothing_else(cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        server = cluster.add_server(asking(address, 'timeout = "1h"\nheaders { X-Tenant = "a" }'))
        cluster.submit(shell_job("slow", count=3, group=passing("1")))
        silent.settimeout(60)
        with silent.accept()[0] as query:
            assert b"X-Tenant: a" in query.recv(4096)
            fixed = scaling(check("a", "fixed-value", {"value": 2}), **QUICK)
            cluster.submit(shell_job("other", group=fixed))
            wait_for(lambda: count(cluster, "other") == 2)
            assert count(cluster, "slow") == 3
            server.stop()


def test_a_query_that_times_out_is_missing_data():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        reading = asyncio.run(read(address, "1", settings={"timeout": SECOND // 20}))
    assert reading == ((), "the request to Prometheus: no answer")


def test_the_manuals_policies_can_run():
    blocks = re.findall(r"```hcl\n(scaling .*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        assert read_job(shell_job("web", group=block), "web.hcl").check().warnings == []
