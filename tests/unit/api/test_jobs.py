from urllib.parse import quote

import pytest

from tests.support.jobs import HTTP_PORT, shell_job


def test_a_job_that_is_read_and_sent_back_is_unchanged(api):
    api.run("web", group=HTTP_PORT)  # with no node, so that it has `Unplaced`
    job = api.get("/v1/job/web")
    assert job["Unplaced"]["main"]["Count"] == 1
    assert job["Status"] == "pending"
    assert job["StatusDescription"].startswith("main: ")
    assert api.put("/v1/jobs", {"Job": job})["Warnings"] == ""
    assert api.get("/v1/job/web")["Version"] == 0


def test_a_client_cannot_forge_a_child(api):
    api.run("parent", type="batch", job="parameterized {}")
    forged = {"ParentID": "parent", "Dispatched": True, "Payload": "eA=="}
    api.put("/v1/jobs", {"Job": api.job("fake", type="batch", job="parameterized {}") | forged})
    job = api.get("/v1/job/fake")
    assert (job["ParentID"], job["Dispatched"], job["Payload"]) == ("", False, None)


@pytest.mark.parametrize("api", [["europe"]], indirect=True)
def test_a_job_takes_the_servers_region_and_the_querys_namespace(api):
    api.put("/v1/namespace", {"Name": "team"})
    for name, line in (("unset", ""), ("global", 'region = "global"')):
        api.put("/v1/jobs", {"Job": api.job(name, job=line)}, namespace="team", region="global")
        assert api.get(f"/v1/job/{name}", namespace="team")["Region"] == "europe"
    status, text = api.refusal("PUT", "/v1/jobs", {"Job": api.job("x", job='region = "asia"')})
    assert (status, text) == (400, 'job "x" is for region "asia", not "europe"')


def test_an_id_may_hold_slashes(api):
    api.run("team/summary")
    api.run("team/web")
    assert api.get("/v1/job/team/web/summary")["JobID"] == "team/web"
    assert api.get(f"/v1/job/{quote('team/summary', safe='')}")["ID"] == "team/summary"


def test_parse_takes_variables_applies_defaults_and_never_reads_the_disk(api, tmp_path):
    hcl = 'variable "n" {}\n' + shell_job("web", count="var.n", task="vault {}")
    job = api.post("/v1/jobs/parse", {"JobHCL": hcl, "Variables": "n = 3", "Canonicalize": True})
    assert (job["Priority"], job["TaskGroups"][0]["Count"]) == (50, 3)
    (tmp_path / "secret").write_text("hunter2")
    reading = shell_job("web", job=f'meta {{ x = file("{tmp_path}/secret") }}')
    status, text = api.refusal("POST", "/v1/jobs/parse", {"JobHCL": reading})
    assert status == 400
    assert text.startswith("input.hcl:4:")
    assert "hunter2" not in text


def test_validate_reports_problems_with_200(api):
    assert api.put("/v1/validate/job", {"Job": api.job("web")})["ValidationErrors"] is None
    answer = api.put("/v1/validate/job", {"Job": api.job("web", task="schedule {}")})
    assert "schedule" in answer["ValidationErrors"][0].lower()
    assert answer["Error"] == answer["ValidationErrors"][0]


def test_a_plan_says_what_would_change_and_changes_nothing(api):
    api.add_node()
    index = api.run("web", count=2)["JobModifyIndex"]

    def plan(*script, **parts):
        answer = api.put(
            "/v1/job/web/plan", {"Job": api.job("web", *script, **parts), "Diff": True}
        )
        assert answer["JobModifyIndex"] == index
        return answer, answer["Diff"]["TaskGroups"][0]

    answer, group = plan(count=2)
    assert (answer["Diff"]["Type"], group["Updates"]) == ("None", {"ignore": 2})
    answer, group = plan(count=3)
    assert answer["Annotations"]["DesiredTGUpdates"]["main"]["Place"] == 1
    assert group["Fields"][0]["Annotations"] == ["forces create"]
    _, group = plan("other", count=2)
    assert group["Tasks"][0]["Annotations"] == ["forces create/destroy update"]
    _, group = plan(count=2, task='kill_timeout = "9s"')
    assert group["Tasks"][0]["Annotations"] == ["forces in-place update"]
    answer, _ = plan(count=3, memory=9999)
    assert answer["FailedTGAllocs"]["main"]["DimensionExhausted"] == {"memory": 1}
    assert answer["Why"]["Groups"][0]["Nodes"][0]["Reason"] == "memory"
    assert api.get("/v1/job/web")["Version"] == 0
    assert len(api.get("/v1/allocations")) == 2


def test_a_plan_names_its_victims_and_an_allocation_those_it_evicted(api):
    api.add_node(memory=1000)
    api.run("low", memory=600, job="priority = 10")
    job = api.job("high", memory=600, job="priority = 90")
    (victim,) = api.put("/v1/job/high/plan", {"Job": job})["Annotations"]["PreemptedAllocs"]
    assert victim["Name"] == "low.main[0]"
    api.put("/v1/jobs", {"Job": job})
    evicted = api.get(f"/v1/allocation/{victim['ID']}")
    assert evicted["DesiredStatus"] == "evict"
    winner = api.get(f"/v1/allocation/{evicted['PreemptedByAllocation']}")
    assert (winner["JobID"], winner["PreemptedAllocations"]) == ("high", [victim["ID"]])


