import pytest

from tests.support.scaling import check, scaling

SCALE = "/v1/job/web/scale"


@pytest.fixture
def node(api):
    """The node on which two healthy allocations of `web` run."""
    node = api.add_node()
    api.run("web", count=2)
    report_all_healthy(api)
    return node


def report_all_healthy(api):
    for alloc in api.get("/v1/job/web/allocations"):
        api.report_healthy(alloc)


def placed_and_running(api):
    status = api.get(SCALE)["TaskGroups"]["main"]
    return len(api.get("/v1/job/web/allocations")), status["Placed"], status["Running"]


def test_canaries_block_scaling_and_are_not_counted(api, node):
    api.run("web", "sleep 2", count=2, group="update { canary = 2 }")
    report_all_healthy(api)
    assert placed_and_running(api) == (4, 2, 2)
    status, text = api.refusal("PUT", SCALE, {"Count": 3, "Target": {"Group": "main"}})
    assert (status, text.strip()) == (400, "job scaling blocked due to active deployment")
    api.put(SCALE, {"Message": "only an event", "Target": {"Group": "main"}})


def test_the_replacement_of_a_move_is_not_counted(api, node):
    api.run("web", count=2, group='meta { trimtab_move = "start_first" }')
    api.add_node("other")
    api.put(f"/v1/node/{node}/drain", {"DrainSpec": {"Deadline": 0}})
    (replacement,) = (a for a in api.get("/v1/job/web/allocations") if a["NodeID"] != node)
    api.report(replacement, "running")
    assert placed_and_running(api) == (3, 2, 2)


def test_a_prometheus_policy_on_a_server_with_no_address_is_left_with_a_warning(api):
    job = api.job("web", group=scaling(check(source="prometheus")))
    why = "outside autoscaler: the server has no server.autoscaler.prometheus.address"
    assert why in api.put("/v1/jobs", {"Job": job})["Warnings"]
    (stub,) = api.get("/v1/scaling/policies")
    shown = api.get(f"/v1/scaling/policy/{stub['ID']}")["Autoscaler"]
    assert not shown["Active"]
    assert why in shown["Status"]


def test_a_submit_says_that_it_keeps_an_autoscaled_count(api):
    job = api.job("web", count=1, group=scaling())
    assert api.put("/v1/jobs", {"Job": job})["Warnings"] == ""
    api.put(SCALE, {"Count": 3, "Target": {"Group": "main"}})
    assert "gets a count of 3" in api.put("/v1/jobs", {"Job": job})["Warnings"]
    assert api.get(SCALE)["TaskGroups"]["main"]["Desired"] == 3
