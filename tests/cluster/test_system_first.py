"""System jobs are placed on a new node, and are up, before any service starts there."""

import pytest

from tests.support import trials, wait_for
from tests.support.jobs import HTTP_PORT, SERVE, shell_job

ON_NODE = 'env { NODE = "${node.unique.name}" }'
CHECKED = """
service {
  name     = "slow"
  provider = "nomad"
  port     = "http"
  check {
    type     = "tcp"
    interval = "1s"
    timeout  = "1s"
  }
}
"""


@pytest.mark.soak
def test_on_every_node_that_joins(cluster, tmp_path):
    cluster.add_server()
    # Three allocations of the service would fill a node, and it has waited longest.
    look = f"cd {tmp_path}; echo $NODE.* > draft-$NODE; mv draft-$NODE seen-$NODE; exec sleep 3600"
    cluster.submit(shell_job("service", look, count=50, memory=300, task=ON_NODE))
    mark = f"touch {tmp_path}/$NODE.$NOMAD_JOB_NAME"
    system = {"type": "system", "memory": 200, "task": ON_NODE}
    cluster.submit(shell_job("logs", f"{mark}; exec sleep 3600", **system))
    cluster.submit(shell_job("metrics", f"{mark}; exec sleep 3600", **system))
    cluster.submit(
        shell_job("slow", f"sleep 3; {mark}; {SERVE}", group=HTTP_PORT + CHECKED, **system)
    )

    agents = [cluster.add_agent(memory=1000) for _ in range(trials(3, 10))]

    for agent in agents:
        seen = wait_for((tmp_path / f"seen-{agent.name}").read_text, f"a service on {agent.name}")
        assert seen.split() == [f"{agent.name}.{job}" for job in ("logs", "metrics", "slow")]
    for job in ("logs", "metrics", "slow", "service"):
        nodes = [alloc["NodeID"] for alloc in cluster.wait_running(job, len(agents))]
        assert sorted(nodes) == sorted(agent.node_id for agent in agents)
        assert len(cluster.allocations(job)) == len(agents)  # Nothing had to be evicted.
