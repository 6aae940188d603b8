"""EC2: scale-in and spot notices from IMDSv2, and the group's lifecycle hook."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from importlib.util import find_spec

import aiohttp
import msgspec
import tenacity

from trimtab_agent.cloud.metadata import CloudError, Imds
from trimtab_agent.termination.aws_hook import (
    NEEDS_BOTO3,
    SHORTEST_HOOK_SECONDS,
    Action,
    AutoScaling,
    AwsError,
    Hook,
    NotWaiting,
)
from trimtab_agent.termination.cloud import Notice
from trimtab_shared.config import TerminationWatch

log = logging.getLogger(__name__)

SPOT_SECONDS = 120
# The hook starts only after the load balancer has deregistered the instance: up to an hour later.
COMPLETING_SECONDS = 3_900


class _SpotAction(msgspec.Struct):
    time: datetime
    action: str = ""  # "terminate", "stop" or "hibernate"


class Aws:
    def __init__(self, http: aiohttp.ClientSession, settings: TerminationWatch) -> None:
        self._imds = Imds(http, settings.metadata_url)
        self._settings = settings
        if find_spec("boto3") is None:
            log.warning("lifecycle hooks will be neither extended nor completed: %s", NEEDS_BOTO3)

    async def instance_id(self) -> str:
        return await self._imds.read("instance-id")

    async def notices(self) -> list[Notice]:
        notices = []
        state = await self._imds.find("autoscaling/target-lifecycle-state")
        # An instance on its way to a warm pool passes the same hook, and must run no work there.
        if state == "Terminated" or state.startswith("Warmed:"):
            reason, terminates = f"its group moves it to {state}", state == "Terminated"
            notices.append(Notice("group", reason, awaits_approval=True, terminates=terminates))
        if text := await self._imds.find("spot/instance-action"):
            notices.append(_spot_notice(text))
        return notices

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        began = time.monotonic()
        try:
            async for attempt in _retrying("find the lifecycle hook", 10):
                with attempt:
                    api, action, hook = await self._find_hook()
        except LookupError as error:
            log.warning("no lifecycle hook holds this instance: %s", error)
            return
        limit_time(hook.longest - (time.monotonic() - began))
        while not drained.is_set():
            try:
                await asyncio.to_thread(api.heartbeat, action)
            except NotWaiting:
                log.debug("the instance does not wait on hook %s yet", hook.name)
            except AwsError as error:
                log.warning("cannot keep hook %s alive: %s", hook.name, error)
                if error.code == "AccessDenied":
                    limit_time(hook.timeout - (time.monotonic() - began))
            with suppress(TimeoutError):
                await asyncio.wait_for(drained.wait(), hook.timeout / 4)
        completing = _retrying(f"complete hook {hook.name}", min(hook.timeout / 4, 30))
        await completing(asyncio.to_thread, api.complete, action)
        log.info("completed the lifecycle hook %s", hook.name)

    async def _find_hook(self) -> tuple[AutoScaling, Action, Hook]:
        instance, region = await self.instance_id(), await self._imds.read("placement/region")
        api = await asyncio.to_thread(AutoScaling, region, self._settings.metadata_url)
        group = self._settings.group_name or await asyncio.to_thread(api.group_of, instance)
        if not group:
            raise LookupError(f"{instance} is in no Auto Scaling group")
        hook = await asyncio.to_thread(_choose_hook, api, group, self._settings.hook_name)
        return api, Action(group, hook.name, instance), hook


def _spot_notice(text: str) -> Notice:
    """If the text is unreadable, assume the usual time, and that the instance may return."""
    notice = Notice("spot", "a spot interruption", SPOT_SECONDS)
    try:
        spot = msgspec.json.decode(text, type=_SpotAction)
    except msgspec.DecodeError:
        return notice
    seconds = spot.time.timestamp() - time.time()
    return notice._replace(seconds=seconds, terminates=spot.action == "terminate")


def _choose_hook(api: AutoScaling, group: str, name: str) -> Hook:
    try:
        hooks = [hook for hook in api.termination_hooks(group) if name in ("", hook.name)]
    except AwsError:
        if not name:
            raise
        # The hook's timeouts cannot be read, so assume the shortest that AWS allows.
        return Hook(name, SHORTEST_HOOK_SECONDS, 100 * SHORTEST_HOOK_SECONDS)
    if len(hooks) > 1:
        names = ", ".join(hook.name for hook in hooks)
        raise LookupError(f"group {group} has several hooks ({names}): set hook_name to choose one")
    if not hooks:
        raise LookupError(f"group {group} has no termination hook {name}".strip())
    return hooks[0]


def _retrying(what: str, longest_pause: float) -> tenacity.AsyncRetrying:
    def log_failure(attempt: tenacity.RetryCallState) -> None:
        assert attempt.outcome is not None
        level = logging.WARNING if attempt.attempt_number == 1 else logging.DEBUG
        log.log(level, "cannot %s, and will keep trying: %s", what, attempt.outcome.exception())

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type((AwsError, CloudError)),
        wait=tenacity.wait_random_exponential(0.5, longest_pause),
        stop=tenacity.stop_after_delay(COMPLETING_SECONDS),
        before_sleep=log_failure,
        reraise=True,
    )
