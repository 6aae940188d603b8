"""What is shown is true: every view of a cluster in which ten things have gone wrong."""

import re
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require_program, wait_for
from tests.support.cluster import NO_REBALANCE
from tests.support.daemon import TRIMTAB
from tests.support.failures import (
    FAILURES,
    HEALTHY_JOB,
    LAST_WORDS,
    LOST_NODE,
    QUICK,
    checked_job,
    health,
    make_failures,
)
from tests.support.jobs import shell_job
from tests.ui.browsing import PATIENCE_MS, WINDOW, card, follow, rows

NEAR = 'datacenters = ["dc1"]'


@pytest.fixture(scope="module")
def failing(module_cluster, busybox):
    module_cluster.add_server(NO_REBALANCE + "telemetry { prometheus_metrics = true }")
    make_failures(module_cluster, busybox)
    return module_cluster


def test_one_why_names_ten_failures_with_their_causes_worst_first(failing):
    output = failing.cli("why").stdout
    blocks = {re.search('"(.*?)"', b)[1]: b for b in re.findall(r'(?m)^\w+ ".*(?:\n  .*)*', output)}
    assert set(blocks) == {*FAILURES, LOST_NODE}
    for job, failure in FAILURES.items():
        for words in (f": {failure.status}", *failure.words):
            assert words in blocks[job]
    assert f"stderr| {LAST_WORDS}" in blocks["crashing"]
    assert "0 of 2 healthy" in blocks["failing-check"]
    assert re.search(r"limit of 32 MB; .*highest use .* [1-9]\d* MB", blocks["out-of-memory"])
    assert next(iter(blocks)) == LOST_NODE
    order = ["down", "degraded", "waiting", "deploying"]
    statuses = [FAILURES[job].status for job in blocks if job in FAILURES]
    assert statuses == sorted(statuses, key=order.index)


@pytest.fixture
def page(failing):
    """Chromium on the first screen. The test makes its requests for it, since Chromium fails its
    own whenever a container's network interface comes or goes."""

    def answer(route):
        if not re.search("wait=|follow=", route.request.url):  # these are left to wait
            reply = failing.api.request("GET", route.request.url.removeprefix(failing.api.url))
            route.fulfill(status=reply.status, headers=dict(reply.headers), body=reply.body)

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        page = browser.new_page(viewport=WINDOW)
        page.route("**", answer)
        page.goto(f"{failing.api.url}/ui/")
        yield page
        page.unroute_all(behavior="ignoreErrors")


def test_the_first_screen_names_them_too_and_no_page_calls_a_failing_job_well(page):
    problems = card(page, "Problems").get_by_role("listitem")
    expect(problems).to_have_count(len(FAILURES) + 1)
    expect(problems.first).to_contain_text(f"Node {LOST_NODE}")
    expect(problems.last).to_be_in_viewport(ratio=1)
    for job, failure in FAILURES.items():
        problem = problems.filter(has=page.get_by_role("link", name=job, exact=True))
        expect(problem.locator(".badge")).to_have_text(failure.status)
        for words in failure.words:
            expect(problem).to_contain_text(words)
    expect(card(page, "Problems")).to_contain_text(LAST_WORDS)
    expect(card(page, "Problems")).to_contain_text("limit of 32 MB")

    page.get_by_role("link", name="Services").click()
    expect(page.locator("tbody .badge")).to_have_text(["down", "healthy"])
    follow(page, "failing-check")
    failing_check = re.compile("not listed.*failingalivestatus 404.*Not Found")
    expect(rows(page, "Instances")).to_contain_text([failing_check] * 2)
    follow(page, "failing-check.main[0]")
    expect(page.locator("h1 .badge")).to_have_text("failing")
    expect(card(page, "Checks")).to_contain_text("status 404")
    page.get_by_role("link", name="worker").click()
    expect(rows(page, "Allocations").filter(has_text="failing-check").first).to_contain_text("404")
    page.get_by_role("link", name="Jobs", exact=True).click()
    follow(page, "failing-check")
    expect(page.locator("h1 .badge")).to_have_text("down")
    expect(rows(page, "Allocations").locator(".badge")).to_have_text(["failing"] * 2)


def test_status_service_info_why_and_the_gauge_agree(failing):
    listed = failing.cli("status").stdout
    assert re.search(r"failing-check .* running +down \(0 of 2 healthy\)", listed)
    assert re.search(r"well .* running +healthy \(2 of 2 healthy\)", listed)
    assert re.search(r"nightly .* degraded \(last run failed\)", listed)
    for command in (("job", "status"), ("why",)):
        shown = failing.cli(*command, "failing-check").stdout
        assert "down (0 of 2 healthy)" in shown
        assert "status 404" in shown
    assert failing.cli("service", "info", "failing-check").stdout.count("failing: check") == 2
    metrics = failing.api.request("GET", "/v1/metrics", format="prometheus").text
    gauge = r'^trimtab_healthy_allocations\{.*job="(failing-check|well)".*\} (\d)'
    assert dict(re.findall(gauge, metrics, re.MULTILINE)) == {"failing-check": "0", "well": "2"}


def test_the_agents_log_gives_the_cause_of_a_failed_start(failing):
    assert re.search(r"INFO.*shop/missing", failing.agents[0].log)
    assert re.search(r"INFO.*Exit Code: 3", failing.agents[0].log)


