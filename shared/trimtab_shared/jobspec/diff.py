"""The difference between two jobs, in the form of Nomad's JobDiff."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, structs, to_builtins

from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.task import Task

Diff = dict[str, Any]

# What a diff calls each element of a list or a map, where that is not the JSON key.
_NAMES = {
    "Constraints": "Constraint",
    "Affinities": "Affinity",
    "Spreads": "Spread",
    "Networks": "Network",
    "ReservedPorts": "Static Port",
    "DynamicPorts": "Dynamic Port",
    "Services": "Service",
    "Checks": "Check",
    "Templates": "Template",
    "Artifacts": "Artifact",
    "Volumes": "Volume",
    "VolumeMounts": "VolumeMount",
}
# Two elements with the same value in one of these fields are shown as one edited element.
_IDENTITY = ("name", "label", "destination")
# These have a place of their own in a diff. A job's update shows in its groups.
_DIFFED_SEPARATELY = {
    Job: ("ID", "TaskGroups", "Update"),
    Group: ("Name", "Tasks"),
    Task: ("Name",),
}


def diff_jobs(old: Job | None, new: Job | None, contextual: bool = True) -> Diff:
    """Return the difference between two jobs. None stands for a job that does not exist.

    With `contextual`, an object that changed also lists its fields that did not.
    """
    either = new or old
    groups = [
        _diff_group(*pair, contextual)
        for pair in _by_name(old.groups if old else (), new.groups if new else ())
    ]
    diff = _diff_level(old, new, contextual, groups)
    return diff | {"ID": either.id if either else "", "TaskGroups": groups or None}


def _diff_group(name: str, old: Group | None, new: Group | None, contextual: bool) -> Diff:
    tasks = [
        _diff_level(before, after, contextual, []) | {"Name": task, "Annotations": None}
        for task, before, after in _by_name(old.tasks if old else (), new.tasks if new else ())
    ]
    diff = _diff_level(old, new, contextual, tasks)
    return diff | {"Name": name, "Tasks": tasks or None, "Updates": None}


def _by_name(old: tuple[Any, ...], new: tuple[Any, ...]) -> list[tuple[str, Any, Any]]:
    before, after = ({item.name: item for item in items} for items in (old, new))
    return [(name, before.get(name), after.get(name)) for name in sorted(before | after)]


def _diff_level(old: Any, new: Any, contextual: bool, children: list[Diff]) -> Diff:
    """Compare two jobs, two groups or two tasks. Only the fields that changed are listed."""
    fields, objects = _compare(old, new, contextual)
    fields = [field for field in fields if field["Type"] != "None"]
    changed = fields or objects or any(child["Type"] != "None" for child in children)
    kind = _change(old, new) if changed else "None"
    return {"Type": kind, "Fields": fields or None, "Objects": objects or None}


def _change(old: object, new: object) -> str:
    if old == new:
        return "None"
    return "Added" if old is None else "Deleted" if new is None else "Edited"


def _compare(old: Any, new: Any, contextual: bool) -> tuple[list[Diff], list[Diff]]:
    (old_fields, old_objects), (new_fields, new_objects) = _parts(old), _parts(new)
    fields = [
        _field(name, old_fields.get(name), new_fields.get(name))
        for name in sorted(old_fields | new_fields)
    ]
    objects = [
        diff
        for key in sorted(old_objects | new_objects)
        for before, after in _pair(old_objects.get(key, []), new_objects.get(key, []))
        if (diff := _diff_object(_NAMES.get(key, key), before, after, contextual))
    ]
    return fields, objects


def _field(name: str, old: str | None, new: str | None) -> Diff:
    kind = _change(old or None, new or None) if old or new else _change(old, new)
    return {"Type": kind, "Name": name, "Old": old or "", "New": new or "", "Annotations": None}


def _diff_object(name: str, old: Any, new: Any, contextual: bool) -> Diff | None:
    if old == new:
        return None
    if isinstance(old or new, tuple):
        fields, objects = _compare_lists(name, old or (), new or ()), list[Diff]()
    else:
        fields, objects = _compare(old, new, contextual)
    fields = [field for field in fields if contextual or field["Type"] != "None"]
    kind = _change(old, new)
    return {"Type": kind, "Name": name, "Fields": fields or None, "Objects": objects or None}


def _compare_lists(name: str, old: tuple[str, ...], new: tuple[str, ...]) -> list[Diff]:
    before, after = set(old), set(new)
    if before == after:  # only the order changed
        return [_field(name, ", ".join(old), ", ".join(new))]
    return [
        _field(name, item if item in before else None, item if item in after else None)
        for item in sorted(before | after)
    ]


def _parts(value: Any) -> tuple[dict[str, str], dict[str, list[Any]]]:
    """Split a record into its plain fields, as text, and its nested objects."""
    fields: dict[str, str] = {}
    objects: dict[str, list[Any]] = {}
    if not isinstance(value, Struct):
        return dict(_flatten("", value)), objects
    for key, item in zip(value.__struct_encode_fields__, structs.astuple(value), strict=True):
        if key in _DIFFED_SEPARATELY.get(type(value), ()) or item in (None, "", (), {}):
            continue
        if key == "Volumes":
            objects[key] = list(item.values())
        elif isinstance(item, tuple) and not isinstance(item[0], str):
            objects[key] = list(item)
        elif isinstance(item, Struct | tuple) or key in ("Config", "Policy", "Header"):
            objects[key] = [item]
        else:
            fields.update(_flatten(key, to_builtins(item)))
    return fields, objects


def _flatten(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{name}[{key}]" if name else str(key), item)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _pair(old: list[Any], new: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair old elements with new ones: first equal ones, then those with the same `_identity`.

    An element that was deleted or added is paired with None.
    """
    for key in (repr, _identity):
        waiting: dict[str, list[Any]] = {}
        for item in new:
            waiting.setdefault(key(item), []).append(item)
        unmatched = []
        for item in old:
            if partners := waiting.get(key(item)):
                yield item, partners.pop(0)
            else:
                unmatched.append(item)
        old, new = unmatched, [item for items in waiting.values() for item in items]
    yield from ((None, item) for item in new)
    yield from ((item, None) for item in old)


def _identity(item: Any) -> str:
    if hasattr(item, "operand"):
        return repr(item)  # a constraint is replaced, never edited
    return next((getattr(item, name) for name in _IDENTITY if hasattr(item, name)), "")
