import copy
import json

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import trials
from tests.unit.jobspec.samples import FULL, checked
from trimtab_shared.jobspec import JobError, diff_jobs, load_job, read_job
from trimtab_shared.model.base import HOUR, MINUTE, SECOND

DOCUMENT = read_job(FULL, "j.hcl").document


@pytest.mark.parametrize(
    ("job_type", "restart", "reschedule", "updates", "migrates"),
    [
        ("service", (2, 30 * MINUTE), (0, 30 * SECOND, True), True, True),
        ("system", (2, 30 * MINUTE), None, True, False),
        ("batch", (3, 24 * HOUR), (1, 5 * SECOND, False), False, False),
        ("sysbatch", (3, 24 * HOUR), None, False, False),
    ],
)
def test_defaults_follow_the_job_s_type(job_type, restart, reschedule, updates, migrates):
    result = checked(job=f'type = "{job_type}"')
    group = result.job.groups[0]
    policy = group.reschedule
    assert (group.tasks[0].restart.attempts, group.tasks[0].restart.interval) == restart
    assert (policy and (policy.attempts, policy.delay, policy.unlimited)) == reschedule
    assert (bool(group.update), bool(group.migrate)) == (updates, migrates)
    assert result.warnings == []
    assert load_job(msgspec.to_builtins(result.job)) == result


def test_policies_are_merged_key_by_key():
    group = checked(
        job="update { max_parallel = 3; canary = 1 }",
        group='update { canary = 0 }; restart { attempts = 5; mode = "delay" }',
        task="restart { attempts = 1 }",
    ).job.groups[0]
    assert (group.update.max_parallel, group.update.canary) == (3, 0)
    assert (group.tasks[0].restart.attempts, group.tasks[0].restart.mode) == (1, "delay")


def test_services_get_their_names_and_checks_inherit():
    group = checked(
        group='service {}; service { name = "${JOB}-${meta.a}" }',
        task="""service { check_restart { limit = 2; grace = "9s" }
          check { type = "script"; command = "x"; interval = "1s"; timeout = "1s"
            check_restart { limit = 4 } } }""",
    ).job.groups[0]
    assert [service.name for service in group.services] == ["j-g", "j-${meta.a}"]
    (check,) = group.tasks[0].services[0].checks
    assert (check.name, check.task_name) == ('service: "j-g-t" check', "t")
    assert (check.check_restart.limit, check.check_restart.grace) == (4, 9 * SECOND)


def test_count_and_scaling_default_to_each_other():
    assert checked(group="scaling { min = 2; max = 5 }").job.groups[0].count == 2
    assert checked(group="count = 3; scaling { max = 5 }").job.groups[0].scaling.minimum == 3


def test_old_spellings_are_translated():
    group = checked(
        group='max_client_disconnect = "1h"; prevent_reschedule_on_lost = true',
        task="logs { enabled = false }",
    ).job.groups[0]
    assert (group.disconnect.lost_after, group.disconnect.replace) == (HOUR, False)
    assert group.tasks[0].logs.disabled


def test_keys_may_have_any_case_and_what_a_server_reports_is_dropped():
    task = {"name": "t", "DRIVER": "docker", "config": {"image": "busybox"}, "Env": None}
    result = load_job(
        {"id": "j", "Region": "", "Priority": 0, "taskgroups": [{"name": "g", "tasks": [task]}]}
        | {"Status": "dead", "Version": 7, "ParentID": "p", "Dispatched": True, "Payload": "eA=="}
    )
    assert result == checked()


def test_an_unknown_key_gets_a_warning():
    warnings = load_job(DOCUMENT | {"Priorty": ["a"]}).warnings
    assert warnings == ['the unknown key "Priorty" has no effect; did you mean "Priority"?']


def test_a_message_keeps_a_user_s_text_on_one_line():
    with pytest.raises(JobError) as caught:
        load_job(DOCUMENT | {"Type": "a\n\x1b[2J"})
    assert str(caught.value).endswith(r'not "a\n\x1b[2J"')


def places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


LEAVES = (
    st.sampled_from([None, True, 0, -1, 1, 2**63, 10**9, 0.5, float("nan"), "", "\ud800", "\0"])
    | st.sampled_from(["batch", "system", "${", "(", "..", "1h", "regexp", "script", "signal"])
    | st.text(max_size=5)
)
KEYS = st.sampled_from(["Name", "Spec", "TimeZone", "Min", "Hook", "image", "", "\ud800"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=4
)


@pytest.mark.soak
@settings(
    max_examples=trials(500, 10_000),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(st.sampled_from(list(places(DOCUMENT))[1:]), VALUES)
def test_any_document_is_refused_or_gives_a_job_that_loads_again(path, value):
    document = node = copy.deepcopy(DOCUMENT)
    for step in path[:-1]:
        node = node[step]
    node[path[-1]] = value
    try:
        job = load_job(document).job
    except JobError as error:
        assert str(error).encode()  # noqa: PT017
        return
    assert load_job(json.loads(msgspec.json.encode(job))).job == job
    assert diff_jobs(job, job)["Type"] == "None"
    assert diff_jobs(None, job)["Type"] == "Added"
