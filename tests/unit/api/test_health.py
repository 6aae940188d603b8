"""The judgement of health, on reports that the tests make up."""

import time

import msgspec
import pytest

from tests.support import wait_for
from tests.support.jobs import HTTP_PORT
from trimtab_shared.model.allocation import FailingCheck, TaskEvent, TaskState

NO_RESCHEDULE = "reschedule {\n attempts = 0\n unlimited = false\n }\n"


def tasks(**fields):
    return msgspec.msgpack.encode({"main": TaskState(**fields)})


def exit_with(code):
    return TaskEvent("Terminated", time.time_ns(), details={"exit_code": str(code)})


def judged(api, job="web"):
    health = api.get(f"/v1/job/{job}/health")
    return health["Status"], health["Healthy"], health["Wanted"]


def test_a_service_goes_from_waiting_to_healthy_degraded_and_down(api):
    api.run("web", count=2)
    assert judged(api) == ("waiting", 0, 2)
    api.add_node()
    allocs = wait_for(lambda: api.get("/v1/job/web/allocations"))
    assert judged(api) == ("deploying", 0, 2)
    for alloc in allocs:
        api.report_healthy(alloc)
    assert judged(api) == ("healthy", 2, 2)
    all_well = {"Problems": [], "Total": 0, "Jobs": {"healthy": 1}, "Limited": False}
    assert api.get("/v1/why") == all_well
    failing = tasks(state="running", failing_checks=(FailingCheck("up", "web", 1, 503, "busy"),))
    for alloc, expected in zip(allocs, [("degraded", 1, 2), ("down", 0, 2)], strict=True):
        api.report(alloc, "running", tasks=failing)
        assert judged(api) == expected
    (problem,) = api.get("/v1/why")["Problems"]
    assert problem["Cause"] == 'check "up" of service "web" fails with status 503: busy'
    assert (problem["Count"], api.get("/v1/job/web")["Status"]) == (2, "running")
    api.delete("/v1/job/web")
    assert judged(api) == ("stopped", 0, 0)


def test_a_task_that_runs_between_two_crashes_is_not_healthy(api):
    api.add_node()
    api.run("web")
    (alloc,) = api.get("/v1/job/web/allocations")
    api.report_healthy(alloc)
    restart = TaskEvent("Restarting", 1, details={"start_delay": "15"}), TaskEvent("Started", 1)
    for crashes, status in ((1, "healthy"), (2, "degraded")):
        events = (exit_with(1), *restart) * crashes
        api.report(alloc, "running", ready=True, tasks=tasks(state="running", events=events))
        assert judged(api)[0] == status


def test_a_parent_remembers_how_its_last_run_ended_after_it_is_collected(api):
    api.add_node()
    api.run("report", type="batch", job="parameterized {}", group=NO_RESCHEDULE)
    for code, outcome, status in ((7, "failed", "degraded"), (0, "complete", "healthy")):
        run = api.put("/v1/job/report/dispatch", {})["DispatchedJobID"]
        (alloc,) = api.get(f"/v1/job/{run}/allocations")
        ended = tasks(state="dead", failed=bool(code), started_at=1, events=(exit_with(code),))
        api.report(alloc, outcome, tasks=ended)
        before = api.get("/v1/job/report/health")
        api.put("/v1/system/gc")
        after = api.get("/v1/job/report/health")
        assert [job["ID"] for job in api.get("/v1/jobs")] == ["report"]
        assert (after["Status"], after["Runs"][0]["Outcome"]) == (status, outcome)
        assert (after["Cause"], after["Runs"]) == (before["Cause"], before["Runs"])
        assert ("exited with code 7" in after["Cause"]) == bool(code)


def test_problems_come_by_priority_up_to_a_limit(api):
    for name, priority in (("low", 10), ("high", 90), ("middle", 50)):
        api.run(name, job=f"priority = {priority}")
    answer = api.get("/v1/why", limit=2)
    assert [each["JobID"] for each in answer["Problems"]] == ["high", "middle"]
    assert answer["Total"] == 3


@pytest.mark.parametrize(
    ("path", "query"), [("/v1/why", {"limit": 0}), ("/v1/jobs/health", {"status": "fine"})]
)
def test_a_bad_parameter_is_named(api, path, query):
    status, text = api.refusal("GET", path, **query)
    assert (status, text.split()[0]) == (400, *query)


