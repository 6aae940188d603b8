"""kill -9 of a server that is being written to."""

import random
import time

import pytest

from tests.support import trials, wait_for
from tests.support.jobs import shell_job
from tests.support.load import WriteLoad
from tests.support.postgres import add_server_on


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_killed_server_loses_no_acknowledged_job_and_restarts_no_task(cluster, store, request):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else ""
    server = add_server_on(cluster, url)
    cluster.add_agent()
    cluster.submit(shell_job("steady", count=3))
    allocations = [alloc["ID"] for alloc in cluster.wait_running("steady", 3)]
    pids = cluster.task_pids()

    with WriteLoad([server.api] * 3) as load:
        for _ in range(trials(2, 100)):
            so_far = len(load.acknowledged)
            wait_for(lambda so_far=so_far: len(load.acknowledged) > so_far)
            time.sleep(random.uniform(0, 0.1))  # so that the kill falls anywhere in a commit
            cluster.restart(server)

    assert load.lost(server.api) == set()
    assert load.refusals <= {503}
    wait_for(lambda: server.api.get(f"/v1/client/fs/ls/{allocations[0]}"), "the agent to return")
    assert [alloc["ID"] for alloc in cluster.allocations("steady")] == allocations
    assert cluster.task_pids() == pids
    print(f"{len(load.acknowledged)} jobs were acknowledged")
