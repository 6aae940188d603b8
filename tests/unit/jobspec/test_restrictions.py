"""A part of a job that forbids or limits something is enforced, or is refused."""

import pytest

from tests.unit.jobspec.samples import checked, job_text
from trimtab_shared.jobspec import JobError, load_job, read_job

VOLUME = 'volume "v" { type = "host"; source = "v"; %s }'


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"group": VOLUME % 'access_mode = "single-node-reader-only"'}, "set read_only = true"),
        ({"group": VOLUME % 'access_mode = "single-node-single-writer"'}, "distinct_hosts"),
        ({"group": VOLUME % 'mount_options { mount_flags = ["noexec"] }'}, "mount_flags"),
        ({"task": 'resources { network { mode = "none" } }'}, 'the mode "none" cannot be in'),
    ],
)
def test_a_restriction_that_would_be_ignored_is_refused(parts, cause):
    with pytest.raises(JobError, match=cause):
        checked(**parts)


def test_a_reader_only_volume_that_is_read_only_is_accepted():
    group = VOLUME % 'access_mode = "single-node-reader-only"; read_only = true'
    assert checked(group=group).job.groups[0].volumes["v"].read_only


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"Stop": True}, "Stop must be false"),
        ({"Datacentres": ["a"]}, 'did you mean "Datacenters"'),
        ({"constraint": [{"Operand": "distinct_hosts"}]}, 'did you mean "Constraints"'),
        ({"node_pool": "gpu"}, 'did you mean "NodePool"'),
    ],
)
def test_json_that_would_lose_a_restriction_is_refused(extra, cause):
    with pytest.raises(JobError, match=cause):
        load_job(read_job(job_text(), "j.hcl").document | extra)
