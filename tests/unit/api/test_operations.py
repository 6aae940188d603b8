SETTINGS = "/v1/operator/scheduler/configuration"


def test_a_request_changes_only_the_settings_that_it_carries(api):
    before = api.get(SETTINGS)["SchedulerConfig"]
    assert api.put(SETTINGS, {"preemptionconfig": {"batchSchedulerEnabled": False}})["Updated"]
    after = api.get(SETTINGS)["SchedulerConfig"]
    assert after["PreemptionConfig"] == before["PreemptionConfig"] | {
        "BatchSchedulerEnabled": False
    }
    assert after["SchedulerAlgorithm"] == "spread"
    changed = [key for key, source in after["Sources"].items() if source != "default"]
    assert changed == ["preemption_config.batch_scheduler_enabled"]
    assert not api.put(SETTINGS, before, cas=before["ModifyIndex"])["Updated"]
    assert api.put(SETTINGS, before, cas=after["ModifyIndex"])["Updated"]


def test_a_wrong_setting_is_refused_by_name(api):
    for body, named in (({"Algorithm": "spread"}, "Algorithm"), ({"SchedulerAlgorithm": "x"}, "x")):
        status, text = api.refusal("PUT", SETTINGS, body)
        assert status == 400
        assert named in text


def test_pools_are_those_that_nodes_name(api):
    node = api.add_node(node_pool="gpu")
    api.add_node()
    assert [pool["Name"] for pool in api.get("/v1/node/pools")] == ["all", "default", "gpu"]
    assert [each["ID"] for each in api.get("/v1/node/pool/gpu/nodes")] == [node]
    api.put(f"/v1/node/{node}/purge")
    assert api.refusal("GET", "/v1/node/pool/gpu") == (404, "node pool not found")


def test_a_drain_with_nowhere_to_go_says_what_it_waits_for(api):
    path = f"/v1/node/{api.add_node()}"
    api.run("web")
    api.report(api.get("/v1/allocations")[0], "running", ready=True)
    api.put(f"{path}/drain", {"DrainSpec": {"Deadline": 3600 * 10**9}, "Meta": {"by": "me"}})
    node = api.get(path)
    assert node["DrainStrategy"]["ForceDeadline"] > node["DrainStrategy"]["StartedAt"]
    assert node["LastDrain"]["Meta"] == {"by": "me"}
    assert "web" in " ".join(node["DrainBlockers"])
    assert api.refusal("PUT", f"{path}/eligibility", {"Eligibility": "eligible"})[0] == 409


def test_the_plan_of_a_drain_names_a_lone_worker_that_must_stop_first(api):
    path = f"/v1/node/{api.add_node()}"
    api.run("worker")
    api.report_healthy(api.get("/v1/allocations")[0])
    (entry,) = api.get(f"{path}/drain/plan")["Allocations"]
    assert (entry["Restarts"], entry["Outages"]) == ([], [entry["Name"].removesuffix("[0]")])
    assert api.get(path)["DrainStrategy"] is None
    assert api.refusal("GET", "/v1/node/none/drain/plan")[0] == 404


def test_a_dry_run_of_rebalance_moves_nothing(api):
    api.add_node("old")
    api.run("web", count=2)
    for alloc in api.get("/v1/allocations"):
        api.report_healthy(alloc)
    api.add_node("new")
    for body, query in (({"DryRun": True, "JobID": "web"}, {}), (None, {"dry_run": True})):
        (move,) = api.post("/v1/operator/rebalance", body, **query)["Moves"]
        assert (move["Source"], move["Destination"]) == ("old", "new")
    assert not api.get("/v1/operator/rebalance")["Running"]
    assert len(api.get("/v1/allocations")) == 2
    assert api.refusal("POST", "/v1/operator/rebalance", job="none") == (404, "job not found")
