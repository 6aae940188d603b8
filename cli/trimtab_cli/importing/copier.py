"""What becomes of each namespace, variable and job. A dry run takes every step but the write."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from trimtab_cli.api import Api, Json, segment
from trimtab_cli.errors import Refused
from trimtab_cli.importing.nomad import Nomad, adapt

Result = Literal["created", "replaced", "same", "skipped", "differs", "refused"]

_RESTRICTIONS = (
    "Quota",
    "Capabilities",
    "NodePoolConfiguration",
    "VaultConfiguration",
    "ConsulConfiguration",
)


class Outcome(NamedTuple):
    result: Result
    notes: Sequence[str] = ()


class Item(NamedTuple):
    kind: Literal["namespace", "variable", "job"]
    namespace: str
    name: str
    stub: Json  # as Nomad lists it


def inventory(nomad: Nomad, namespace: str) -> Iterator[Item]:
    """In the order of copying: what a job needs comes first, and room goes by priority."""
    for each in nomad.listed("namespaces", ""):
        if namespace in ("*", each["Name"]):
            yield Item("namespace", each["Name"], each["Name"], each)
    for each in nomad.listed("vars", namespace):
        yield Item("variable", each["Namespace"], each["Path"], each)
    jobs = nomad.listed("jobs", namespace)
    for each in sorted(jobs, key=lambda job: (job["Type"] != "system", -job["Priority"])):
        if not each["ParentID"]:  # past launches of a periodic or parameterized job
            yield Item("job", each["Namespace"], each["ID"], each)


class Copier:
    def __init__(self, nomad: Nomad, api: Api, *, dry_run: bool, overwrite: bool) -> None:
        self._nomad = nomad
        self._api = api
        self._dry_run = dry_run
        self._overwrite = overwrite
        self._namespaces = {each["Name"] for each in api.get("/namespaces")}

    def copy(self, item: Item) -> Outcome:
        if item.kind != "namespace" and item.namespace not in self._namespaces:
            return Outcome("refused", ["its namespace is not here"])
        steps = {"namespace": self._namespace, "variable": self._variable, "job": self._job}
        try:
            return steps[item.kind](self._api.within(item.namespace), item.stub)
        except Refused as error:
            # The body of a variable's conflict holds its secrets.
            cause = "it changed here meanwhile" if error.status == 409 else error.message
            return Outcome("refused", cause.splitlines())

    def _namespace(self, api: Api, given: Json) -> Outcome:
        name = given["Name"]
        if restricted := [key for key in _RESTRICTIONS if _restricts(given.get(key))]:
            cause = f"trimtab does not enforce a namespace's {', '.join(restricted)}"
            if name in self._namespaces:
                return Outcome("skipped", [f"{cause}; the one here is used as it is"])
            way_on = f"to go on without, run 'trimtab namespace apply {name}' and import again"
            return Outcome("refused", [cause, way_on])
        if name == "default" and _is_untouched(given):
            return Outcome("same")
        here = api.find(f"/namespace/{segment(name)}")
        if name == "default" and here and _is_untouched(here):
            here = None
        body = {key: given.get(key) or None for key in ("Name", "Description", "Meta")}
        same = here is not None and all((here[key] or None) == body[key] for key in body)
        outcome = self._settle(here, same, lambda: api.put(f"/namespace/{segment(name)}", body))
        self._namespaces.add(name)
        return outcome

    def _variable(self, api: Api, stub: Json) -> Outcome:
        if stub.get("Lock"):
            return Outcome("refused", ["it is held as a lock, and trimtab has no variable locks"])
        items = self._nomad.variable(stub).get("Items")
        if not items:
            return Outcome("skipped", ["it has no items"])
        path = f"/var/{segment(stub['Path'])}"
        here = api.find(path)
        same = here is not None and here["Items"] == items
        index = here["ModifyIndex"] if here else 0
        return self._settle(here, same, lambda: api.put(path, {"Items": items}, cas=index))

    def _job(self, api: Api, stub: Json) -> Outcome:
        if stub["Stop"]:
            return Outcome("skipped", ["it is stopped"])
        launches = stub["Periodic"] or stub["ParameterizedJob"]
        if stub["Type"] in ("batch", "sysbatch") and not launches:
            return Outcome("skipped", ["batch work would be done a second time"])
        job = self._nomad.job(stub)
        notes = adapt(job)
        verdict = api.put("/validate/job", {"Job": job})
        if verdict["ValidationErrors"]:
            return Outcome("refused", verdict["ValidationErrors"])
        notes += verdict["Warnings"].splitlines()
        if stub["Periodic"] and job["Periodic"]["Enabled"]:
            notes.append("it launches in both clusters until you stop it in Nomad")
        path = f"/job/{segment(job['ID'])}"
        here = api.find(path)
        same = False
        if here and not here["Stop"]:
            same = api.put(f"{path}/plan", {"Job": job, "Diff": True})["Diff"]["Type"] == "None"
        body = {
            "Job": job,
            "Submission": self._nomad.submission(job),
            "EnforceIndex": True,
            "JobModifyIndex": here["JobModifyIndex"] if here else 0,
        }
        return self._settle(here, same, lambda: api.put("/jobs", body), notes)

    def _settle(
        self, here: Json | None, same: bool, write: Callable[[], object], notes: Sequence[str] = ()
    ) -> Outcome:
        if same:
            return Outcome("same")
        if here and not self._overwrite:
            return Outcome("differs", ["the one here is kept; -overwrite replaces it"])
        if not self._dry_run:
            write()
        return Outcome("replaced" if here else "created", notes)


def _restricts(value: object) -> bool:
    return any(value.values()) if isinstance(value, dict) else bool(value)


def _is_untouched(namespace: Json) -> bool:
    return bool(namespace["CreateIndex"] == namespace["ModifyIndex"])
