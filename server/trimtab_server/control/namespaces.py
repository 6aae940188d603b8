"""Commands on namespaces."""

import re

from trimtab_server.control.jobs import deregister
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import Conflict, NotFound, Refused
from trimtab_server.state.records.cluster import Namespace

MAX_DESCRIPTION = 256
_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")


def find_namespace(state: State, name: str) -> Namespace:
    namespace = state.namespaces.find(name)
    if namespace is None:
        raise NotFound("Namespace not found")
    return namespace


def apply(draft: Draft, name: str, description: str, meta: dict[str, str]) -> None:
    if not _NAME.fullmatch(name):
        raise Refused(
            f"{name[:140]!r} is not a namespace's name, which has 1 to 128 letters, digits "
            "and dashes"
        )
    if len(description) > MAX_DESCRIPTION:
        raise Refused(f"a namespace's description has at most {MAX_DESCRIPTION} characters")
    current = draft.state.namespaces.find(name)
    if current is None:
        draft.add(Namespace(key=draft.new_key(), name=name, description=description, meta=meta))
    elif (current.description, current.meta) != (description, meta):
        draft.update(current, description=description, meta=meta)


def delete(draft: Draft, name: str) -> None:
    """Its dead jobs are purged with it."""
    state = draft.state
    namespace = find_namespace(state, name)
    if name == "default":
        raise Refused("the default namespace cannot be deleted")
    jobs = [job for job in state.jobs.values() if job.namespace == name and not job.purged]
    contents = {
        "jobs that are not dead": [job.id for job in jobs if job.status != "dead"],
        "variables": [each.path for each in state.variables.values() if each.namespace == name],
    }
    for kind, names in contents.items():
        if names:
            shown = ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")
            raise Conflict(f'namespace "{name}" still has {kind}: {shown}')
    for job in jobs:
        deregister(draft, name, job.id, purge=True)
    draft.delete(namespace)
