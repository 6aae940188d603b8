"""`why` shows only what its caller may read."""

import msgspec

from tests.support import run_cli
from trimtab_server.api import health
from trimtab_shared.model.allocation import TaskEvent, TaskState


def test_causes_need_read_job_stderr_needs_read_logs_and_nodes_need_node_read(api, monkeypatch):
    async def last_lines(*_):
        return ("a line of stderr",)

    monkeypatch.setattr(health, "_last_lines", last_lines)
    api.add_node(disk_low="its disk is full", name="full")
    api.add_node()
    api.run("web")
    crashed = TaskState(events=(TaskEvent("Terminated", 1, details={"exit_code": "3"}),))
    (alloc,) = api.get("/v1/job/web/allocations")
    api.report(alloc, "pending", tasks=msgspec.msgpack.encode({"main": crashed}))

    def holder(*capabilities):
        names = ", ".join(f'"{each}"' for each in capabilities)
        return api.holder(f'namespace "default" {{ capabilities = [{names}] }}')

    def seen(client):
        return [(each["Kind"], each["Stderr"]) for each in client.get("/v1/why")["Problems"]]

    assert seen(holder("read-job")) == [("crash", [])]
    assert seen(holder("read-job", "read-logs")) == [("crash", ["a line of stderr"])]
    assert seen(api.holder('node { policy = "read" }')) == [("node", [])]
    assert seen(api.holder('namespace "other" { policy = "read" }')) == []
    (listed,) = holder("list-jobs").get("/v1/jobs/health")
    assert (listed["Status"], listed["Cause"]) == ("down", "")


def test_a_token_that_sees_only_a_part_is_not_told_that_all_is_well(api):
    api.run("unplaced")
    nodes, jobs = 'node { policy = "read" }\n', 'namespace "*" { policy = "read" }\n'
    limited = [api.holder(rules).get("/v1/why")["Limited"] for rules in (nodes, jobs, nodes + jobs)]
    assert limited == [True, True, False]
    env = {"TRIMTAB_ADDR": api.url, "TRIMTAB_TOKEN": api.holder(nodes).token}
    assert run_cli("why", env=env).stdout.startswith("Nothing is wrong in what your token may read")


def test_the_gauges_of_health_name_only_jobs_that_the_scraper_may_list(api):
    api.run("hidden-job")
    scraper = api.holder('agent { policy = "read" }')
    page = scraper.request("GET", "/v1/metrics", format="prometheus").text
    assert 'trimtab_job_health{job="(hidden)",namespace="(hidden)",status="waiting"} 1' in page
    assert "hidden-job" not in page
