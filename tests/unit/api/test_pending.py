"""A command is durable before its job is scheduled. Every view must hold in between."""

import re

from tests.support import wait_for
from trimtab_server.api import autoscaling
from trimtab_server.api.app import ROUTES

_NEVER_ENDS = "/v1/event/stream"


def read_everything(api):
    state = api.plane.state
    tables = {
        "job": state.jobs,
        "node": state.nodes,
        "allocation": state.allocs,
        "evaluation": state.evals,
        "deployment": state.deployments,
    }
    for route in ROUTES:
        if "GET" in route.methods and route.path != _NEVER_ENDS and "/client/" not in route.path:
            kind = route.path.removeprefix("/v1/").removeprefix("ui/").partition("/")[0]
            records = list(tables[kind].values()) if kind in tables else []
            for name in [record.id for record in records] or ["none"]:
                path = re.sub(r"\{[^}]*\}", name, route.path)
                response = api.request("GET", path, namespace="default")
                assert response.status != 500, (path, response.text)
    assert api.put("/v1/search/fuzzy", {"Text": "web"})["Matches"]


def test_views_hold_while_changes_wait_for_the_scheduler(api, monkeypatch):
    monkeypatch.setattr(autoscaling, "CAPACITY_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(autoscaling, "SCRAPE_TIMEOUT_SECONDS", 0)
    first = api.add_node("first")
    api.run("web", count=2)
    wait_for(lambda: len(api.get("/v1/allocations")) == 2)
    for alloc in api.get("/v1/allocations"):
        api.report_healthy(alloc)
    second = api.add_node("second")
    api.put(f"/v1/node/{first}/drain", {"DrainSpec": {"Deadline": 3600 * 10**9}})
    wait_for(lambda: api.get("/v1/ui/overview")["Moves"])
    api.put("/v1/operator/scheduler/configuration", {"PauseEvalBroker": True})

    renamed = api.job("web")
    renamed["TaskGroups"][0]["Name"] = "other"
    for change in (
        lambda: api.run("new"),
        lambda: api.put(f"/v1/node/{second}/purge"),  # with the move's new allocation
        lambda: api.put("/v1/jobs", {"Job": renamed}),
        lambda: api.put(f"/v1/node/{first}/purge"),
        lambda: api.delete("/v1/job/new", purge=True),
    ):
        change()
        read_everything(api)
    assert api.get("/v1/ui/overview")["Moves"] == []
    assert any(each["Status"] == "pending" for each in api.get("/v1/job/web/evaluations"))


def test_each_version_that_waits_has_its_own_evaluation(api):
    api.put("/v1/operator/scheduler/configuration", {"PauseEvalBroker": True})
    first = api.run("web")["EvalID"]
    assert api.put("/v1/job/web/evaluate", {})["EvalID"] == first
    purge = api.delete("/v1/job/web", purge=True)["EvalID"]
    again = api.run("web", count=2)["EvalID"]
    assert len({first, purge, again}) == 3
    api.put("/v1/operator/scheduler/configuration", {"PauseEvalBroker": False})
    assert again in [each["ID"] for each in api.get("/v1/job/web/evaluations")]
    assert {each["Status"] for each in api.get("/v1/evaluations")} <= {"complete", "blocked"}
