"""Routes that take a job: parse, validate, plan and register."""

from typing import Any

import msgspec

from trimtab_server.api.access import EVERY_NAMESPACE, in_its_namespace, in_namespace
from trimtab_server.api.bodies import SMALL_BODY_BYTES
from trimtab_server.api.call import Call
from trimtab_server.api.job_commands import authorize_volumes, receipt_json
from trimtab_server.api.redaction import may_name_jobs, redacted
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json, timestamp
from trimtab_server.api.views.plan import annotated_diff, outcome_json
from trimtab_server.control import jobs
from trimtab_server.scheduler.explain.preview import Preview, preview
from trimtab_server.scheduler.explain.unknown_attributes import unknown_attribute_warnings
from trimtab_server.scheduler.scaling.policies import scaling_warnings
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.job import Submission
from trimtab_server.state.transaction import Transaction
from trimtab_shared.cron import next_launch
from trimtab_shared.hcl import HclError
from trimtab_shared.jobspec import Checked, JobError, load_job, read_job
from trimtab_shared.jobspec.clean import clean
from trimtab_shared.jobspec.defaults import apply_defaults
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.schema.job import JOB
from trimtab_shared.model.base import Spec
from trimtab_shared.model.job import Job

routes = Routes()
SUBMIT = in_its_namespace("submit-job", "register-job")


class ParseBody(Spec, frozen=True, kw_only=True):
    job_hcl: str = msgspec.field(default="", name="JobHCL")
    variables: str = ""
    variable_flags: dict[str, str] = {}  # as `-var` gives them; Nomad has no such field
    canonicalize: bool = False


class SubmissionBody(Spec, frozen=True, kw_only=True):
    source: str = ""
    format: str = ""
    variable_flags: dict[str, str] = {}
    variables: str = ""


class JobBody(Spec, frozen=True, kw_only=True):
    job: dict[str, Any] | None = None
    namespace: str = ""
    submission: SubmissionBody | None = None
    enforce_index: bool = False
    job_modify_index: int = 0
    preserve_counts: bool = False
    preserve_resources: bool = False
    diff: bool = False


@routes.put("/v1/jobs/parse", in_namespace("parse-job", "submit-job"))
async def parse(call: Call) -> object:
    call.changes_nothing = True
    body = await call.body(ParseBody)
    if not body.job_hcl.strip():
        raise Refused("the request has no JobHCL")

    def read() -> object:
        # With no base directory, a job's functions cannot read this host's files.
        files = [("variables.hcl", body.variables.encode())] if body.variables else []
        flags = body.variable_flags
        document = read_job(body.job_hcl, "input.hcl", variables=flags, var_files=files).document
        return _with_defaults(document) if body.canonicalize else document

    try:
        return await call.plane.world.compute(read)
    except HclError as error:
        raise Refused(str(error)) from None


@routes.put("/v1/validate/job", in_its_namespace("read-job"))
async def validate(call: Call) -> object:
    call.changes_nothing = True
    problems: list[str] = []
    warnings: list[str] = []
    try:
        warnings = (await _checked(call, await call.body(JobBody))).warnings
    except JobError as error:
        problems = error.problems
    return {
        "DriverConfigValidated": True,
        "ValidationErrors": problems or None,
        "Error": "\n".join(problems),
        "Warnings": "\n".join(warnings),
    }


@routes.put("/v1/job/{id:.+}/plan", in_its_namespace("submit-job", "plan-job"))
async def plan(call: Call) -> object:
    call.changes_nothing = True
    body = await call.body(JobBody)
    checked = await _checked(call, body)
    authorize_volumes(call, checked.job)
    answer = await call.plane.trials.run(_plan, call, checked.job, body.diff)
    return answer | {"Warnings": "\n".join(checked.warnings)}


def visible_preview(txn: Transaction, call: Call, spec: Job) -> Preview:
    """The dry run of a job that has changed, without the jobs that the caller may not name."""
    state = txn.state
    outcome = preview(txn, spec)
    return outcome._replace(
        victims=[v for v in outcome.victims if may_name_jobs(call, state.jobs[v.job].namespace)],
        moves=list(redacted(call, tuple(outcome.moves))),
    )


