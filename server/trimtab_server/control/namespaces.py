"""Commands on namespaces."""

import re

from trimtab_server.control.jobs import deregister
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, NotFound, Refused
from trimtab_server.state.records.cluster import Namespace
from trimtab_server.state.transaction import Transaction

MAX_DESCRIPTION = 256
_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")


def find_namespace(state: State, name: str) -> Namespace:
    namespace = state.namespaces.find(name)
    if namespace is None:
        raise NotFound("Namespace not found")
    return namespace


def apply(txn: Transaction, name: str, description: str, meta: dict[str, str]) -> None:
    if not _NAME.fullmatch(name):
        raise Refused(
            f"{name[:140]!r} is not a namespace's name, which has 1 to 128 letters, digits "
            "and dashes"
        )
    if len(description) > MAX_DESCRIPTION:
        raise Refused(f"a namespace's description has at most {MAX_DESCRIPTION} characters")
    current = txn.state.namespaces.find(name)
    if current is None:
        txn.add(Namespace(key=txn.new_key(), name=name, description=description, meta=meta))
    elif (current.description, current.meta) != (description, meta):
        txn.update(current, description=description, meta=meta)


def delete(txn: Transaction, name: str) -> None:
    """Deletes a namespace and purges its dead jobs. Raises `Conflict` if it holds anything else."""
    state = txn.state
    namespace = find_namespace(state, name)
    if name == "default":
        raise Refused("the default namespace cannot be deleted")
    jobs = [job for job in state.jobs.values() if job.namespace == name and not job.purged]
    contents = {
        "jobs that are not dead": [job.id for job in jobs if job.status != "dead"],
        "claims": [c.id[:8] for c in state.claims.values() if state.jobs[c.job].namespace == name],
        "host volumes": [
            v.name
            for node in state.nodes.values()
            for v in node.info.dynamic_volumes
            if v.namespace == name
        ],
        "variables": [each.path for each in state.variables.values() if each.namespace == name],
    }
    for kind, names in contents.items():
        if names:
            shown = ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")
            raise Conflict(f'namespace "{name}" still has {kind}: {shown}')
    for job in jobs:
        deregister(txn, name, job.id, purge=True)
    txn.delete(namespace)
