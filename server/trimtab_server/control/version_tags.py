"""Commands on the tags of a job's versions."""

from trimtab_server.control.jobs import find_job
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, NotFound, Refused
from trimtab_server.state.records.job import JobRecord, JobVersion, VersionTag
from trimtab_server.state.transaction import Transaction

MAX_NAME = 128
MAX_DESCRIPTION = 1000


def find_tagged(state: State, job: JobRecord, name: str) -> JobVersion:
    for version in state.history(job):
        if version.tag and version.tag.name == name:
            return version
    raise NotFound(f'job "{job.id}" has no tag "{name}"')


def apply(
    txn: Transaction, namespace: str, job_id: str, number: int | None, name: str, description: str
) -> VersionTag:
    """Tags a version, or the latest if `number` is None, in place of any tag that it has."""
    if len(name) > MAX_NAME or not name.isprintable() or name.isdecimal():
        raise Refused(f"a tag has at most {MAX_NAME} printable characters, and is not a number")
    if len(description) > MAX_DESCRIPTION:
        raise Refused(f"a tag's description has at most {MAX_DESCRIPTION} characters")
    history = txn.state.history(find_job(txn.state, namespace, job_id))
    version = next((each for each in history if number in (None, each.number)), None)
    if version is None:
        raise NotFound(f'job "{job_id}" has no version {number}')
    for other in history:
        if other is not version and other.tag and other.tag.name == name:
            raise Conflict(f'version {other.number} has the tag "{name}" already: unset it first')
    tag = VersionTag(name=name, description=description, time=txn.now)
    txn.update(version, tag=tag)
    return tag


def unset(txn: Transaction, namespace: str, job_id: str, name: str) -> None:
    txn.update(find_tagged(txn.state, find_job(txn.state, namespace, job_id), name), tag=None)
