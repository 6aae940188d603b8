"""The `prometheus` source. A job gives only the query: the address is the operator's."""

import asyncio
import math
import ssl
from typing import Literal

import aiohttp
import msgspec

from trimtab_server.scheduler.scaling.decide import Reading
from trimtab_shared.failures import cause_of
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.scaling import ScalingCheck
from trimtab_shared.model.settings import PrometheusSettings

# The longest window of one series fits. Decoding this much takes a few milliseconds.
LARGEST_REPLY = 512 * 1024
LONGEST_ERROR = 200

_Point = tuple[float, str]  # seconds since the epoch, and the value, which may be "NaN" or "+Inf"


class _Series(msgspec.Struct):
    value: _Point | None = None
    values: list[_Point] = []


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Reply(msgspec.Struct):
    status: Literal["success", "error"]
    data: _Data | None = None
    error: str = ""


class _NoData(Exception):
    """Whoever may read the job sees the message, so it has neither the address nor a header."""


class PrometheusSource:
    def __init__(self) -> None:
        self._http: aiohttp.ClientSession | None = None
        self._tls: tuple[PrometheusSettings, ssl.SSLContext] | None = None

    async def close(self) -> None:
        if self._http is not None:
            await self._http.close()
            self._http = None

    async def read(self, settings: PrometheusSettings, check: ScalingCheck, now: int) -> Reading:
        end = (now - check.window_offset) // SECOND
        form = {"query": check.query, "timeout": str(settings.timeout / SECOND)}
        if check.window:
            form |= {"start": str(end - check.window // SECOND), "end": str(end), "step": "1"}
        else:
            form["time"] = str(end)
        try:
            reply = await self._post(settings, "query_range" if check.window else "query", form)
            points = _points_of(*reply)
        except _NoData as error:
            return Reading(missing=str(error))
        if not points or points[-1][0] < end:
            return Reading(missing="the query gives no current value")
        if not math.isfinite(points[-1][1]):
            return Reading(missing=f"the query gives {points[-1][1]}")
        return Reading([value for _, value in points if math.isfinite(value)])

    async def _post(
        self, settings: PrometheusSettings, route: str, form: dict[str, str]
    ) -> tuple[int, bytes]:
        self._http = self._http or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        try:
            async with self._http.post(
                f"{settings.address}/api/v1/{route}",
                data=form,
                headers=settings.headers,
                allow_redirects=False,
                ssl=await self._tls_context(settings) if settings.ca_file else True,
                timeout=aiohttp.ClientTimeout(total=settings.timeout / SECOND),
            ) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > LARGEST_REPLY:
                        raise _NoData("the query's result is too large; it must be one series")
                return response.status, bytes(body)
        except OSError as error:
            cause = cause_of(error) if error.errno or isinstance(error, TimeoutError) else "failed"
            raise _NoData(f"the request to Prometheus: {cause}") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise _NoData(f"the request to Prometheus: {type(error).__name__}") from None

    async def _tls_context(self, settings: PrometheusSettings) -> ssl.SSLContext:
        # Each reload makes new settings, also when only the file has changed.
        if self._tls is None or self._tls[0] is not settings:
            try:
                context = await asyncio.to_thread(
                    ssl.create_default_context, cafile=settings.ca_file
                )
            except OSError as error:
                key = "server.autoscaler.prometheus.ca_file"
                raise _NoData(f"cannot load {key}: {cause_of(error)}") from None
            self._tls = settings, context
        return self._tls[1]


def _points_of(status: int, body: bytes) -> list[tuple[float, float]]:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        if reply.status == "error" or reply.data is None:
            raise _NoData(f"Prometheus refuses the query: {reply.error[:LONGEST_ERROR]}")
        if reply.data.result_type == "string":
            raise _NoData("the query gives a string")
        if reply.data.result_type == "scalar":
            series = [_Series(msgspec.json.decode(reply.data.result, type=_Point))]
        else:
            series = msgspec.json.decode(reply.data.result, type=list[_Series])
        if len(series) > 1:
            raise _NoData(f"the query gives {len(series)} series, and must give one")
        points = (
            point for each in series for point in ([each.value] if each.value else each.values)
        )
        return [(time, float(value)) for time, value in points]
    except (msgspec.DecodeError, ValueError):
        raise _NoData(f"the reply, with status {status}, is not one of Prometheus") from None
