"""Running one check at its interval, and acting on its results."""

import asyncio
from collections.abc import Callable, Mapping

from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.offers import Probe
from trimtab_agent.core.runtime import ProbeResult
from trimtab_agent.core.task import TaskContext
from trimtab_shared.link.requests import CheckResult
from trimtab_shared.model.allocation import FailingCheck
from trimtab_shared.model.base import MILLISECOND, MINUTE, SECOND

DEFAULT_INTERVAL = 10 * SECOND
DEFAULT_TIMEOUT = 2 * SECOND
# A task is seldom listening in its first instant. Until a check first passes, its tries begin this
# close together and spread out, so that a long interval does not slow every start.
FIRST_RETRY = 100 * MILLISECOND
MAX_REPORTED_OUTPUT = 512
# Each report is a write on the server, so an output that differs at every try is seldom renewed.
OUTPUT_RENEWED_AFTER = 5 * MINUTE


class CheckRunner:
    def __init__(
        self,
        probe: Probe,
        alloc: AllocContext,
        tasks: Mapping[str, TaskContext],
        on_change: Callable[[], None],
    ) -> None:
        self.probe = probe
        # True if the check has really passed, and is not passing only by its `initial_status`.
        self.confirmed = probe.id in alloc.record.passing
        self.passing = self.confirmed or probe.check.initial_status == "passing"
        self.warning = False
        self._alloc = alloc
        self._tasks = tasks
        self._on_change = on_change
        self._last: ProbeResult | None = None
        self._last_at = 0
        self._streak = 0  # how many tries in a row have had the same result
        self._streak_since = 0
        self._has_passed = self.confirmed
        # For the allocation's report. It is None while a task that has just started may still be
        # getting ready: until the check has passed once, or has failed for a whole interval.
        self.failure: FailingCheck | None = None
        self._failure_renewed = 0

    def describe(self) -> str:
        """Says that the check has not passed, with the outcome of its last try."""
        return self._as_failing(self._last or ProbeResult(False, "it has not run yet")).describe()

    def result(self) -> CheckResult:
        last = self._last or ProbeResult(False)
        return CheckResult(
            id=self.probe.id,
            check=self.probe.check.name,
            service=self.probe.service,
            task=self.probe.task,
            status="success" if self.passing else "failure" if self._last else "pending",
            output=last.output,
            status_code=last.status_code,
            time=self._last_at,
        )

    async def run(self) -> None:
        check, clock = self.probe.check, asyncio.get_running_loop().time
        interval = (check.interval or DEFAULT_INTERVAL) / SECOND
        policy = check.check_restart if self.probe.may_restart else None
        counts_from = clock() + (policy.grace / SECOND if policy else 0)
        delay = interval if self.confirmed else FIRST_RETRY / SECOND
        failures = 0
        while True:
            result = await self._try()
            self._record(result)
            if result.passed or (policy and policy.ignore_warnings and result.warning):
                failures, delay = 0, interval
            elif policy and policy.limit and clock() >= counts_from:
                # The early tries come faster than the interval, so they must not count toward the
                # limit. From the first counted failure on, tries are a full interval apart.
                failures, delay = failures + 1, interval
                if failures >= policy.limit:
                    self._restart_tasks()
                    failures = 0
            await asyncio.sleep(min(delay, interval))
            delay *= 1.5

    async def _try(self) -> ProbeResult:
        probe = self.probe
        timeout = (probe.check.timeout or DEFAULT_TIMEOUT) / SECOND
        try:
            async with asyncio.timeout(timeout):
                if probe.check.type == "script":
                    return await self._run_script()
                if not probe.port:
                    return ProbeResult(
                        False, f'there is no port "{probe.check.port_label}" to check'
                    )
                return await self._alloc.runtime.prober.probe(
                    probe.check, probe.address, probe.port
                )
        except TimeoutError:
            return ProbeResult(False, f"no answer within {timeout:g}s")
        except TaskError as error:
            return ProbeResult(False, str(error))

    async def _run_script(self) -> ProbeResult:
        check = self.probe.check
        task = self._tasks.get(self.probe.task)
        if task is None:
            return ProbeResult(False, "a script check needs the name of a task to run in")
        command = task.environment().interpolate_all((check.command, *check.args))
        code, output = await task.run_command(command)
        return ProbeResult(code == 0, output, warning=code == 1)

    def _record(self, result: ProbeResult) -> None:
        check, before = self.probe.check, (self.passing, self.confirmed, self.warning, self.failure)
        same = self._last is not None and self._last.passed == result.passed
        self._streak = self._streak + 1 if same else 1
        self._last, self._last_at = result, self._alloc.runtime.now()
        self._streak_since = self._streak_since if same else self._last_at
        self.warning = result.warning
        needed = check.success_before_passing if result.passed else check.failures_before_critical
        if self._streak >= needed:
            self.passing = self.confirmed = result.passed
        if self.confirmed:
            self._has_passed, self.failure = True, None
        elif not result.passed:
            self._note_failure(result)
        if before != (self.passing, self.confirmed, self.warning, self.failure):
            self._on_change()

    def _note_failure(self, result: ProbeResult) -> None:
        now, interval = self._last_at, self.probe.check.interval or DEFAULT_INTERVAL
        if not self._has_passed and now - self._streak_since < interval:
            return
        if (
            self.failure is None
            or self.failure.status_code != result.status_code
            or now - self._failure_renewed >= OUTPUT_RENEWED_AFTER
        ):
            self.failure, self._failure_renewed = self._as_failing(result), now

    def _as_failing(self, result: ProbeResult) -> FailingCheck:
        output = result.output
        for task in self._tasks.values():
            output = task.reportable(output)
        return FailingCheck(
            name=self.probe.check.name,
            service=self.probe.service,
            since=self._streak_since,
            status_code=result.status_code,
            output=output.strip()[:MAX_REPORTED_OUTPUT],
        )

    def _restart_tasks(self) -> None:
        reason = f'Check "{self.probe.check.name}" of service "{self.probe.service}" keeps failing'
        for task in self._tasks.values():
            if self.probe.task in ("", task.name):
                task.restart(reason, is_failure=True)