def test_a_stale_index_is_refused_in_the_words_that_clients_match(api):
    index = api.run("web")["JobModifyIndex"]
    body = {"Job": api.job("web", "other"), "EnforceIndex": True}
    status, text = api.refusal("PUT", "/v1/jobs", body)
    assert status == 409
    assert text.startswith("Enforcing job modify index 0")
    api.put("/v1/jobs", body | {"JobModifyIndex": index})


def test_versions_sources_stability_and_revert(api):
    source = {"Source": "the first", "Format": "hcl2", "VariableFlags": {"a": "b"}}
    api.put("/v1/jobs", {"Job": api.job("web"), "Submission": source})
    large = api.put("/v1/jobs", {"Job": api.job("web", "2"), "Submission": {"Source": "x" * 2**21}})
    assert "is not kept" in large["Warnings"]
    api.put("/v1/job/web/stable", {"JobVersion": 0, "Stable": True})
    api.put("/v1/job/web/revert", {"JobID": "web", "JobVersion": 0})
    history = api.get("/v1/job/web/versions", diffs=True)
    assert [(v["Version"], v["Stable"]) for v in history["Versions"]] == [(2, 0), (1, 0), (0, 1)]
    assert [diff["Type"] for diff in history["Diffs"]] == ["Edited", "Edited"]
    against_first = api.get("/v1/job/web/versions", diff_version=0)["Diffs"]
    assert [diff["Type"] for diff in against_first] == ["None", "Edited", "None"]
    assert api.get("/v1/job/web/submission", version=2).items() >= source.items()
    assert api.refusal("GET", "/v1/job/web/submission", version=1)[0] == 404
    assert api.refusal("PUT", "/v1/job/web/revert", {"JobID": "x", "JobVersion": 1})[0] == 400


def test_scaling_keeps_to_its_bounds_and_serves_its_policy(api):
    api.add_node()
    api.run("web", count=1, group='scaling {\n max = 3\n policy { cooldown = "1m" }\n }')
    (policy,) = api.get("/v1/scaling/policies")
    request = {"Count": 3, "Target": {"Group": "main"}, "Message": "busy"}
    api.put("/v1/job/web/scale", request)
    assert api.refusal("PUT", "/v1/job/web/scale", request | {"Count": 4})[0] == 400
    status = api.get("/v1/job/web/scale")["TaskGroups"]["main"]
    assert (status["Desired"], status["Placed"], status["Running"]) == (3, 3, 0)
    assert [(e["PreviousCount"], e["Count"], e["Message"]) for e in status["Events"]] == [
        (1, 3, "busy")
    ]
    assert api.get(f"/v1/scaling/policy/{policy['ID']}")["Policy"] == {"cooldown": "1m"}


def test_unplaced_work_leaves_a_complete_evaluation_and_a_blocked_one(api):
    api.add_node("small", memory=100)
    receipt = api.run("web", memory=3000, count=2)
    first = api.get(f"/v1/evaluation/{receipt['EvalID']}", related=True)
    assert (first["Status"], first["QueuedAllocations"]) == ("complete", {"main": 2})
    assert [(e["ID"], e["Status"]) for e in first["RelatedEvals"]] == [
        (first["BlockedEval"], "blocked")
    ]
    assert api.get("/v1/job/web/summary")["Summary"]["main"]["Queued"] == 2
    (group,) = api.get("/v1/job/web/why", node="small")["Groups"]
    assert "3000" in group["Nodes"][0]["Detail"]
    assert api.refusal("GET", "/v1/job/web/why", node="none")[0] == 404


def test_a_failed_allocation_says_when_it_is_replaced(api):
    api.add_node()
    api.run("web", group="update { max_parallel = 0 }")
    api.report(api.get("/v1/allocations")[0], "failed")
    (failed,) = api.get("/v1/allocations")
    followup = api.get(f"/v1/evaluation/{failed['FollowupEvalID']}")
    assert followup["Status"] == "pending"
    assert followup["WaitUntil"].endswith("Z")
    api.put("/v1/job/web/evaluate", {"EvalOptions": {"ForceReschedule": True}})
    old, new = api.get("/v1/allocations")
    assert (old["FollowupEvalID"], old["NextAllocation"]) == ("", new["ID"])


def test_health_can_be_given_by_hand(api):
    api.add_node()
    api.run("web", group='update { health_check = "manual" }')
    deployment = api.get("/v1/job/web/deployment")["ID"]
    (alloc,) = api.get(f"/v1/deployment/allocations/{deployment}")
    api.report(alloc, "running", ready=True)
    verdict = {"HealthyAllocationIDs": [alloc["ID"]]}
    api.put(f"/v1/deployment/allocation-health/{deployment}", verdict)
    assert api.get(f"/v1/deployment/{deployment}")["Status"] == "successful"
    assert api.refusal("PUT", f"/v1/deployment/fail/{deployment}")[0] == 409


def test_what_a_purged_job_left_is_shown_only_when_all_is_asked_for(api):
    api.add_node()
    api.run("web")
    api.delete("/v1/job/web", purge=True)
    assert api.get("/v1/jobs") == []
    assert api.delete("/v1/job/web")["EvalID"] == ""
    api.run("web")
    assert len(api.get("/v1/job/web/allocations")) == 1
    assert len(api.get("/v1/job/web/allocations", all=True)) == 2


def test_a_job_that_is_run_again_after_a_purge_starts_with_a_clean_summary(api):
    api.add_node()
    api.run("web")
    api.report(api.get("/v1/job/web/allocations")[0], "failed")
    api.delete("/v1/job/web", purge=True)
    api.run("web")
    summary = api.get("/v1/job/web/summary")["Summary"]["main"]
    assert {status: number for status, number in summary.items() if number} == {"Starting": 1}
