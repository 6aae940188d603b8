"""The scheduler's way in: draw every consequence of a draft's changes, and of the time."""

from collections.abc import Callable, Iterable

from trimtab_server.scheduler.agenda import Agenda
from trimtab_server.scheduler.drain import advance_drain
from trimtab_server.scheduler.reconcile import reconcile
from trimtab_server.state.draft import Draft
from trimtab_shared.model.base import SECOND

RETRY_AFTER_ERROR = 10 * SECOND


def schedule(
    draft: Draft,
    due: Iterable[int] = (),
    on_error: Callable[[str, Exception], None] | None = None,
    since: int = 0,
) -> None:
    """`due` are the jobs and nodes whose alarms have rung; `since`, the first step that is news.

    With `on_error`, a job that cannot be scheduled is left as it was and holds up no other.
    """
    state = draft.state
    if state.scheduler.pause_eval_broker:
        return
    agenda = Agenda(draft)
    agenda.add(due)
    agenda.notice(draft.steps[since:])
    while (key := agenda.next()) is not None:
        before, job = draft.savepoint(), state.jobs.get(key)
        try:
            if job is not None:
                reconcile(draft, job)
            else:
                advance_drain(draft, state.nodes[key])
        except Exception as error:
            if on_error is None:
                raise
            draft.roll_back(before)
            draft.due(key, draft.now + RETRY_AFTER_ERROR)
            on_error(f"job {job.id}" if job else f"the drain of {state.nodes[key].name}", error)
        agenda.notice(draft.steps[before.steps :], by=key)
