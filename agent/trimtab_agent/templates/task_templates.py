"""All of one task's templates: rendered before it starts, and again while it runs."""

import asyncio
import logging
import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.confine import Confined, Owner, describe
from trimtab_agent.templates.change_modes import apply_change_modes, describe_change
from trimtab_agent.templates.host import TemplateError, TemplateHost, Waiting
from trimtab_agent.templates.inputs import InputWatcher
from trimtab_agent.templates.messages import MAX_SOURCE_BYTES
from trimtab_agent.templates.renderer import Renderer
from trimtab_agent.templates.template_file import RenderDigests, TemplateFile
from trimtab_shared.model.allocation import ServiceRead
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import Template

log = logging.getLogger(__name__)

GRACE_SECONDS = 3  # how long the server may take to answer before the task is reported as waiting
RETRY_SECONDS = 30  # after a failure to render or write, which may be the host's and not the job's
_STATE_FILE = "private/templates.json"
_MOST_NAMED = 5


class TaskTemplates:
    """Renders a task's templates, and keeps their files up to date.

    `owner` is the task's user, who gets the files unless a template names another.
    """

    def __init__(
        self,
        templates: Sequence[Template],
        alloc_id: str,
        task_dir: Path,
        host: TemplateHost,
        renderer: Renderer,
        owner: Owner | None = None,
    ) -> None:
        self._outputs = [TemplateFile(template, task_dir, host, owner) for template in templates]
        self._inputs = InputWatcher(alloc_id, task_dir, host, renderer.consul)
        self._files = Confined(task_dir)
        self._host = host
        self._renderer = renderer
        self._state_loaded = False
        self._failures: dict[TemplateFile, str] = {}
        self._retry_at = math.inf

    async def render(self, on_wait: Callable[[Waiting], None] = lambda _: None) -> None:
        """Wait until every template's file has been written. Raises `TemplateError`.

        What was rendered before, by an earlier agent too, is left for `watch` to keep up to date.
        So a task can be adopted or restarted while the server is unreachable.
        """
        self._load_state()
        for output in self._outputs:
            if not output.written:
                output.seen = None  # an earlier call may have failed, or been cancelled
        reported = None
        grace_ends = _now() + GRACE_SECONDS
        while unwritten := [output for output in self._outputs if not output.written]:
            self._inputs.changed.clear()
            for output in unwritten:
                if await self._update(output):
                    self._save_state()
            self._watch_inputs()
            if not (awaited := sorted({key for output in unwritten for key in output.awaited})):
                continue
            answered = all(key in self._inputs.values for key in awaited)
            waiting = Waiting(
                inputs=tuple(map(str, awaited)),
                for_service=any(key.kind in ("service", "services") for key in awaited),
            )
            in_grace = not answered and _now() < grace_ends
            if waiting != reported and not in_grace and not self._inputs.changed.is_set():
                reported = waiting
                self._host.event("Template", _describe(waiting))
                on_wait(waiting)
            await self._sleep_until(grace_ends if in_grace else math.inf)

    def variables(self) -> dict[str, str]:
        """Return the variables that templates with `env = true` set. Raises `TemplateError`."""
        files = [output.variables() for output in self._outputs if output.template.env]
        return {name: value for file in files for name, value in file.items()}

    async def watch(self) -> None:
        """Follow the inputs until cancelled. Call it after `render`.

        A template that fails now keeps its last file, and the task runs on. `TemplateError` is
        raised only for a change script with `fail_on_error`.
        """
        changed: dict[TemplateFile, None] = {}
        act_at = math.inf
        while True:
            self._inputs.changed.clear()
            written = await self._update_all()
            changed |= {output: None for output in written if output.template.change_mode != "noop"}
            restarting = [output for output in changed if output.template.change_mode == "restart"]
            if restarting and self._host.request_restart(
                describe_change([output.template for output in restarting])
            ):
                # The restart may be a long time away, so the other change modes still apply.
                changed = {output: None for output in changed if output not in restarting}
                act_at = act_at if changed else math.inf
            if changed and act_at == math.inf:
                splay = max(output.template.splay for output in changed) / SECOND
                act_at = _now() + random.uniform(0, splay)
            elif written and not changed:
                self._save_state()
            self._watch_inputs()
            if _now() >= act_at:
                # Saved only now, so that if the agent dies during the splay, it applies the
                # change mode after its restart.
                self._save_state()
                await apply_change_modes([output.template for output in changed], self._host)
                changed, act_at = {}, math.inf
            if not changed:
                self._note_reads()
            due_times = [output.pending.due for output in self._outputs if output.pending]
            await self._sleep_until(min(act_at, self._retry_at, *due_times))

    def environment_changed(self) -> None:
        """Have `watch` render every template again."""
        for output in self._outputs:
            output.is_outdated = True
        self._inputs.changed.set()

    async def close(self) -> None:
        await self._inputs.close()

    async def _update(self, output: TemplateFile) -> bool:
        """Render if an input changed and write if it is time. Return whether the file changed."""
        if not output.is_final and output.is_stale(self._inputs.values):
            await output.render(self._renderer, self._inputs.values)
        if output.pending and output.pending.due <= _now():
            await output.write()
            return True
        return False

    async def _update_all(self) -> list[TemplateFile]:
        """Return the templates whose files changed. A failure is reported once, and retried."""
        if _now() >= self._retry_at:
            self._retry_at = math.inf
            for output in self._failures:
                output.seen = None
        written = []
        for output in self._outputs:
            seen = output.seen
            try:
                if await self._update(output):
                    written.append(output)
            except TemplateError as error:
                if self._failures.get(output) != str(error):
                    self._host.event("Template", f"Keeping the last output of {error}")
                self._failures[output] = str(error)
                self._retry_at = min(self._retry_at, _now() + RETRY_SECONDS)
            else:
                if output.seen is not seen:
                    self._failures.pop(output, None)
        return written

    def _note_reads(self) -> None:
        """Tell the task which services its templates have read, unless a file is out of date.

        A service that has moved must wait until every file has its new address.
        """
        live = [output for output in self._outputs if not output.is_final]
        if any(output.pending or output.awaited or output in self._failures for output in live):
            return
        reads = {
            ServiceRead(
                key.name, output.template.change_mode == "restart", value.answer.handover or 0
            )
            for output in live
            for key, value in (output.seen or {}).items()
            if key.kind == "service" and value is not None
        }
        self._host.note_reads(tuple(sorted(reads, key=msgspec.structs.astuple)))

    def _watch_inputs(self) -> None:
        live = [output for output in self._outputs if not output.is_final]
        self._inputs.watch_only({key for output in live for key in output.seen or ()})

    async def _sleep_until(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline if deadline < math.inf else None):
                await self._inputs.changed.wait()

    def _load_state(self) -> None:
        if self._state_loaded or not self._outputs:
            return
        self._state_loaded = True
        with suppress(OSError, msgspec.DecodeError):  # with no record, everything is rendered anew
            record = self._files.read(_STATE_FILE, MAX_SOURCE_BYTES)
            versions = msgspec.json.decode(record, type=list[RenderDigests | None])
            for output, version in zip(self._outputs, versions, strict=False):
                output.written = version if output.exists() else None

    def _save_state(self) -> None:
        record = msgspec.json.encode([output.written for output in self._outputs])
        try:
            self._files.make_directory("private", 0o700)
            self._files.write(_STATE_FILE, record, 0o600)
        except OSError as error:
            log.warning("cannot record what %s rendered: %s", self._files.root, describe(error))


def _now() -> float:
    return asyncio.get_running_loop().time()


def _describe(waiting: Waiting) -> str:
    more = len(waiting.inputs) - _MOST_NAMED
    named = ", ".join(waiting.inputs[:_MOST_NAMED])
    return f"Waiting for {named} and {more} more" if more > 0 else f"Waiting for {named}"
