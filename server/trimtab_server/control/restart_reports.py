"""Combining what an agent reports about a planned restart with what the server has granted."""

from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import AllocReport, RestartStatus

_NONE = RestartStatus()


def restart_after(
    alloc: Allocation, report: AllocReport, healthy: bool | None
) -> RestartStatus | None:
    """Returns the allocation's restart status once `report` is applied.

    `healthy` is the allocation's health result, also with the report applied.
    """
    if alloc.restart is None and report.restart is None:
        return None
    known, reported = alloc.restart or _NONE, report.restart or _NONE
    if report.status in ("complete", "failed"):
        broke = report.status == "failed" and (
            known.state == "failed" or reported.state in ("restarting", "failed")
        )
        return RestartStatus("failed" if broke else "", known.grant)
    if known.state == "restarting" and reported.grant != known.grant:
        return known  # the agent has not seen the grant yet
    has_proved_itself = report.ready and (healthy is not None or alloc.health is None)
    if known.state == "failed" and not has_proved_itself:
        # A replacement inherits the failed state, which its agent does not know about.
        return known
    return RestartStatus(reported.state, known.grant, reported.services)
