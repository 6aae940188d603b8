"""Follows a change to a job: its evaluation, then its deployment."""

import functools
import time
from typing import Any, NamedTuple

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.explain import print_failed_groups, print_short, why_command
from trimtab_cli.flags import switch
from trimtab_cli.lookup import job_path
from trimtab_cli.output import Bar, Styled, say
from trimtab_cli.progress import Progress, Throttle
from trimtab_cli.tables import slot_order
from trimtab_cli.units import count
from trimtab_cli.view import Function, View, verbose_flag

UNPLACED = 2
MAKING_ROOM = "making_room"

_MAX_LINES = 10
_INTERRUPT_MESSAGE = "Stopped monitoring. The server continues. See 'trimtab job status'."
_PENDING = "Waiting for the scheduler: it has other work, or pause_eval_broker is on"
_REPORT_PENDING_AFTER_SECONDS = 1.0  # a short wait is usual
_ERROR_EVENTS = ("Driver Failure", "Setup Failure", "Failed Artifact Download", "Failed Validation")
# What a task waits for, or cannot get.
_DEPENDENCY_EVENTS = ("Template", "Identity", "Vault", "Secret", "Consul")


class Monitor(NamedTuple):
    """Follows evaluations and deployments. Each public method returns the command's exit code."""

    view: View
    detach: bool = False

    def outcome(self, api: ApiClient, eval_id: str | None, deployment_id: str | None = None) -> int:
        """Follow the evaluation or deployment that a request started, unless -detach was given."""
        if self.detach:
            if eval_id:
                say(f"Evaluation ID: {eval_id}")
            return 0
        if deployment_id:
            return self.deployment(api, deployment_id)
        return self.evaluation(api, eval_id) if eval_id else 0

    def evaluation(self, api: ApiClient, eval_id: str) -> int:
        with Progress(_INTERRUPT_MESSAGE) as progress:
            evaluation = _wait_until_scheduled(api, progress, eval_id)
            title = f"Evaluation {self.view.id(eval_id)} {evaluation['Status']}"
            if evaluation["Status"] == "failed":
                progress.event(Styled(f"{title}: {evaluation.get('StatusDescription')}", "red"))
                return 1
            progress.event(title)
            placed = progress.with_retries(lambda: api.get(f"/evaluation/{eval_id}/allocations"))
            self._report_placements(progress, evaluation, placed)
            if evaluation.get("FailedTGAllocs") and _stays_unplaced(api, progress, evaluation):
                return UNPLACED
            deployment_id = evaluation.get("DeploymentID")
            if not deployment_id and progress.with_retries(lambda: _was_stopped(api, evaluation)):
                progress.event(Styled("The job was stopped before all of it was placed", "red"))
                return 1
        return self.deployment(api, deployment_id) if deployment_id else 0

    def deployment(self, api: ApiClient, deployment_id: str) -> int:
        deployment = self._follow(api, deployment_id)
        if deployment["Status"] == "successful":
            return 0
        reverts = any(group["AutoRevert"] for group in (deployment["TaskGroups"] or {}).values())
        if deployment["Status"] == "failed" and reverts:
            path = job_path(deployment["JobID"])
            # The old version's deployment begins only when the job is next scheduled.
            with Progress(_INTERRUPT_MESSAGE) as progress:
                for evaluation in progress.with_retries(lambda: api.get(f"{path}/evaluations")):
                    if evaluation["Status"] == "pending":
                        _wait_until_scheduled(api, progress, evaluation["ID"])
            latest = api.get(f"{path}/deployment")
            if latest and latest["ID"] != deployment_id:
                say("\nThe job goes back to its last stable version")
                self._follow(api, latest["ID"])
        return 1

    def _follow(self, api: ApiClient, deployment_id: str) -> Json:
        short_id = self.view.id(deployment_id)
        throttle = Throttle()
        with Progress(_INTERRUPT_MESSAGE) as progress:
            for deployment in progress.watch(api, f"/deployment/{deployment_id}"):
                report_errors = functools.partial(self._report_errors, api, progress, deployment)
                title = f"Deployment {short_id} of version {deployment['JobVersion']}"
                groups = sorted((deployment["TaskGroups"] or {}).items())
                ended = deployment["Status"] in ("successful", "failed", "cancelled")
                if not ended:
                    progress.on_change("status", f"{title} is {deployment['Status']}")
                    throttle.run(report_errors)
                progress.bars([_bar(name, group) for name, group in groups])
                if ended:
                    break
                if _awaits_promotion([group for _, group in groups]):
                    hint = f"The canaries are healthy. Next: trimtab deployment promote {short_id}"
                    progress.on_change("promote", Styled(hint, "cyan"))
            if deployment["Status"] == "successful":
                verdict = Styled(f"{title} is successful", "green")
            else:
                report_errors()
                cause = deployment["StatusDescription"].removeprefix("Cancelled: ")
                verdict = Styled(f"{title} {deployment['Status']}: {cause}", "red")
            progress.end_bars()
            progress.event(verdict)
        final: Json = deployment
        return final

    def _report_placements(self, progress: Progress, evaluation: Json, allocs: list[Json]) -> None:
        shown = sorted(allocs, key=slot_order)[: None if self.view.verbose else _MAX_LINES]
        for alloc in shown:
            name = f"{alloc['Name']} ({self.view.id(alloc['ID'])})"
            verb = "placed" if alloc["CreateIndex"] >= evaluation["CreateIndex"] else "updated"
            progress.event(f"{name} is {verb} on {alloc['NodeName']}")
        if len(shown) < len(allocs):
            nodes = count(len({alloc["NodeID"] for alloc in allocs}), "node")
            progress.event(f"and {len(allocs) - len(shown)} more: {len(allocs)} in all, on {nodes}")

    def _report_errors(self, api: ApiClient, progress: Progress, deployment: Json) -> None:
        """Report placement failures and task errors now, long before the deployment's deadline."""
        path = job_path(deployment["JobID"])
        job = progress.with_retries(lambda: api.find(path, namespace=deployment["Namespace"])) or {}
        for name, each in (job.get("Unplaced") or {}).items():
            progress.on_change(("unplaced", name), Styled(f"{name}: {each['Summary']}", "yellow"))
        allocs = progress.with_retries(
            lambda: api.get(f"/deployment/allocations/{deployment['ID']}")
        )
        errors = [
            (alloc, task, error_text)
            for alloc in sorted(allocs or (), key=slot_order)
            for task, state in (alloc.get("TaskStates") or {}).items()
            if (error_text := last_task_error(state))
        ]
        for alloc, task, error_text in errors[:_MAX_LINES]:
            line = f"{alloc['Name']} ({self.view.id(alloc['ID'])}), task {task}: {error_text}"
            progress.on_change((alloc["ID"], task), Styled(line, "yellow"))


