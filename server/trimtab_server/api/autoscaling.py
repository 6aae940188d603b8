"""What an autoscaler reads: capacity, and metrics."""

import asyncio
from contextlib import suppress
from functools import cache, partial
from itertools import chain

from aiohttp import web
from msgspec.structs import replace

from trimtab_server.api.access import AGENT_READ, OPERATOR_READ
from trimtab_server.api.call import Call
from trimtab_server.api.redaction import may_name_jobs, redacted
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.health_metrics import health_metrics
from trimtab_server.api.views.metrics import capacity_metrics, server_metrics
from trimtab_server.api.views.use_metrics import use_metrics
from trimtab_server.scheduler.capacity.assess import RemovalScope
from trimtab_server.state.errors import Unavailable
from trimtab_shared.link.requests import ReadMetrics
from trimtab_shared.link.streams import StreamError
from trimtab_shared.metrics import FormatError, Metric, check_format, hide_names, render

routes = Routes()

CAPACITY_TIMEOUT_SECONDS = 10.0
# Prometheus gives a scrape ten seconds.
SCRAPE_TIMEOUT_SECONDS = 3.0


@routes.get("/v1/operator/capacity", OPERATOR_READ)
async def read_capacity(call: Call) -> object:
    scope = RemovalScope(call.text("node_class") or None, call.text("datacenter") or None)
    capacity = await call.plane.capacity.read(CAPACITY_TIMEOUT_SECONDS, scope)
    call.index = capacity.index
    return replace(capacity, unplaceable=redacted(call, capacity.unplaceable))


@routes.get("/v1/metrics", AGENT_READ)
async def read_metrics(call: Call) -> object:
    config, format = call.api.config, call.text("format")
    try:
        check_format(format, prometheus_enabled=config.telemetry.prometheus_metrics)
    except FormatError as error:
        return web.Response(status=error.status, text=str(error))
    parts = await asyncio.gather(_of_capacity(call), _of_own_agent(call))
    state, jobs = call.state, call.each(call.state.jobs.values())
    use = use_metrics(call.plane.use.snapshot, dict(state.nodes), dict(state.jobs))
    metrics = chain(
        await server_metrics(state, call.plane.counters, config.node_name, jobs),
        await health_metrics(
            call.plane.health, call.each(state.jobs.values()), call.plane.world.now()
        ),
        use,
        *parts,
    )
    may_name = cache(partial(may_name_jobs, call))
    shown = (hide_names(metric, may_name) for metric in metrics)
    page = await call.plane.world.compute(lambda: render(shown, format, pretty=call.flag("pretty")))
    return web.Response(body=page.body, headers={"Content-Type": page.content_type})


async def _of_capacity(call: Call) -> list[Metric]:
    """Returns nothing while capacity is unknown, since an autoscaler would act on a zero."""
    with suppress(Unavailable):
        return capacity_metrics(await call.plane.capacity.read(SCRAPE_TIMEOUT_SECONDS))
    return []


async def _of_own_agent(call: Call) -> list[Metric]:
    """Returns the metrics of the agent in this process, which has no port of its own."""
    if node := call.state.nodes.find(call.node_id):
        with suppress(Unavailable, StreamError, TimeoutError):
            async with asyncio.timeout(2 * SCRAPE_TIMEOUT_SECONDS):
                return await call.plane.sessions.streams(node.key).ask(ReadMetrics(), list[Metric])
    return []
