"""Resolves a name or an ID prefix that the user typed to exactly one object."""

import re
from collections.abc import Callable, Sequence

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.errors import CliError, RequestRefused

_UUID_PREFIX = re.compile(r"[0-9a-f][0-9a-f-]{0,35}")
_SHORT_ID = 8
_MAX_CANDIDATES = 10


class NoMatch(CliError):
    """No object has that name or ID prefix."""


def job_path(job_id: str) -> str:
    return f"/job/{segment(job_id)}"


def find_job(api: ApiClient, typed: str) -> tuple[ApiClient, Json]:
    """Return a client for the job's namespace, and the job. An exact ID wins over a prefix."""
    if not typed:
        raise CliError("The job's ID is empty.")
    if api.connection.namespace != "*" and (job := api.find(job_path(typed))):
        return api.within(job["Namespace"]), job
    stubs = api.get("/jobs", prefix=typed)
    if not stubs:
        raise NoMatch(
            f"No job's ID starts with {typed!r}{_where(api)}.{_similar_job_hint(api, typed)}"
        )
    exact = [stub for stub in stubs if stub["ID"] == typed]
    # A periodic job's runs share its prefix, and should not make it ambiguous.
    ids = {stub["ID"] for stub in stubs}
    parents = [stub for stub in stubs if stub.get("ParentID") not in ids]
    stub = only("job", typed, exact or parents, lambda job: f"{job['ID']}  ({job['Namespace']})")
    api = api.within(stub["Namespace"])
    return api, api.get(job_path(stub["ID"]))


def find_alloc(api: ApiClient, typed: str) -> tuple[ApiClient, Json]:
    return _find_by_id(api, "allocation", typed, "Name")


def find_eval(api: ApiClient, typed: str) -> tuple[ApiClient, Json]:
    return _find_by_id(api, "evaluation", typed, "JobID")


def find_deployment(api: ApiClient, typed: str) -> tuple[ApiClient, Json]:
    return _find_by_id(api, "deployment", typed, "JobID")


def find_node(api: ApiClient, typed: str) -> Json:
    """The node with that name, or with that ID prefix."""
    stubs = _starting_with(api, "/nodes", typed) if len(typed) >= _SHORT_ID else []
    if not stubs and typed:
        nodes = api.get("/nodes")
        named = [node for node in nodes if node["Name"] == typed]
        # A reinstalled host shares its name with its old node, which is down.
        stubs = [node for node in named if node["Status"] != "down"] or named
        stubs = stubs or [node for node in nodes if node["ID"].startswith(typed.lower())]
    if not stubs:
        raise NoMatch(f"No node has the name or ID prefix {typed!r}.")
    stub = only("node", typed, stubs, lambda node: f"{node['ID']}  {node['Name']}")
    node: Json = api.get(f"/node/{stub['ID']}")
    return node


def choose_node(api: ApiClient, typed: str | None, own: bool) -> Json:
    """The node of a command that takes either a node or -self."""
    if own == (typed is not None):
        raise click.UsageError("Name a node or give -self" + (", not both." if own else "."))
    if typed is not None:
        return find_node(api, typed)
    client = (api.get("/agent/self").get("stats") or {}).get("client") or {}
    if not client.get("node_id"):
        raise CliError(f"The process at {api.address} runs no node. Name the node instead.")
    node: Json = api.get(f"/node/{client['node_id']}")
    return node


def only(kind: str, typed: str, matches: Sequence[Json], label: Callable[[Json], str]) -> Json:
    """Return the one match, or raise CliError with a list of the candidates."""
    if len(matches) == 1:
        return matches[0]
    lines = [label(match) for match in matches[:_MAX_CANDIDATES]]
    if len(matches) > len(lines):
        lines.append(f"and {len(matches) - len(lines)} more")
    raise CliError("\n  ".join([f"{typed!r} matches {len(matches)} {kind}s:", *lines]))


def one_of(kind: str, given: str | None, names: Sequence[str], owner: str) -> str:
    """Return `given` if it is among `names`, or the only name if none is given.

    Otherwise raise CliError, which lists the names that `owner` has.
    """
    if given is None and len(names) == 1:
        return names[0]
    if given is not None and given in names:
        return given
    problem = f"has no {kind} {given!r}. It has" if given else f"has several {kind}s. Name one of"
    raise CliError(f"{owner} {problem}: {', '.join(names)}.")


def _find_by_id(api: ApiClient, kind: str, typed: str, label: str) -> tuple[ApiClient, Json]:
    # IDs are unique across namespaces, so look in all of them unless the user chose one.
    stubs = _starting_with(api.within(api.connection.namespace or "*"), f"/{kind}s", typed)
    if not stubs:
        raise NoMatch(f"No {kind}'s ID starts with {typed!r}{_where(api)}.")
    stub = only(kind, typed, stubs, lambda stub: f"{stub['ID']}  {stub[label]}")
    api = api.within(stub["Namespace"])
    return api, api.get(f"/{kind}/{stub['ID']}")


def _starting_with(api: ApiClient, path: str, typed: str) -> list[Json]:
    prefix = typed.lower()
    if not _UUID_PREFIX.fullmatch(prefix):
        return []
    # Nomad's API takes only an even number of hex digits as a prefix.
    whole_bytes = prefix[: len(prefix) - len(prefix.replace("-", "")) % 2]
    return [stub for stub in api.get(path, prefix=whole_bytes) if stub["ID"].startswith(prefix)]


def _where(api: ApiClient) -> str:
    namespace = api.connection.namespace
    return f" in the namespace {namespace!r}" if namespace not in ("", "*") else ""


def _similar_job_hint(api: ApiClient, typed: str) -> str:
    """Return a hint about a job with a similar ID or in another namespace, or ""."""
    from difflib import get_close_matches

    try:
        jobs = api.get("/jobs", namespace="*")
    except RequestRefused:
        return ""
    namespaces = {job["ID"]: job["Namespace"] for job in jobs}
    if typed in namespaces:
        return f" There is one with -namespace={namespaces[typed]}."
    near = get_close_matches(typed, namespaces, n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
