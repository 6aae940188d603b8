"""Draining a node, on real agents."""

from tests.support import wait_for
from tests.support.jobs import SERVE, SLOW_TO_KILL, shell_job, span
from tests.support.scale_in import requests_to, start_slow_exit
from tests.support.terminal import job

SLOW_SERVICE = """
network {
  port "http" {}
}
shutdown_delay = "1s"
update { min_healthy_time = "100ms" }
migrate { min_healthy_time = "100ms" }
service {
  name     = "web"
  provider = "nomad"
  port     = "http"
  check {
    type     = "tcp"
    interval = "1s"
    timeout  = "10s"
  }
}
"""


def test_a_slow_single_allocation_answers_every_request_and_system_jobs_stop_last(cluster):
    cluster.add_server()
    old = cluster.add_agent()
    cluster.submit(job("logs", type="system"))
    cluster.submit(shell_job("web", f"sleep 3; {SERVE}", group=SLOW_SERVICE))
    wait_for(lambda: cluster.api.get("/v1/service/web"))
    cluster.add_agent()
    with requests_to(cluster, "web"):
        cluster.cli("node", "drain", "-enable", "-yes", old.name)
        assert not cluster.task_pids(old)
    web, logs = (cluster.allocations(name, "complete")[0] for name in ("web", "logs"))
    assert span(logs)[1] >= web["TaskStates"]["main"]["Events"][-1]["Time"]


def test_a_group_that_knows_its_index_never_runs_it_twice(cluster):
    cluster.add_server()
    old = cluster.add_agent()
    diary = cluster.directory / "diary"
    script = (
        f"trap 'sleep 2; echo exit >> {diary}; exit' INT; "
        f"echo start $NOMAD_ALLOC_INDEX >> {diary}; while :; do sleep 0.1; done"
    )
    cluster.submit(job("leader", script, task=SLOW_TO_KILL))
    wait_for(diary.exists)
    cluster.add_agent()
    cluster.cli("node", "drain", "-enable", "-yes", old.name)
    wait_for(lambda: diary.read_text().count("\n") == 3)
    assert diary.read_text() == "start 0\nexit\nstart 0\n"


def test_a_forced_drain_blocks_until_the_last_exit_and_outlives_the_agent(cluster):
    cluster.add_server()
    agent = cluster.add_agent()
    storage = start_slow_exit(cluster, "storage", agent, seconds=0)
    service = start_slow_exit(cluster, "service", agent, seconds=3, type="service")
    cluster.cli("node", "drain", "-enable", "-force", "-detach", "-yes", agent.name)
    cluster.restart(agent)
    said = cluster.cli("node", "drain", "-monitor", agent.name, code=2).stdout
    assert "1 allocation stopped with no replacement: service.main[0]" in said
    assert float(service.read_text()) < float(storage.read_text())
    assert not cluster.task_pids()
    cluster.cli("node", "drain", "-disable", "-keep-ineligible", agent.name)
    assert cluster.node(agent)["SchedulingEligibility"] == "ineligible"
