"""The present values of what one task's templates read."""

import asyncio
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, cast

import tenacity

from trimtab_agent.confine import task_files, task_path
from trimtab_agent.templates.host import InputSource, TemplateHost
from trimtab_agent.templates.messages import MAX_SOURCE_BYTES, InputKey, InputValue
from trimtab_shared.link.requests import Input, WatchInput
from trimtab_shared.link.streams import StreamError

FILE_POLL_SECONDS = 2
_REFUSALS = (400, 403)


class InputWatcher:
    """Keeps `values` current, and sets `changed` at each change.

    The last value is kept while the server is unreachable or does not know the task.
    """

    def __init__(
        self, alloc_id: str, task_dir: Path, host: TemplateHost, consul: InputSource | None
    ) -> None:
        self.values: dict[InputKey, InputValue] = {}
        self.changed = asyncio.Event()
        self._alloc_id = alloc_id
        self._task_dir = task_dir
        self._host = host
        self._consul = consul
        self._watchers: dict[InputKey, asyncio.Task[None]] = {}

    def watch_only(self, keys: Collection[InputKey]) -> None:
        for key in self._watchers.keys() - keys:
            self._watchers.pop(key).cancel()
            self.values.pop(key, None)
        for key in keys - self._watchers.keys():
            self._watchers[key] = asyncio.create_task(self._watch(key))

    async def close(self) -> None:
        watchers = list(self._watchers.values())
        self.watch_only(())
        await asyncio.gather(*watchers, return_exceptions=True)

    def _set(self, key: InputKey, value: InputValue) -> None:
        if self.values.get(key) != value:
            self.values[key] = value
            self.changed.set()

    async def _watch(self, key: InputKey) -> None:
        if key.kind == "secret":
            await self._follow_secret(key)
            return
        if self._consul and key.kind.startswith("Consul"):
            report = partial(self._host.event, "Template")
            await self._consul.follow(key, partial(self._set, key), report)
            return
        if key.kind == "file":
            while True:
                self._set(key, await asyncio.to_thread(self._read_file, key.name))
                await asyncio.sleep(FILE_POLL_SECONDS)
        request = WatchInput(self._alloc_id, cast(Any, key.kind), key.name, self._task_dir.name)
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(StreamError),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=5),
        ):
            with attempt:
                await self._follow(key, request)

    async def _follow(self, key: InputKey, request: WatchInput) -> None:
        try:
            with self._host.open(request) as stream:
                async for answer in stream.values(Input):
                    self._set(key, InputValue(answer))
        except StreamError as error:
            if error.status in _REFUSALS and key not in self.values:
                self._set(key, InputValue(refusal=str(error)))
            raise
        raise StreamError(503, "the server ended the watch")

    async def _follow_secret(self, key: InputKey) -> None:
        if (replies := self._host.follow_secret(key.name)) is None:
            self._set(key, InputValue(refusal="the task has no vault block"))
            return
        async for reply in replies:
            self._set(key, InputValue(content=reply))

    def _read_file(self, written: str) -> InputValue:
        path = task_path(written, self._task_dir, str)
        try:
            return InputValue(content=task_files(self._task_dir).read(path, MAX_SOURCE_BYTES))
        except FileNotFoundError:
            return InputValue()
        except OSError as error:
            return InputValue(refusal=error.strerror or type(error).__name__)
