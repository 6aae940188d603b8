"""The changes that run finished batch work again, in Nomad and here. The manual lists them."""

import json

import pytest

from tests.support.nomad_peer import run_isolated
from tests.support.rerun_tour import reruns


@pytest.mark.soak
def test_only_nomad_reruns_finished_work_for_a_change_that_leaves_its_tasks_alone(
    cluster, tmp_path
):
    theirs = json.loads(run_isolated("tests.support.rerun_tour", tmp_path))
    cluster.add_server(client=True)
    ours = reruns(cluster.api)
    assert ours == ["env", "meta", "resources", "stop", "purge"]
    assert theirs == ["count", "priority", "constraint", "kill_timeout", *ours]
