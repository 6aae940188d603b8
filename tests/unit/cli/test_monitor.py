"""Commands that monitor a change, when its evaluation stays pending for a while."""


def evaluation(status, **fields):
    return {"ID": "e1", "Status": status, "JobID": "web", "CreateIndex": 1, **fields}


def deployment(id, status):
    counts = dict.fromkeys(("DesiredTotal", "PlacedAllocs", "HealthyAllocs"), 1)
    group = {"AutoRevert": True, "DesiredCanaries": 0, "UnhealthyAllocs": 0, **counts}
    return {
        "ID": id,
        "JobID": "web",
        "Namespace": "default",
        "JobVersion": 1,
        "Status": status,
        "StatusDescription": "",
        "TaskGroups": {"main": group},
    }


def test_a_command_follows_pending_evaluations_to_its_deployment_and_the_revert(
    server, trimtab, tmp_path
):
    (tmp_path / "web.hcl").write_text(
        'job "web" {\n task "t" {\n driver = "raw_exec"\n config { command = "true" }\n }\n }'
    )
    server.on("PUT /v1/jobs", {"EvalID": "e1"})
    server.on(
        "GET /v1/evaluation/e1", evaluation("pending"), evaluation("complete", DeploymentID="d1")
    )
    server.on("GET /v1/evaluation/e1/allocations", [])
    server.on("GET /v1/deployment/d1", deployment("d1", "failed"))
    server.on("GET /v1/deployment/allocations/d1", [])
    server.on("GET /v1/job/web/evaluations", [evaluation("pending", ID="e2")])
    server.on("GET /v1/evaluation/e2", evaluation("pending"), evaluation("complete"))
    server.on("GET /v1/job/web/deployment", deployment("d2", "running"))
    server.on("GET /v1/deployment/d2", deployment("d2", "successful"))
    printed = trimtab("job", "run", str(tmp_path / "web.hcl"), code=1).out
    assert "Evaluation e1 complete" in printed
    assert "Deployment d2 of version 1 is successful" in printed
    assert [request.route for request in server.requests[-4:-1]] == [
        *["GET /v1/evaluation/e2"] * 2,
        "GET /v1/job/web/deployment",
    ]
