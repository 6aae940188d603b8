"""Imports each namespace, policy, variable and job. A dry run takes every step but the write."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.errors import RequestRefused
from trimtab_cli.importing.nomad import ACLS_OFF, NomadReader, adapt
from trimtab_shared.hcl import HclError

Result = Literal["created", "replaced", "same", "skipped", "differs", "refused"]

_RESTRICTIONS = (
    "Quota",
    "Capabilities",
    "NodePoolConfiguration",
    "VaultConfiguration",
    "ConsulConfiguration",
)


class ImportOutcome(NamedTuple):
    result: Result
    notes: Sequence[str] = ()


class ImportItem(NamedTuple):
    kind: Literal["namespace", "policy", "variable", "job"]
    namespace: str  # of a policy, that of its job, if it has one
    name: str
    stub: Json  # as Nomad lists it


def inventory(nomad: NomadReader, namespace: str) -> Iterator[ImportItem]:
    """Yield what to import, in order: namespaces, policies, variables, system jobs, other jobs.

    Jobs need all that comes before them. They come by priority, so that the most important ones get
    the free capacity.
    """
    for each in nomad.listed("namespaces", ""):
        if namespace in ("*", each["Name"]):
            yield ImportItem("namespace", each["Name"], each["Name"], each)
    for each in nomad.policies():
        own = _job_acl(each).get("Namespace", "")
        if namespace in ("*", own):
            yield ImportItem("policy", own, each["Name"], each)
    for each in nomad.listed("vars", namespace):
        yield ImportItem("variable", each["Namespace"], each["Path"], each)
    jobs = nomad.listed("jobs", namespace)
    for each in sorted(jobs, key=lambda job: (job["Type"] != "system", -job["Priority"])):
        if not each["ParentID"]:  # past launches of a periodic or parameterized job
            yield ImportItem("job", each["Namespace"], each["ID"], each)


class Importer:
    def __init__(
        self, nomad: NomadReader, api: ApiClient, *, dry_run: bool, overwrite: bool
    ) -> None:
        self._nomad = nomad
        self._api = api
        self._dry_run = dry_run
        self._overwrite = overwrite
        self._namespaces = {each["Name"] for each in api.get("/namespaces")}

    def copy(self, item: ImportItem) -> ImportOutcome:
        if item.kind != "namespace" and item.namespace not in ("", *self._namespaces):
            return ImportOutcome("refused", ["its namespace does not exist in trimtab"])
        steps = {
            "namespace": self._namespace,
            "policy": self._policy,
            "variable": self._variable,
            "job": self._job,
        }
        try:
            return steps[item.kind](self._api.within(item.namespace), item.stub)
        except RequestRefused as error:
            # The body of a variable's conflict holds its secrets.
            cause = "it changed during the import" if error.status == 409 else error.message
            return ImportOutcome("refused", cause.splitlines())

    def _namespace(self, api: ApiClient, given: Json) -> ImportOutcome:
        name = given["Name"]
        if restricted := [key for key in _RESTRICTIONS if _restricts(given.get(key))]:
            cause = f"trimtab does not enforce a namespace's {', '.join(restricted)}"
            if name in self._namespaces:
                return ImportOutcome("skipped", [f"{cause}; the existing one is used unchanged"])
            remedy = f"to do without that, run 'trimtab namespace apply {name}' and import again"
            return ImportOutcome("refused", [cause, remedy])
        if name == "default" and _is_untouched(given):
            return ImportOutcome("same")
        existing = api.find(f"/namespace/{segment(name)}")
        if name == "default" and existing and _is_untouched(existing):
            existing = None
        body = {key: given.get(key) or None for key in ("Name", "Description", "Meta")}
        same = existing is not None and all((existing[key] or None) == body[key] for key in body)
        outcome = self._write_if_needed(
            existing, same, lambda: api.put(f"/namespace/{segment(name)}", body)
        )
        self._namespaces.add(name)
        return outcome

    def _policy(self, api: ApiClient, given: Json) -> ImportOutcome:
        from trimtab_server.acl.parsing import parse_policy  # so that a dry run refuses alike

        path = f"/acl/policy/{segment(given['Name'])}"
        try:
            existing = api.find(path)
        except RequestRefused as error:
            if ACLS_OFF not in error.body:
                raise
            return ImportOutcome("skipped", ["ACLs are off in trimtab: see acl.enabled"])
        body = _policy_body(given)
        same = existing is not None and _policy_body(existing) == body
        if given["Name"] == "anonymous" and not same:
            cause = "it would open trimtab to callers with no token"
            return ImportOutcome("skipped", [f"{cause}; to allow that, use 'acl policy apply'"])
        try:
            parse_policy(given["Rules"])
        except HclError as error:
            return ImportOutcome("refused", str(error).splitlines())
        return self._write_if_needed(existing, same, lambda: api.put(path, body))

    def _variable(self, api: ApiClient, stub: Json) -> ImportOutcome:
        if stub.get("Lock"):
            return ImportOutcome(
                "refused", ["it is held as a lock, and trimtab has no variable locks"]
            )
        items = self._nomad.variable(stub).get("Items")
        if not items:
            return ImportOutcome("skipped", ["it has no items"])
        path = f"/var/{segment(stub['Path'])}"
        existing = api.find(path)
        same = existing is not None and existing["Items"] == items
        index = existing["ModifyIndex"] if existing else 0
        return self._write_if_needed(
            existing, same, lambda: api.put(path, {"Items": items}, cas=index)
        )

    def _job(self, api: ApiClient, stub: Json) -> ImportOutcome:
        if stub["Stop"]:
            return ImportOutcome("skipped", ["it is stopped"])
        launches = stub["Periodic"] or stub["ParameterizedJob"]
        if stub["Type"] in ("batch", "sysbatch") and not launches:
            return ImportOutcome("skipped", ["batch work would be done a second time"])
        job = self._nomad.job(stub)
        notes = adapt(job)
        validation = api.put("/validate/job", {"Job": job})
        if validation["ValidationErrors"]:
            return ImportOutcome("refused", validation["ValidationErrors"])
        notes += validation["Warnings"].splitlines()
        if stub["Periodic"] and job["Periodic"]["Enabled"]:
            notes.append("it launches in both clusters until you stop it in Nomad")
        path = f"/job/{segment(job['ID'])}"
        existing = api.find(path)
        same = False
        if existing and not existing["Stop"]:
            same = api.put(f"{path}/plan", {"Job": job, "Diff": True})["Diff"]["Type"] == "None"
        body = {
            "Job": job,
            "Submission": self._nomad.submission(job),
            "EnforceIndex": True,
            "JobModifyIndex": existing["JobModifyIndex"] if existing else 0,
        }
        return self._write_if_needed(existing, same, lambda: api.put("/jobs", body), notes)

    def _write_if_needed(
        self,
        existing: Json | None,
        same: bool,
        write: Callable[[], object],
        notes: Sequence[str] = (),
    ) -> ImportOutcome:
        if same:
            return ImportOutcome("same")
        if existing and not self._overwrite:
            return ImportOutcome("differs", ["the existing one is kept; -overwrite replaces it"])
        if not self._dry_run:
            write()
        return ImportOutcome("replaced" if existing else "created", notes)


def _job_acl(policy: Json) -> Json:
    return {key: value for key, value in (policy.get("JobACL") or {}).items() if value}


def _policy_body(policy: Json) -> Json:
    text = {key: policy.get(key) or "" for key in ("Name", "Description", "Rules")}
    return text | {"JobACL": _job_acl(policy)}


def _restricts(value: object) -> bool:
    return any(value.values()) if isinstance(value, dict) else bool(value)


def _is_untouched(namespace: Json) -> bool:
    return bool(namespace["CreateIndex"] == namespace["ModifyIndex"])