def with_monitor_flags(function: Function) -> Function:
    """Add -detach and -verbose, and hand them to the command as `monitor`."""

    @switch("-detach", help="Print the evaluation's ID and return at once.")
    @verbose_flag
    @functools.wraps(function)
    def with_monitor(detach: bool, verbose: bool, **rest: Any) -> int | None:
        return function(monitor=Monitor(View(verbose), detach), **rest)

    return with_monitor


def last_task_error(task_state: Json) -> str | None:
    """Return a task's latest error event, or None if it was later stopped on purpose."""
    for event in reversed(task_state.get("Events") or ()):
        kind = event["Type"]
        if kind == "Killed" and not task_state.get("Failed"):
            return None
        exited_badly = kind == "Terminated" and (event.get("ExitCode") or event.get("Signal"))
        if exited_badly or kind in (*_ERROR_EVENTS, *_DEPENDENCY_EVENTS, "Alloc Unhealthy"):
            return f"{kind}: {event['DisplayMessage']}"
    return None


def _wait_until_scheduled(api: ApiClient, progress: Progress, eval_id: str) -> Json:
    """Wait until the evaluation is no longer pending, and return it."""
    began, polls = time.monotonic(), progress.watch(api, f"/evaluation/{eval_id}")
    evaluation: Json = next(polls)
    while evaluation["Status"] == "pending":
        if time.monotonic() - began >= _REPORT_PENDING_AFTER_SECONDS:
            progress.on_change("pending", Styled(_PENDING, "yellow"))
        evaluation = next(polls)
    return evaluation


def _was_stopped(api: ApiClient, evaluation: Json) -> bool:
    """Whether a job was stopped or purged while the evaluation of its registration was pending."""
    completed_at_once = evaluation["ModifyIndex"] == evaluation["CreateIndex"]
    if evaluation["TriggeredBy"] != "job-register" or completed_at_once:
        return False
    job = api.find(job_path(evaluation["JobID"]), namespace=evaluation["Namespace"])
    return job is None or (job["Stop"] and job["JobModifyIndex"] <= evaluation["ModifyIndex"])


def _stays_unplaced(api: ApiClient, progress: Progress, evaluation: Json) -> bool:
    """Wait while the server makes room. If allocations remain unplaced, say why and return True."""
    path = job_path(evaluation["JobID"])
    for job in progress.watch(api, path):
        waiting = job.get("Unplaced") or {}
        if all(each["Reason"] != MAKING_ROOM for each in waiting.values()):
            break
        for name, each in waiting.items():
            progress.on_change(name, f"{name}: {each['Summary']}")
    why = api.find(f"{path}/why")
    if why and not any(group["Reason"] for group in why["Groups"]):
        return False
    say()
    if why:
        print_short(why)
    else:
        print_failed_groups(evaluation["FailedTGAllocs"])
    more = why_command(evaluation["JobID"], evaluation["Namespace"])
    say(f"\nThe job is registered, and the rest is placed when capacity allows. See: {more}")
    return True


def _bar(name: str, group: Json) -> Bar:
    canaries = group["DesiredCanaries"] and not group["Promoted"]
    total = group["DesiredCanaries"] if canaries else group["DesiredTotal"]
    note = f"{group['HealthyAllocs']} of {total}{' canaries' if canaries else ''} healthy"
    if group["PlacedAllocs"] < total:
        note += f", {group['PlacedAllocs']} placed"
    if group["UnhealthyAllocs"]:
        note += f", {group['UnhealthyAllocs']} unhealthy"
    return Bar(name, group["HealthyAllocs"], total, note)


def _awaits_promotion(groups: list[Json]) -> bool:
    waiting = [group for group in groups if group["DesiredCanaries"] and not group["Promoted"]]
    healthy = all(group["HealthyAllocs"] >= group["DesiredCanaries"] for group in waiting)
    return healthy and not all(group["AutoPromote"] for group in waiting)
