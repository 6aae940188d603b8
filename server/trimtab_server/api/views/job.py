"""A job: whole, as a list item, and as counts of its allocations."""

from collections import Counter

from msgspec.structs import astuple, replace

from trimtab_server.api.views.base import Json
from trimtab_server.api.views.credentials import without_credentials
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import JobRecord, JobVersion, VersionTag
from trimtab_shared.model.advice import Unplaced
from trimtab_shared.model.job import Job


def spec_json(spec: Job) -> Json:
    """Returns the spec's top-level fields. The rest is left to the encoder, which is far faster."""
    return dict(zip(spec.__struct_encode_fields__, astuple(spec), strict=True))


def job_json(job: JobRecord, version: JobVersion) -> Json:
    return {
        **spec_json(version.spec),
        **_status_fields(job, version),
        "Version": version.number,
        "Stable": version.stable,
        "VersionTag": version.tag and tag_json(version.tag),
        "NomadTokenID": "",
        "ConsulNamespace": "",
        "VaultNamespace": "",
    }


def tag_json(tag: VersionTag) -> Json:
    return {"Name": tag.name, "Description": tag.description, "TaggedTime": tag.time}


def job_event_json(job: JobRecord, version: JobVersion) -> Json:
    return job_json(job, replace(version, spec=without_credentials(version.spec)))


def job_stub(state: State, job: JobRecord) -> Json:
    version = state.current(job)
    spec = version.spec
    return {
        "ID": job.id,
        "ParentID": spec.parent_id,
        "Name": spec.name,
        "Namespace": job.namespace,
        "Datacenters": spec.datacenters,
        "NodePool": spec.node_pool,
        "Multiregion": None,
        "Type": spec.type,
        "Priority": spec.priority,
        "Periodic": spec.periodic is not None,
        "ParameterizedJob": spec.parameterized is not None and not spec.dispatched,
        "GroupCountSum": sum(group.count for group in spec.groups),
        "JobSummary": summary_json(state, job),
        **_status_fields(job, version),
    }


def summary_json(state: State, job: JobRecord) -> Json:
    children = Counter(child.status for child in state.jobs.of(job.key).values())
    groups = state.current(job).spec.groups
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "Summary": {group.name: _group_summary(state, job, group.name) for group in groups},
        "Children": {
            "Pending": children["pending"],
            "Running": children["running"],
            "Dead": children["dead"],
        },
        "CreateIndex": job.create_index,
        "ModifyIndex": job.modify_index,
    }


def _group_summary(state: State, job: JobRecord, group: str) -> Json:
    tally = state.allocs_of_group(job.key, group).tally_since(job.create_index)
    return {
        "Queued": job.unplaced[group].count if group in job.unplaced else 0,
        "Starting": tally["pending"],
        "Running": tally["running"],
        "Complete": tally["complete"],
        "Failed": tally["failed"],
        "Lost": tally["lost"],
        "Unknown": tally["unknown"],
    }


def _status_fields(job: JobRecord, version: JobVersion) -> Json:
    unplaced = job.unplaced if version.key == job.version else {}
    return {
        "Stop": version.stopped,
        "Status": job.status,
        "StatusDescription": "; ".join(f"{name}: {s.summary}" for name, s in unplaced.items()),
        "Unplaced": {
            name: Unplaced(count=failure.count, reason=failure.reason, summary=failure.summary)
            for name, failure in unplaced.items()
        },
        "SubmitTime": version.submit_time,
        "CreateIndex": job.create_index,
        "ModifyIndex": max(job.modify_index, version.modify_index),
        "JobModifyIndex": version.create_index,
    }
