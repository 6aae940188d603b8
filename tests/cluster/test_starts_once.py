"""An agent that is killed while it starts batch work runs none of it twice."""

import pytest

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.soak import trials
from tests.support.tasks import NO_RESCHEDULE

COUNT = 60
SCRIPT = "echo $NOMAD_ALLOC_INDEX >> $NOMAD_ALLOC_DIR/data/runs"


def runs(agent):
    files = agent.data_dir.glob("alloc/*/alloc/data/runs")
    return sorted(int(index) for path in files for index in path.read_text().split())


def kill_while_starting(cluster, kill_at, **options):
    cluster.add_server()
    agent = cluster.add_agent("client { gc_max_allocs = 100 }")
    once = NO_RESTART + NO_RESCHEDULE
    cluster.submit(shell_job("many", SCRIPT, type="batch", count=COUNT, group=once, **options))
    for started in kill_at:
        wait_for(lambda started=started: len(runs(agent)) >= started)
        cluster.restart(agent)
    wait_for(lambda: len(cluster.allocations("many", "complete")) == COUNT)
    assert runs(agent) == list(range(COUNT))


@pytest.mark.soak
@pytest.mark.parametrize("kill_at", trials([1, 12, 27], [1, *range(3, 36, 3)]))
def test_processes(cluster, kill_at):
    kill_while_starting(cluster, [kill_at])


@pytest.mark.soak
def test_containers(cluster, busybox):
    kill_while_starting(cluster, [1, 15, 30], image=busybox)
