"""One template and the file that it makes."""

import asyncio
import hashlib
import math
from pathlib import Path

import msgspec

from trimtab_agent.confine import Owner, describe, task_files, task_path
from trimtab_agent.templates.env_file import parse_env_file
from trimtab_agent.templates.host import TemplateError, TemplateHost
from trimtab_agent.templates.messages import (
    MAX_OUTPUT_BYTES,
    MAX_SOURCE_BYTES,
    InputKey,
    InputValue,
    RenderRequest,
    RenderResult,
)
from trimtab_agent.templates.renderer import Renderer
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import Template, TemplateWait


class RenderDigests(msgspec.Struct, frozen=True):
    """Digests of a render. It is stored, so that a restarted agent knows what its task has seen."""

    inputs: str
    output: str


class PendingWrite(msgspec.Struct, frozen=True):
    """New output that is not yet written, because the `wait` block may delay it."""

    content: bytes
    version: RenderDigests
    first_change: float
    due: float


class TemplateFile:
    def __init__(
        self, template: Template, task_dir: Path, host: TemplateHost, owner: Owner | None
    ) -> None:
        self.template = template
        self.written: RenderDigests | None = None
        self.pending: PendingWrite | None = None
        self.awaited: tuple[InputKey, ...] = ()
        # Each input of the last render, as it was then. None before the first.
        self.seen: dict[InputKey, InputValue | None] | None = None
        self.is_outdated = False  # the task's environment has changed since the last render
        self._warned: tuple[str, ...] = ()
        self._task_dir = task_dir
        self._files = task_files(task_dir)
        self._host = host
        self._owner = _owner(template, owner)
        self._source = template.data.encode() if not template.source else None

    @property
    def is_final(self) -> bool:
        return self.template.once and self.written is not None

    def is_stale(self, values: dict[InputKey, InputValue]) -> bool:
        if self.seen is None or self.is_outdated:
            return True
        return any(values.get(k) is not v for k, v in self.seen.items())

    def exists(self) -> bool:
        try:
            self._files.stat(self._path(self.template.destination))
        except OSError:
            return False
        return True

    async def render(self, renderer: Renderer, values: dict[InputKey, InputValue]) -> None:
        """Bring `pending` and `awaited` up to date. Raises `TemplateError`."""
        self.is_outdated = False
        request = RenderRequest(
            source=await self._read_source(),
            delimiters=(self.template.left_delim or "{{", self.template.right_delim or "}}"),
            strict=self.template.error_on_missing_key,
            environment=dict(self._host.environment()),
            values={k: v.for_change_mode(self.template.change_mode) for k, v in values.items()},
        )
        read = dict(values)  # they may change during the render
        result = await renderer.render(request)
        self.seen = {key: read.get(key) for key in result.used}
        self.awaited = result.awaited
        if result.warnings and result.warnings != self._warned:
            self._warned = result.warnings
            self._host.event("Template", result.warnings[0])
        earlier, self.pending = self.pending, None
        if result.error:
            raise self._error(result.error)
        self.pending = self._pending_write(result, earlier)

    def _pending_write(
        self, result: RenderResult, earlier: PendingWrite | None
    ) -> PendingWrite | None:
        if result.output is None:
            return None
        version = RenderDigests(result.inputs_digest, hashlib.sha256(result.output).hexdigest())
        # The same inputs are no change, even where the output holds the time or a random number.
        if self.written and (
            version.inputs == self.written.inputs or version.output == self.written.output
        ):
            return None
        if earlier and earlier.version.output == version.output:
            return earlier
        now = asyncio.get_running_loop().time()
        first_change = earlier.first_change if earlier else now
        quiet, longest = _seconds(self.template.wait if self.written else None)
        return PendingWrite(
            result.output, version, first_change, min(now + quiet, first_change + longest)
        )

    async def write(self) -> None:
        """Write the pending output. On a `TemplateError` the old file is left in place."""
        pending, self.pending = self.pending, None
        assert pending
        try:
            await asyncio.to_thread(self._write, self._path(self.template.destination), pending)
        except (OSError, ValueError, OverflowError) as error:
            raise self._error(error) from error
        self.written = pending.version

    def _write(self, path: str, pending: PendingWrite) -> None:
        if self.template.env:
            parse_env_file(pending.content)
        self._files.write(path, pending.content, int(self.template.perms or "644", 8), self._owner)

    def variables(self) -> dict[str, str]:
        try:
            path = self._path(self.template.destination)
            return parse_env_file(self._files.read(path, MAX_OUTPUT_BYTES))
        except (OSError, ValueError) as error:
            raise self._error(error) from error

    async def _read_source(self) -> bytes:
        if self._source is None:
            path = self._path(self.template.source)
            try:
                self._source = await asyncio.to_thread(self._files.read, path, MAX_SOURCE_BYTES)
            except OSError as error:
                raise self._error(error) from error
        if len(self._source) > MAX_SOURCE_BYTES:
            raise self._error(f"the template is larger than {MAX_SOURCE_BYTES} bytes")
        return self._source

    def _path(self, written: str) -> str:
        return task_path(written, self._task_dir, self._host.interpolate)

    def _error(self, cause: Exception | str) -> TemplateError:
        cause = describe(cause) if isinstance(cause, OSError) else cause
        return TemplateError(f"template {self.template.destination}: {cause}")


def _owner(template: Template, task_user: Owner | None) -> Owner | None:
    user, group = task_user or (-1, -1)
    user = user if template.uid is None or template.uid < 0 else template.uid
    group = group if template.gid is None or template.gid < 0 else template.gid
    return None if (user, group) == (-1, -1) else (user, group)


def _seconds(wait: TemplateWait | None) -> tuple[float, float]:
    """Return the `wait` block's times in seconds.

    They are how long the output must stay the same, and how long a change may be held back.
    """
    if wait is None or not wait.minimum:
        return 0, math.inf
    return wait.minimum / SECOND, (wait.maximum or 4 * wait.minimum) / SECOND
