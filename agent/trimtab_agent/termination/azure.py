"""Azure: scheduled events."""

import asyncio
import logging
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

import aiohttp
import msgspec

from trimtab_agent.cloud.metadata import AZURE_HEADERS, LINK_LOCAL_URL, CloudError, Metadata
from trimtab_agent.termination.cloud import Notice
from trimtab_shared.config import TerminationWatch

log = logging.getLogger(__name__)

_EVENTS = "/metadata/scheduledevents?api-version=2020-07-01"
_NAME = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
# Freeze is left out: it pauses the machine for seconds, and tasks survive it.
_ENDS_TASKS = ("Preempt", "Terminate", "Reboot", "Redeploy")
# The first request turns the service on, which can take two minutes.
_ANSWER_SECONDS = 130
_SHORTEST_NOTICE_SECONDS = 30


class _Event(msgspec.Struct, rename="pascal"):
    event_id: str
    event_type: str
    resources: list[str] = []
    not_before: str = ""  # blank once it has started


class _Events(msgspec.Struct, rename="pascal"):
    events: list[_Event] = []


class Azure:
    def __init__(self, http: aiohttp.ClientSession, settings: TerminationWatch) -> None:
        url = settings.metadata_url or LINK_LOCAL_URL
        self._metadata = Metadata(http, url, _ANSWER_SECONDS)
        self._name = ""

    async def instance_id(self) -> str:
        self._name = self._name or await self._metadata.call("GET", _NAME, AZURE_HEADERS)
        return self._name

    async def notices(self) -> list[Notice]:
        name = (await self.instance_id()).lower()
        text = await self._metadata.call("GET", _EVENTS, AZURE_HEADERS)
        try:
            events = msgspec.json.decode(text, type=_Events).events
        except msgspec.DecodeError as error:
            raise CloudError(f"cannot read the scheduled events: {error}") from error
        return [
            Notice(
                event.event_id,
                f"scheduled event {event.event_type}",
                _seconds_until(event.not_before),
                # Approving a shared event would start it on other machines too, drained or not.
                awaits_approval=len(event.resources) == 1,
                # A preempted machine may be only deallocated, and keep its disks.
                terminates=event.event_type == "Terminate",
            )
            for event in events
            if event.event_type in _ENDS_TASKS and name in map(str.lower, event.resources)
        ]

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        await drained.wait()
        approval = {"StartRequests": [{"EventId": notice.id}]}
        try:
            await self._metadata.call("POST", _EVENTS, AZURE_HEADERS, approval)
        except CloudError as error:
            log.warning("cannot approve the event, so it will start as scheduled: %s", error)


def _seconds_until(date: str) -> float:
    try:
        return parsedate_to_datetime(date).timestamp() - time.time() if date else 0
    except ValueError:
        return _SHORTEST_NOTICE_SECONDS
