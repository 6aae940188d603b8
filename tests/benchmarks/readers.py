"""What a write costs while many clients wait for changes."""

import asyncio

import aiohttp

from tests.benchmarks.probes import probes
from tests.benchmarks.products import NODE_CPU, NODE_MEMORY, api
from tests.benchmarks.usage import Meter, peak_mib

READERS, JOBS, NODES, WRITES = 500, 200, 100, 10
READERS_OF_AN_ADDRESS = 50  # Nomad takes 100 connections from one


def writes(product, run, reader):
    """A write registers a job with no allocations, which no report or deployment follows.

    The `tenth` run has fewer readers but as many jobs: a tenth of both would send a hundredth of
    the bytes.
    """
    count = max(1, round(JOBS * run.scale))
    jobs = [run.job(f"job-{number}", Type="batch") for number in range(count)]
    with (
        product.server(run.config(product)) as server,
        product.reporting_nodes([(NODE_CPU, NODE_MEMORY)] * max(1, round(NODES * run.scale))),
    ):
        result = {"readers": run.sized(READERS), "jobs": count, "taken": run.submit(jobs)}
        if not run.probed:
            result["at_rest"], _ = run.await_rest(product, server)
        with probes(product, run, jobs[0]) as probed:
            result |= asyncio.run(_measure(run, server, reader))
        return result | probed | {"peak_mib": peak_mib(server)}


async def blocking_query(http, heard):
    index = "0"
    while True:
        async with http.get("/v1/jobs", params={"index": index}) as response:
            index = response.headers["X-Nomad-Index"]
            heard(await response.read())


async def event_stream(http, heard):
    """Read an event stream of every topic, from now on."""
    async with http.get("/v1/jobs", params={"prefix": "none"}) as response:
        index = int(response.headers["X-Nomad-Index"])
    async with http.get("/v1/event/stream", params={"index": index + 1}) as response:
        heard(b"")
        async for line in response.content:
            heard(line)


async def _measure(run, server, reader):
    """CPU is from a write until every reader has it and waits again, and the server is idle."""
    count, awaited, behind = run.sized(READERS), b"", set(range(run.sized(READERS)))
    caught_up = asyncio.Event()

    async def listen(number):
        def heard(data):
            if number in behind and awaited in data:
                behind.remove(number)
                if not behind:
                    caught_up.set()

        await asyncio.sleep(number * run.pause / 100)
        address = f"127.101.0.{1 + number // READERS_OF_AN_ADDRESS}"
        async with aiohttp.ClientSession(
            api.url,
            connector=aiohttp.TCPConnector(local_addr=(address, 0)),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding"],
            raise_for_status=True,
            read_bufsize=1 << 22,
        ) as http:
            await reader(http, heard)

    async def delivered():
        await asyncio.wait_for(caught_up.wait(), run.limit)
        await asyncio.to_thread(run.await_idle, server, run.pause / 10)

    async with asyncio.TaskGroup() as tasks:
        listeners = [tasks.create_task(listen(number)) for number in range(count)]
        await delivered()
        meter, written = Meter(server), 0
        # A probed run goes on writing until the nodes that die are due to be down.
        least_seconds = run.down_after + 3 * run.pause if run.probed else 0
        while not written or meter.wall < (run.rest_limit if written < WRITES else least_seconds):
            name = f"write-{written}"
            awaited = f'"{name}"'.encode()
            behind.update(range(count))
            caught_up.clear()
            await asyncio.to_thread(api.put, "/v1/jobs", run.job(name, count=0, Type="batch"))
            await delivered()
            written += 1
        cpu = meter.cpu
        for listener in listeners:
            listener.cancel()
    return {"writes": written, "write_ms": 1000 * cpu / written, "cpu_s": cpu}
