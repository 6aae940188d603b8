"""What registering a job would do, in the form of Nomad's plan."""

from trimtab_server.api.views.allocation import alloc_stub
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.evaluation import failures_json
from trimtab_server.scheduler.explain.preview import GroupChanges, Preview
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import JobVersion
from trimtab_shared.jobspec import diff_jobs
from trimtab_shared.model.job import Job

# Nomad's CLI knows these words, and colours them.
_CREATES = "forces create"
_DESTROYS = "forces destroy"
_IN_PLACE = "forces in-place update"
_REPLACES = "forces create/destroy update"


def outcome_json(state: State, spec: Job, preview: Preview) -> Json:
    """The fields of a plan's reply that come from the scheduler's dry run."""
    return {
        "Annotations": {
            "DesiredTGUpdates": {name: _counts(each) for name, each in preview.groups.items()},
            "PreemptedAllocs": [alloc_stub(state, victim) for victim in preview.victims] or None,
        },
        "FailedTGAllocs": failures_json(spec, preview.unplaced),
        "CreatedEvals": None,
        "Moves": preview.moves,
        "Why": preview.why,
    }


def annotated_diff(old: JobVersion | None, new: JobVersion, preview: Preview) -> Json:
    diff = diff_jobs(old.spec if old else None, new.spec)
    if old and old.stopped:
        resumed = {"Type": "Edited", "Name": "Stop", "Old": "true", "New": "false"}
        diff |= {"Type": "Edited", "Fields": [*(diff["Fields"] or ()), resumed]}
    for group in diff["TaskGroups"] or ():
        name = group["Name"]
        if name in preview.groups:
            group["Updates"] = _updates(preview.groups[name])
        before, after = old.profiles.get(name) if old else None, new.profiles.get(name)
        _annotate(group, in_place=bool(before and after and before.runs_same_tasks(after)))
    return diff


def _annotate(group: Json, in_place: bool) -> None:
    for field in group["Fields"] or ():
        if field["Name"] == "Count":
            grows = int(field["New"] or 0) > int(field["Old"] or 0)
            field["Annotations"] = [_CREATES if grows else _DESTROYS]
    words = {
        "Added": _CREATES,
        "Deleted": _DESTROYS,
        "Edited": _IN_PLACE if in_place else _REPLACES,
    }
    for task in group["Tasks"] or ():
        if task["Type"] in words:
            task["Annotations"] = [words[task["Type"]]]


def _counts(changes: GroupChanges) -> Json:
    return {
        "Place": changes.place,
        "Stop": changes.stop,
        "InPlaceUpdate": changes.in_place,
        "DestructiveUpdate": changes.destructive,
        "Canary": changes.canary,
        "Migrate": changes.migrate,
        "Ignore": changes.ignore,
        "Preemptions": changes.preemptions,
    }


def _updates(changes: GroupChanges) -> Json:
    counts = {
        "create": changes.place,
        "destroy": changes.stop,
        "in-place update": changes.in_place,
        "create/destroy update": changes.destructive,
        "canary": changes.canary,
        "migrate": changes.migrate,
        "ignore": changes.ignore,
    }
    return {word: count for word, count in counts.items() if count}
