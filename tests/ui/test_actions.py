"""Each change that the page can make, over HTTPS, with a token that allows little else."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.terminal import job
from tests.ui.browsing import MARKUP, REAL, SIMULATED, card, confirm, dialog, follow, press, rows
from tests.ui.secure import token_with


@pytest.fixture
def visit_as(small, visit):
    """Visits with a token that may read jobs, and has these capabilities too."""

    def visit_as(path, *capabilities, rules=""):
        listed = json.dumps(["read-job", *capabilities])
        policy = f'namespace "default" {{\n capabilities = {listed}\n {rules}\n }}'
        return visit(small, path, token_with(small, "operator", policy))

    return visit_as


def deployed(cluster, name, version=0):
    def is_done():
        deployment = cluster.api.get(f"/v1/job/{name}/deployment")
        return (deployment["JobVersion"], deployment["Status"]) == (version, "successful")

    wait_for(is_done)


def run_file(cluster, hcl, **flags):
    """Registers a job with its source, as `trimtab job run -var` does."""
    parsed = cluster.api.post("/v1/jobs/parse", {"JobHCL": hcl, "VariableFlags": flags})
    source = {"Source": hcl, "Format": "hcl2", "VariableFlags": flags}
    cluster.api.post("/v1/jobs", {"Job": parsed, "Submission": source})


def actions(page):
    return page.get_by_role("main").get_by_role("button", name=re.compile("…$"))


def test_only_the_actions_that_the_token_allows_are_shown(small, visit, visit_as):
    small.submit(job("web", job=SIMULATED, update="canary = 1"))
    deployed(small, "web")
    small.submit(job("web", "true", job=SIMULATED, update="canary = 1"))
    page = visit(small, "/ui/jobs/web")
    expect(actions(page)).to_have_text(["Stop…", "Scale…", "Pause…", "Fail…", "Promote…"])

    page = visit_as("/ui/jobs/web", "promote-deployment")
    expect(actions(page)).to_have_text(["Promote…"])
    tabs = page.get_by_role("navigation", name="Pages").get_by_role("link")
    expect(tabs).to_have_text(["Cluster", "Jobs", "Services", "Use", "History"])
    expect(page.get_by_role("link", name="Edit").or_(card(page, "Logs"))).to_have_count(0)

    press(page, "Promote…")
    token_with(small, "operator", 'namespace "default" { policy = "read" }')
    press(page, "Promote")
    expect(dialog(page)).to_contain_text("Your token does not allow this")
    press(page, "Cancel")
    expect(actions(page)).to_have_count(0)

    node = small.api.get("/v1/nodes")[0]["ID"]
    page = visit(small, f"/ui/clients/{node}", token_with(small, "n", 'node { policy = "read" }'))
    expect(card(page, "Reserved")).to_be_visible()
    expect(actions(page)).to_have_count(0)


def test_a_job_is_stopped_and_started_with_its_source(small, visit_as):
    hcl = job("web", job=SIMULATED, count=3)
    run_file(small, hcl)
    small.wait_running("web", 3)
    page = visit_as("/ui/jobs/web", "deregister-job", "register-job", "plan-job")
    press(page, "Stop…")
    page.keyboard.press("Escape")
    expect(dialog(page)).to_be_hidden()
    assert not small.api.get("/v1/job/web")["Stop"]
    press(page, "Stop…")
    confirm(page, "Stop", "3 to stop")
    expect(page.locator("h1")).to_have_text("webstopped")
    small.wait_running("web", 0)

    press(page, "Start…")
    confirm(page, "Start", "3 to start")
    expect(page.locator("h1")).to_have_text("webhealthy")
    assert small.api.get("/v1/job/web/submission", version=2)["Source"] == hcl


def test_scaling_is_planned_and_shows_among_the_graphs(small, visit_as):
    small.submit(job("web", job=REAL, memory=1500, group="scaling {\n min = 1\n max = 5\n }"))
    deployed(small, "web")
    page = visit_as("/ui/jobs/web", "scale-job")
    press(page, "Scale main…")
    for count, previewed in (("6", "less than or equal to 5"), ("3", "1 of group main cannot be")):
        page.get_by_label("Count").fill(count)
        expect(dialog(page)).to_contain_text(previewed)
    page.get_by_label("Count").fill("2")
    page.get_by_label("Reason").fill(MARKUP)
    confirm(page, "Scale", "from 1 to 2", "1 to start")
    expect(card(page, "Groups")).to_contain_text("2 of 2 healthy")

    follow(page, "Use")
    expect(rows(page, "Scaling events")).to_have_text([f"just nowmain1 → 2{MARKUP}"])
    expect(card(page, "Advice")).to_contain_text("main.main1.5 GiB")
    graph = page.get_by_role("slider", name="Memory of main")
    expect(graph).to_have_attribute("aria-valuetext", re.compile(r"MiB of \S+ GiB reserved"))
    expect(graph.locator("path.event")).to_have_attribute("d", re.compile(r"^M[\d.]+ 0V100$"))
    graph.press("Home")
    expect(graph).to_have_attribute("aria-valuenow", "0")


def test_scaling_in_an_autoscaled_group_is_previewed_as_it_will_happen(small, visit_as):
    policy = """scaling {
      min = 1
      max = 5
      policy {
        check "cpu" {
          query = "avg_cpu-allocated"
          strategy "target-value" { target = 70 }
        }
      }
    }"""
    small.submit(job("web", job=SIMULATED, count=3, group=policy))
    deployed(small, "web")
    page = visit_as("/ui/jobs/web", "scale-job")
    press(page, "Scale main…")
    page.get_by_label("Count").fill("1")
    confirm(page, "Scale", "from 3 to 1", "2 to stop")
    small.wait_running("web", 1)


def test_a_restart_goes_in_turn_and_ends_at_one_that_does_not_come_back(small, visit_as, tmp_path):
    broken, no_retry = tmp_path / "broken", 'restart {\n attempts = 0\n mode = "fail"\n }'
    script = f"[ -e {broken} ] && exit 9; exec sleep 600"
    small.submit(job("web", script, job=REAL, count=2, group=no_retry, healthy_after="1s"))
    deployed(small, "web")
    page = visit_as("/ui/jobs/web", "alloc-lifecycle")

    def tasks():
        return [alloc["TaskStates"]["main"] for alloc in small.allocations("web")[:2]]

    press(page, "Restart…")
    page.get_by_label("Allocations at a time").fill("2")
    expect(dialog(page)).to_contain_text("for a time none of it runs")
    page.get_by_label("Allocations at a time").fill("1")
    confirm(page, "Restart", "2 allocations will restart, in 2 steps")
    first, second = ({e["Type"]: e["Time"] for e in task["Events"]} for task in tasks())
    assert first["Restart Signaled"] < first["Started"] < second["Restart Signaled"] - 10**9
    assert [task["Restarts"] for task in tasks()] == [1, 1]

    broken.touch()
    press(page, "Restart…")
    press(page, "Restart")
    expect(dialog(page).get_by_role("alert")).to_contain_text(
        re.compile(r"\[0\] is failed.*code 9")
    )
    assert tasks()[1]["Restarts"] == 1


def test_an_allocation_is_restarted_and_rescheduled_and_its_files_are_read(small, visit_as):
    script = f"echo '{MARKUP}' > \"$NOMAD_TASK_DIR/a #1.html\"; exec sleep 600"
    small.submit(job("web", script, job=REAL))
    deployed(small, "web")
    (alloc,) = small.wait_running("web")
    page = visit_as(f"/ui/allocations/{alloc['ID']}", "alloc-lifecycle", "read-fs")
    for name in ("Files", "main/", "secrets/"):
        follow(page, name)
    expect(page.get_by_role("alert")).to_be_visible()
    for name in ("main", "local/", "a #1.html"):
        follow(page, name)
    expect(page.locator(".source")).to_have_text(MARKUP)
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_text() == f"{MARKUP}\n"

    follow(page, "Overview")
    press(page, "Restart…")
    confirm(page, "Restart", "no other healthy allocation")
    expect(card(page, "Events")).to_contain_text("Restart Signaled")
    press(page, "Reschedule…")
    confirm(page, "Reschedule")
    expect(page.locator("main")).to_contain_text("an operator stopped it")
    wait_for(lambda: small.wait_running("web")[0]["ID"] != alloc["ID"])


def test_a_deployment_is_paused_resumed_and_failed(small, visit_as):
    update = "canary = 1\nauto_revert = true"
    small.submit(job("web", job=SIMULATED, update=update))
    deployed(small, "web")
    small.submit(job("web", "true", job=SIMULATED, update=update))
    page = visit_as("/ui/jobs/web", "fail-deployment", "pause-deployment")
    for verb, status in (("Pause", "paused"), ("Resume", "running")):
        press(page, f"{verb}…")
        confirm(page, verb)
        expect(card(page, "Deployment").locator(".badge")).to_have_text(status)
    press(page, "Fail…")
    confirm(page, "Fail", "goes back to version 0")
    deployed(small, "web", 2)
    follow(page, "History")
    expect(page.locator("tbody tr").filter(has_text="deployment fail")).to_contain_text("operator")


def test_versions_show_their_differences_and_one_is_reverted_to(small, visit_as):
    def version(line, memory):
        lines = "\\n".join([*"abcdef", line, "z"])
        template = f'template {{\n destination = "local/a"\n data = "{lines}"\n }}'
        return job("web", job=SIMULATED, memory=memory, task=template)

    for each in (version("old", 32), version(MARKUP, 32), version(MARKUP, 64)):
        run_file(small, each)
    page = visit_as("/ui/jobs/web@default/versions", "revert-job", "plan-job")
    expect(card(page, "Version 2")).to_contain_text('MemoryMB: "32" → "64"')
    expect(card(page, "Version 1").locator(".diff")).to_contain_text(f"…ef−old+{MARKUP}z")  # noqa: RUF001
    expect(card(page, "Version 2")).not_to_contain_text(MARKUP)
    page.get_by_label("Compare each with").select_option("0")
    expect(card(page, "Version 2")).to_contain_text(MARKUP)

    press(card(page, "Version 0"), "Revert…")
    confirm(page, "Revert", 'MemoryMB: "64" → "32"')
    expect(card(page, "Version 3")).to_contain_text("The same job as version 0")
    card(page, "Version 1").get_by_role("link", name="Source").click()
    expect(page.locator(".source")).to_have_text(version(MARKUP, 32))


def test_an_edit_is_planned_and_never_overwrites_a_change_unseen(small, visit_as):
    hcl = 'variable "n" { type = number }\n' + job("web", job=SIMULATED, count="var.n")
    run_file(small, hcl, n="2")
    deployed(small, "web")
    page = visit_as("/ui/jobs/web", "submit-job")
    follow(page, "Edit")
    text = page.get_by_label("Text of the job file")
    expect(text).to_have_value(hcl)
    text.fill(hcl.replace("cpu ", "cup "))
    press(page, "Plan…")
    expect(dialog(page).get_by_role("alert")).to_contain_text("cup")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    press(dialog(page), "Cancel")

    edited = hcl.replace("memory = 32", "memory = 64")
    text.fill(edited)
    page.go_back()
    follow(page, "Edit")
    expect(text).to_have_value(edited)
    press(page, "Plan…")
    expect(dialog(page)).to_contain_text(re.compile('updates the job web.*"32" → "64"'))
    small.api.post("/v1/job/web/scale", {"Target": {"Group": "main"}, "Count": 5})
    press(page, "Run")
    expect(dialog(page).get_by_role("alert")).to_contain_text("modify index")
    assert small.api.get("/v1/job/web")["Version"] == 1

    confirm(page, "Run", "has changed since you began", 'Count: "5" → "2"')
    expect(card(page, "Groups")).to_contain_text("64 MiB")
    source = small.api.get("/v1/job/web/submission", version=2)
    assert (source["Source"], source["VariableFlags"]) == (edited, {"n": "2"})


def test_a_new_job_is_run_and_an_edit_stays_in_its_namespace(small, visit):
    small.api.put("/v1/namespace/prod", {})
    page = visit(small, "/ui/jobs")
    follow(page, "Run a job")
    hcl = job("web", job=f'{SIMULATED}\nnamespace = "prod"')
    page.get_by_label("Text of the job file").fill(hcl)
    press(page, "Plan…")
    confirm(page, "Run", "creates the job prod/web", "1 to start")
    follow(page, "Edit")
    page.get_by_label("Text of the job file").fill(job("web", job=SIMULATED, count=2))
    press(page, "Plan…")
    confirm(page, "Run", "updates the job prod/web")
    expect(card(page, "Groups")).to_contain_text("2 of 2 healthy")
    assert small.api.get("/v1/jobs") == []
    small.api.delete("/v1/job/web", namespace="prod", purge="true")


def test_a_job_without_a_file_is_edited_as_json(small, visit_as):
    small.submit(job("web", job=SIMULATED))
    page = visit_as("/ui/jobs/web@default/edit", "submit-job")
    text = page.get_by_label("Text of the job file")
    text.fill(text.input_value().replace('"Priority": 50', '"Priority": 60'))
    press(page, "Plan…")
    expect(dialog(page).locator(".diff")).to_have_text('~Priority: "50" → "60"')
    confirm(page, "Run")
    assert small.api.get("/v1/job/web")["Priority"] == 60


def test_jobs_are_dispatched_and_launched(small, visit_as):
    takes = 'parameterized {\n meta_required = ["size"]\n meta_optional = ["format"]\n }'
    parts = {"type": "batch", "task": 'dispatch_payload { file = "in" }'}
    small.submit(
        shell_job("resize", job=f'{SIMULATED}\n{takes}\nmeta {{ format = "png" }}', **parts)
    )
    page = visit_as("/ui/jobs/resize", "dispatch-job", "plan-job")
    expect(card(page, "Latest runs")).to_contain_text("nothing yet")
    press(page, "Dispatch…")
    page.get_by_label("size", exact=True).fill(MARKUP)
    page.get_by_label("Payload").fill("é ✓")
    confirm(page, "Dispatch", "1 to start")
    expect(rows(page, "Allocations")).to_contain_text(["resize/dispatch-"])
    _, run = small.api.get("/v1/jobs")
    run = small.api.get(f"/v1/job/{run['ID']}")
    assert run["Meta"] == {"size": MARKUP, "format": "png"}
    assert base64.b64decode(run["Payload"]).decode() == "é ✓"

    never = 'periodic { crons = ["0 0 29 2 *"] }'
    small.submit(shell_job("nightly", type="batch", job=f"{SIMULATED}\n{never}"))
    page = visit_as("/ui/jobs/nightly", "force-periodic-job")
    press(page, "Run now…")
    confirm(page, "Run now", "does not allow a plan")
    expect(rows(page, "Latest runs")).to_contain_text([re.compile("nightly/periodic-.*running")])


def test_variables_are_written_by_path_and_never_over_a_change_unseen(small, visit_as):
    small.api.put("/v1/var/theirs", {"Items": {"a": "b"}})
    rules = """variables {
      path "mine/*" { capabilities = ["read", "write", "destroy"] }
      path "theirs" { capabilities = ["read"] }
    }"""
    page = visit_as("/ui/variables", rules=rules)
    follow(page, "theirs")
    expect(card(page, "Items")).to_be_visible()
    expect(actions(page)).to_have_count(0)
    page.go_back()
    press(page, "New variable…")
    page.get_by_label("Path", exact=True).fill("other")
    expect(dialog(page)).to_contain_text("may not write to this path")
    page.get_by_label("Path", exact=True).fill("mine/db")
    page.get_by_label("Key", exact=True).fill("password")
    page.get_by_label("Value of password").fill(f"{MARKUP}\n2")
    confirm(page, "Create", "+password")
    expect(card(page, "Items")).to_contain_text("password")
    assert "onerror" not in page.get_by_role("main").inner_html()
    press(page, "Show password")
    expect(page.locator(".secret")).to_have_text(f"{MARKUP}\n2")

    press(page, "Edit…")
    small.api.put("/v1/var/mine/db", {"Items": {"password": "rotated\r\n"}})
    press(page, "Save")
    expect(dialog(page).get_by_role("alert")).to_contain_text("has changed since")
    press(page, "Cancel")
    expect(page.locator(".secret")).to_have_text("rotated")
    press(page, "Edit…")
    press(page, "Add a key")
    page.keyboard.type("user")
    page.keyboard.press("Tab")
    page.keyboard.type("shop")
    confirm(page, "Save", "+user")
    assert small.api.get("/v1/var/mine/db")["Items"] == {"password": "rotated\r\n", "user": "shop"}

    expect(rows(page, "Items")).to_have_count(2)
    press(page, "Delete…")
    confirm(page, "Delete", "user")
    expect(page.locator("tbody tr")).to_have_text([re.compile("^theirs")])


def test_a_drain_says_that_it_waits_for_batch_work(small, visit):
    small.submit(job("report", job=REAL, type="batch"))
    (alloc,) = small.wait_running("report")
    page = visit(small, f"/ui/clients/{alloc['NodeID']}")
    press(page, "Drain…")
    expect(dialog(page)).to_contain_text("waits for work that cannot move:report.main[0]: ")


def test_a_drain_warns_of_data_and_a_claim_is_given_up(small, visit, visit_as):
    small.submit(job("db", job=REAL, group="ephemeral_disk { sticky = true }"))
    (alloc,) = small.wait_running("db")
    page = visit(small, f"/ui/clients/{alloc['NodeID']}")
    press(page, "Drain…")
    expect(dialog(page)).to_contain_text("db.main[0]: ephemeral disk")

    small.api.delete("/v1/job/db")
    small.wait_running("db", 0)
    page = visit_as("/ui/claims", "host-volume-read", "host-volume-write")
    press(page, "Delete the claim of db.main[0]…")
    confirm(page, "Delete the claim", f"(ephemeral disk) is on {alloc['NodeName']}")
    expect(page.locator("main")).to_contain_text("No job keeps data")
    assert small.api.get("/v1/volumes/claims") == []

    page.get_by_role("link", name="History").click()
    page.get_by_label("Token name").fill("operator")
    expect(page.locator("tbody tr").first).to_contain_text("volume claim delete")
    expect(page.locator("tbody")).not_to_contain_text("admin")
