import pytest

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