def _plan(txn: Transaction, call: Call, spec: Job, with_diff: bool) -> dict[str, object]:
    state = txn.state
    job = state.job(spec.namespace, spec.id)
    old = state.current(job) if job else None
    receipt = jobs.register(txn, spec, privileged=call.caller.is_management)
    new = state.current(state.jobs[receipt.job])
    outcome = visible_preview(txn, call, spec)
    periodic = spec.periodic
    launch = next_launch(periodic, txn.now) if periodic and periodic.enabled else None
    return outcome_json(state, spec, outcome) | {
        "Diff": annotated_diff(old, new, outcome) if with_diff else None,
        "JobModifyIndex": old.create_index if old else 0,
        "NextPeriodicLaunch": timestamp(launch),
        "Index": state.index,
    }


@routes.put("/v1/jobs", SUBMIT)
@routes.put("/v1/job/{id:.+}", SUBMIT)
async def register(call: Call) -> object:
    body = await call.body(JobBody)
    if body.preserve_resources:
        raise Refused("trimtab has no PreserveResources: a job gets the resources that it asks for")
    checked = await _checked(call, body)
    authorize_volumes(call, checked.job)
    submission, warnings = _submission(body.submission), checked.warnings
    limit = call.api.config.server.job_max_source_size
    if submission and len(msgspec.msgpack.encode(submission)) > limit:
        submission = None
        if limit:
            warnings.append(f"the job's file is over {limit:,} bytes, and is not kept")
    receipt = await call.plane.submit(
        jobs.register,
        checked.job,
        submission,
        enforce_index=body.job_modify_index if body.enforce_index else None,
        preserve_counts=body.preserve_counts,
        privileged=call.caller.is_management,
    )
    return receipt_json(receipt) | {"Warnings": "\n".join(warnings)}


def _with_defaults(document: Json) -> Job:
    """Applies defaults without validating: only a job of the wrong structure is refused."""
    report = JobReport([], [])
    cleaned = clean(document, JOB, report)
    if report.problems:
        return load_job(document).job  # raises JobError with the problems
    apply_defaults(cleaned, report)
    return msgspec.convert(cleaned, Job)


def _submission(given: SubmissionBody | None) -> Submission | None:
    return Submission(**msgspec.structs.asdict(given)) if given and given.source else None


async def _checked(call: Call, body: JobBody) -> Checked:
    document = _with_namespace_and_region(call, body)
    encoded = await call.request.read()
    # Even a small template can take so long to parse that it would block the event loop.
    if len(encoded) <= SMALL_BODY_BYTES and b"EmbeddedTmpl" not in encoded:
        checked = load_job(document)
    else:
        checked = await call.plane.world.compute(lambda: load_job(document))
    call.authorize(checked.job.namespace)
    if call.path.get("id", checked.job.id) != checked.job.id:
        raise Refused(f'the URL names the job "{call.path["id"]}", and the body "{checked.job.id}"')
    if not call.state.scheduler.memory_oversubscription_enabled:
        checked.warnings.extend(
            f'group "{group.name}", task "{task.name}": memory_max has no effect, and memory is '
            "the limit, since this cluster has turned memory_oversubscription_enabled off"
            for group in checked.job.groups
            for task in group.tasks
            if task.resources.memory_max_mb
        )
    checked.warnings.extend(
        scaling_warnings(call.state, call.plane.settings.autoscaler, checked.job)
    )
    unknown = unknown_attribute_warnings(call.state.fleet, checked.job)
    return msgspec.structs.replace(checked, warnings=[*checked.warnings, *unknown])


def _with_namespace_and_region(call: Call, body: JobBody) -> Json:
    """The job, with its namespace and region set. As in Nomad, the request's namespace wins."""
    if body.job is None:
        raise Refused('the request has no job: send it as {"Job": {...}}')
    spelt = {key.lower(): key for key in body.job}
    document = dict(body.job)
    namespace, region, _ = (
        document.pop(spelt.get(key, key), None) for key in ("namespace", "region", "unplaced")
    )
    asked = call.text("namespace") or body.namespace
    document["Namespace"] = namespace if asked in ("", EVERY_NAMESPACE) else asked
    document["Region"] = call.plane.settings.region if region in (None, "", "global") else region
    return document