def test_a_start_that_makes_no_progress_is_explained_by_its_last_event(api, monkeypatch):
    api.add_node()
    api.run("web")
    (alloc,) = api.get("/v1/job/web/allocations")
    api.report(alloc, "pending", tasks=tasks(events=(TaskEvent("Driver", 1, "Pulling web:2"),)))
    assert judged(api) == ("deploying", 0, 1)
    later = api.plane.world.now() + 61 * 10**9
    monkeypatch.setattr(api.plane.world, "now", lambda: later)
    (problem,) = api.get("/v1/why")["Problems"]
    assert problem["Status"] == "waiting"
    assert problem["Cause"] == 'task "main" has yet to start: Driver: Pulling web:2'


def test_a_failed_deployment_is_named_in_the_problem_that_explains_it(api):
    api.add_node()
    api.run("web")
    (alloc,) = api.get("/v1/job/web/allocations")
    failing = tasks(state="running", failing_checks=(FailingCheck("up", "web", 1, 503, "busy"),))
    api.report(alloc, "running", tasks=failing)
    api.put(f"/v1/deployment/fail/{api.get('/v1/job/web/deployment')['ID']}", {})
    (problem,) = api.get("/v1/why")["Problems"]
    assert (problem["Kind"], problem["AllocID"]) == ("check", alloc["ID"])
    assert "status 503: busy; the deployment of version 0 has failed: " in problem["Cause"]


VOLUME = 'volume "v" {\n type = "host"\n source = "data"\n }'
EACH_RACK = 'constraint { distinct_property = "${meta.rack}" }'


@pytest.mark.parametrize(
    ("node", "parts", "summary"),
    [
        ({}, {"job": 'datacenters = ["a", "b"]'}, "the datacenter is not a or b"),
        ({"node_pool": "gpu"}, {}, "the node pool is not default"),
        ({}, {"group": VOLUME}, "host volume data is missing or read-only"),
        ({}, {"group": EACH_RACK}, "${meta.rack}, which distinct_property needs, is not set"),
        ({}, {"image": "web:1"}, "driver docker is missing or unhealthy"),
        ({"disk_low": "it is full"}, {}, "disk space is low"),
        (
            {},
            {"group": HTTP_PORT.replace("{}", '{ host_network = "lan" }')},
            "host network lan is missing",
        ),
        (
            {"reserved_ports": (80,)},
            {"group": HTTP_PORT.replace("{}", "{ static = 80 }")},
            "port 80 is reserved",
        ),
        (
            {"max_kill_timeout": 10**10},
            {"task": 'kill_timeout = "20s"'},
            "kill_timeout 20s is above the max_kill_timeout",
        ),
    ],
)
def test_a_node_that_is_ruled_out_is_described_by_what_it_lacks(api, node, parts, summary):
    api.add_node(**node)
    api.run("web", **parts)
    assert api.get("/v1/job/web/health")["Cause"] == f"1 cannot be placed: {summary} on 1 node"


def test_a_suspended_node_is_named_as_the_cause(api):
    node, never = api.add_node(), 2**62
    api.command(lambda txn: txn.update(txn.state.nodes.find(node), suspended_until=never))
    api.run("web")
    cause = api.get("/v1/job/web/health")["Cause"]
    assert cause == "1 cannot be placed: placement is suspended after failed starts on 1 node"


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [("false", 'the prestart task "init" has not ended'), ("true", "Driver: Pulling web:2")],
)
def test_a_start_is_explained_while_another_task_runs(api, monkeypatch, sidecar, cause):
    init = f"""task "init" {{
      driver = "raw_exec"
      config {{ command = "/bin/true" }}
      lifecycle {{
        hook    = "prestart"
        sidecar = {sidecar}
      }}
    }}"""
    api.add_node()
    api.run("web", group=init)
    (alloc,) = api.get("/v1/job/web/allocations")
    states = {
        "init": TaskState(state="running", started_at=2, events=(TaskEvent("Started", 2),)),
        "main": TaskState(events=(TaskEvent("Driver", 1, "Pulling web:2"),)),
    }
    api.report(alloc, "running", tasks=msgspec.msgpack.encode(states))
    assert api.get("/v1/why")["Problems"] == []
    later = api.plane.world.now() + 61 * 10**9
    monkeypatch.setattr(api.plane.world, "now", lambda: later)
    (problem,) = api.get("/v1/why")["Problems"]
    assert problem["Status"] == "waiting"
    assert problem["Cause"] == f'task "main" has yet to start: {cause}'