def test_a_periodic_job_shows_its_last_run_and_that_runs_logs(failing):
    assert failing.cli("logs", "-job", "nightly").stdout == "backing up\n"
    for command in (("job", "status"), ("why",)):
        shown = failing.cli(*command, "nightly").stdout
        assert re.search(r"nightly/periodic-\d+ .*exited with code 7", shown)
        assert "placed" not in shown


def test_a_check_that_begins_to_fail_and_recovers_is_followed(failing):
    alloc = failing.allocations(HEALTHY_JOB, "running")[0]["ID"]
    failing.cli("exec", "-i=false", alloc, "mv", "/local/index.html", "/local/away")
    wait_for(lambda: health(failing, HEALTHY_JOB)["Problems"][0]["AllocID"] == alloc)
    assert [health(failing, HEALTHY_JOB)[key] for key in ("Status", "Healthy")] == ["degraded", 1]
    failing.cli("exec", "-i=false", alloc, "mv", "/local/away", "/local/index.html")
    wait_for(lambda: health(failing, HEALTHY_JOB)["Status"] == "healthy")

    history = failing.cli("history", f"-job={HEALTHY_JOB}").stdout
    assert len(re.findall(r"anonymous +alloc exec", history)) == 2
    assert "index.html" not in history


def test_a_deployment_that_fails_on_a_check_gives_its_output(failing, busybox):
    update = 'healthy_deadline = "3s"\n progress_deadline = "0s"'
    file = failing.job_file(checked_job("rejected", busybox, "/nothing", update, job=NEAR))
    done = failing.cli("job", "run", str(file), code=1)
    assert "Not Found" in done.stdout + done.stderr
    failing.api.delete("/v1/job/rejected")


def test_a_missing_secret_is_named(failing):
    secret = 'secret "db" {\n provider = "nomad"\n path = "nomad/jobs/no-secret"\n }'
    failing.submit(shell_job("no-secret", job=NEAR, task=secret))
    (problem,) = wait_for(lambda: health(failing, "no-secret")["Problems"])
    assert problem["Cause"].endswith('Secret: Waiting for variable "nomad/jobs/no-secret"')


def test_history_and_the_servers_log_have_writes_and_decisions(failing):
    assert "Node missed its heartbeats" in failing.cli("history", f"-node={LOST_NODE}").stdout
    assert f"node by trimtab: node {LOST_NODE}: Node missed its heartbeats" in failing.server.log
    assert 'job run by "anonymous": job default/crashing: version 0' in failing.server.log


def test_logs_of_a_job_follow_all_of_its_allocations_through_a_replacement(failing, tmp_path):
    script = 'printf "I am "; echo $NOMAD_ALLOC_ID; exec sleep 3600'
    failing.submit(shell_job("talks", script, count=2, job=NEAR, group=QUICK % ""))

    def lines(allocs):
        return sorted(f"main{a['Name'][-3:]} {a['ID'][:8]} | I am {a['ID']}" for a in allocs)

    first = failing.wait_running("talks", 2)
    wait_for(lambda: failing.cli("logs", "-job", "talks").stdout.splitlines() == lines(first))
    command = [*TRIMTAB, "logs", f"-address={failing.api.url}", "-f", "-job", "talks"]
    followed = tmp_path / "followed"
    with followed.open("w") as out, subprocess.Popen(command, stdout=out) as following:
        try:
            wait_for(lambda: sorted(followed.read_text().splitlines()) == lines(first))
            failing.api.post(f"/v1/allocation/{first[0]['ID']}/stop")
            every = wait_for(lambda: len(found := failing.allocations("talks")) == 3 and found)
            wait_for(lambda: sorted(followed.read_text().splitlines()) == lines(every))
            failing.api.delete("/v1/job/talks")
            assert following.wait(45) == 0
        finally:
            following.kill()


def test_logs_of_a_job_go_on_after_its_agent_restarts(failing, tmp_path):
    script = "i=0; while :; do echo $((i += 1)); sleep 0.1; done"
    failing.submit(shell_job("counts", script, job=NEAR))
    command = [*TRIMTAB, "logs", f"-address={failing.api.url}", "-f", "-job", "counts"]
    followed = tmp_path / "followed"

    def numbers():
        return [int(line.split()[-1]) for line in followed.read_text().splitlines()]

    with followed.open("w") as out, subprocess.Popen(command, stdout=out) as following:
        try:
            wait_for(numbers)
            failing.agents[0].kill()
            before = len(numbers())
            failing.start(failing.agents[0])
            wait_for(lambda: len(numbers()) > before + 5)
        finally:
            following.kill()
    assert numbers() == sorted(set(numbers()))


def test_a_restore_is_in_the_history_that_it_brings(cluster):
    api = cluster.add_server().api
    api.put("/v1/var/before", {"Items": {"a": "b"}})
    cluster.cli("operator", "snapshot", "save", "backup.snap")
    api.put("/v1/operator/snapshot", (cluster.directory / "backup.snap").read_bytes())
    cluster.restart(cluster.server)
    actions = [entry["Action"] for entry in api.get("/v1/history")]
    assert actions == ["operator snapshot restore", "var put"]
