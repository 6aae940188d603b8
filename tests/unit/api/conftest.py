"""A real control plane and API on a thread of their own, with nodes that are only records."""

import asyncio
import threading
import uuid
from contextlib import suppress

import msgspec
import pytest
from aiohttp import web

from tests.support import Http
from tests.support.jobs import shell_job
from trimtab_server.api.app import API, build_api
from trimtab_server.control import nodes
from trimtab_server.control.plane import ControlPlane
from trimtab_server.store import MemoryStore
from trimtab_shared.config import Config
from trimtab_shared.link.messages import PROTOCOL_VERSION, Hello
from trimtab_shared.model.allocation import AllocReport
from trimtab_shared.model.node import DriverInfo, HostNetwork, NodeInfo


class Served(Http):
    def __init__(self, region="global"):
        server = {"heartbeat_grace": 3600 * 10**9, "rebalance": {"enabled": False}}
        self.config = msgspec.convert({"region": region, "server": server}, Config)
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),))
        self._thread.start()
        assert self._ready.wait(30)
        super().__init__(self.url)

    async def _serve(self):
        self.loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        self.plane = ControlPlane(MemoryStore(), self.config.control_settings(), bytes(32))
        app = build_api(self.plane, self.config)
        self.shared = app[API]
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        running = asyncio.create_task(self.plane.run())
        await self.plane.ready.wait()
        self._ready.set()
        with suppress(asyncio.CancelledError):
            await running
        await runner.cleanup()

    def close(self):
        self.loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def command(self, command, *args):
        async def submit():
            return await self.plane.submit(command, *args)

        return asyncio.run_coroutine_threadsafe(submit(), self.loop).result()

    def add_node(self, name="worker", memory=4096, **fields):
        info = NodeInfo(
            id=str(uuid.uuid4()),
            name=name,
            drivers={"raw_exec": DriverInfo()},
            networks={"default": HostNetwork("127.0.0.1")},
            cpu=10**6,
            memory_mb=memory,
            disk_mb=10**8,
            **fields,
        )
        hello = Hello(protocol=PROTOCOL_VERSION, node=info, secret="secret", process="1")
        self.command(nodes.join, hello)
        return info.id

    def report(self, alloc, status, **fields):
        def as_its_agent(txn):
            node = txn.state.nodes.find(alloc["NodeID"])
            nodes.report(txn, node.key, [AllocReport(alloc["ID"], status, **fields)])

        self.command(as_its_agent)

    def report_healthy(self, alloc):
        epoch = self.plane.state.allocs.find(alloc["ID"]).health.epoch
        self.report(alloc, "running", ready=True, healthy=True, health_epoch=epoch)

    def job(self, name, *script, **parts):
        return self.post("/v1/jobs/parse", {"JobHCL": shell_job(name, *script, **parts)})

    def run(self, name, *script, **parts):
        return self.put("/v1/jobs", {"Job": self.job(name, *script, **parts)})

    def index(self, path, **query):
        return int(self.request("GET", path, **query).headers["X-Nomad-Index"])

    def refusal(self, method, path, /, body=None, **query):
        response = self.request(method, path, body, **query)
        assert response.headers.get_content_type() == "text/plain", response.text
        return response.status, response.text


@pytest.fixture
def api(request):
    served = Served(*getattr(request, "param", ()))
    yield served
    served.close()
