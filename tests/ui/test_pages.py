"""The web page, used as a person would use it."""

import re

from playwright.sync_api import expect

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import shell_job
from tests.support.terminal import job
from tests.ui.browsing import (
    MARKUP,
    PHONE,
    REAL,
    SIMULATED,
    card,
    confirm,
    dialog,
    follow,
    press,
    rows,
)
from tests.ui.secure import add_secure_server, token_with

SERVICE = """
network {
  port "http" {}
}
service {
  name     = "shop"
  provider = "nomad"
  port     = "http"
}
"""
FOLLOW_LINK = 'to => { history.pushState(null, "", to); dispatchEvent(new Event("popstate")) }'


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def test_bars_fill_with_jobs_colours_as_work_arrives(small, visit):
    page = visit(small, "/")
    expect(page.locator(".datacenter h3")).to_contain_text(["dc1", "dc2", "real"])
    expect(card(page, "Jobs")).to_contain_text("Nothing runs yet")

    small.submit(job("web", job=SIMULATED, count=4, memory=1024, cpu=1600))
    small.submit(job("db", job=SIMULATED, count=4, memory=2048, cpu=1600))
    # Sooner than the page would read again by itself, so it is the blocking query that tells it.
    expect(page.locator(".node i.running")).to_have_count(8, timeout=15_000)
    node = page.locator(".node").first
    expect(node).to_have_accessible_name(re.compile("ready, 2 allocations, Memory 75%"))
    width = node.locator(".bar").bounding_box()["width"]
    drawn = {
        style(piece, "backgroundColor"): round(piece.bounding_box()["width"] / width, 2)
        for piece in node.locator("i").all()
    }
    web, db = (card(page, "Jobs").get_by_role("link", name=name) for name in ("web", "db"))
    web, db = (style(link.locator(".swatch"), "backgroundColor") for link in (web, db))
    assert drawn == {web: 0.25, db: 0.5}

    press(page, "CPU")
    expect(node).to_contain_text("20%")


def test_a_quiet_cluster_is_not_polled_and_a_drain_shows_as_it_happens(small, visit):
    slow = 'update { min_healthy_time = "100ms" }\nmigrate { min_healthy_time = "4m" }'
    small.submit(shell_job("web", job=SIMULATED, group=slow, memory=512))
    (alloc,) = small.wait_running("web")
    wait_for(lambda: small.api.get("/v1/job/web/deployment")["Status"] == "successful")
    overview = visit(small)
    expect(overview.locator(".node i.running")).to_have_count(1)
    reads = []
    overview.on("request", lambda request: "/overview" in request.url and reads.append(request))

    page = visit(small, f"/ui/clients/{alloc['NodeID']}")
    expect(card(page, "Reserved")).to_contain_text("512 MiB of 4 GiB · 13%")
    expect(rows(page, "Allocations").first).to_contain_text("web.main[0]")
    press(page, "Drain…")
    page.get_by_label("Deadline").select_option("10 minutes")
    page.get_by_label("Leave system jobs running").check()
    assert len(reads) <= 2
    confirm(page, "Drain", "It runs 1 allocation:web.main[0]")

    expect(page.locator("main .notice")).to_contain_text("is not healthy yet")
    drain = small.api.get(f"/v1/node/{alloc['NodeID']}")["DrainStrategy"]
    assert (drain["Deadline"], drain["IgnoreSystemJobs"]) == (600 * 10**9, True)
    expect(overview.locator(".node.draining i.leaving")).to_have_count(1)
    expect(overview.locator(".node.ready i.arriving")).to_have_count(1)
    expect(card(overview, "Moves")).to_contain_text(f"web.main[0]drain{alloc['NodeName']} →")

    press(page, "Stop draining…")
    press(page, "Stop draining")
    expect(page.locator("h1")).to_contain_text("ready")
    expect(overview.locator(".node.draining")).to_have_count(0)


def test_a_node_is_found_and_changed_by_keyboard_alone(small, visit):
    page = visit(small)
    nodes, keys = page.locator(".node"), page.keyboard
    expect(nodes).to_have_count(5)
    keys.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    keys.press("/")
    keys.type("sim")
    expect(nodes).to_have_count(4)
    for key in ("Tab", "Tab", "Tab", "ArrowRight", "ArrowDown"):
        keys.press(key)
    expect(nodes.nth(3)).to_be_focused()
    expect(page.locator("#tip")).to_contain_text("Memory 0 MiB of 4 GiB")

    small.submit(job("web", job=SIMULATED, count=4))
    expect(page.locator(".node i.running")).to_have_count(4)
    expect(nodes.nth(3)).to_be_focused()
    keys.press("Enter")
    expect(page.locator("h1")).to_contain_text("sim-")
    keys.press("Tab")
    keys.press("Enter")
    expect(dialog(page)).to_contain_text("It keeps its 1 allocation")
    keys.press("Tab")
    keys.press("Enter")
    expect(page.get_by_role("button", name="Make eligible…")).to_be_focused()
    node = small.api.get(f"/v1/node/{page.url.rpartition('/')[2]}")
    assert (node["Datacenter"], node["SchedulingEligibility"]) == ("dc2", "ineligible")

    page.go_back()
    expect(nodes).to_have_count(4)
    expect(nodes.nth(3)).to_contain_text("ineligible")


def test_an_unplaced_job_says_why_until_it_fits(small, visit):
    small.submit(job("big", job=SIMULATED, memory=5000))
    page = visit(small)
    expect(card(page, "Problems")).to_contain_text(re.compile("waitingbig.*1 cannot be placed"))
    card(page, "Problems").get_by_role("link", name="big").click()
    why = card(page, "Why group main is not placed")
    expect(why).to_contain_text("memory: needs 5000 MB, 4096 free")
    expect(why).to_contain_text("with memory = 4096")

    small.submit(job("big", job=SIMULATED, memory=4096))
    expect(rows(page, "Allocations").first).to_contain_text("healthy")
    expect(why).to_have_count(0)
    page.go_back()
    expect(page.locator("main")).to_contain_text("Nothing is wrong.Jobs: 1 healthy")


def test_jobs_are_listed_worst_first_and_filtered(small, visit):
    small.submit(job("able", job=SIMULATED))
    small.submit(shell_job("vast", memory=900_000))
    page = visit(small, "/ui/jobs")
    listed = page.locator("tbody tr")
    expect(listed).to_contain_text(["vast1 cannot be placed", "ablehealthy1 of 1 healthy"])
    press(page, "1 healthy")
    expect(listed).to_have_count(1)
    press(page, "All")
    page.get_by_role("searchbox").fill("service WAIT")
    expect(listed).to_have_text([re.compile("^vast")])


def test_no_page_is_wider_than_a_phone(small, visit):
    name = "a_long_name_" * 8
    small.submit(job(name, job=REAL, group=SERVICE + "ephemeral_disk { sticky = true }"))
    small.submit(shell_job("vast", memory=900_000))
    small.api.put(f"/v1/var/{name}", {"Items": {name: name}})
    (alloc,) = small.wait_running(name)
    page = visit(small)
    page.set_viewport_size(PHONE)
    tabs = ("", "/use", "/definition", "/versions", "/history", "/edit")
    for path in (
        *("", "jobs", "services", "variables", "claims", "use", "rebalance", "history"),
        *(f"jobs/{name}@default{tab}" for tab in tabs),
        *("jobs/vast", "services/shop@default", f"variables/var/{name}"),
        *(f"allocations/{alloc['ID']}{tab}" for tab in ("", "/fs")),
        f"clients/{alloc['NodeID']}",
    ):
        page.evaluate(FOLLOW_LINK, f"/ui/{path}")
        expect(page.locator(".card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path


def test_a_deployment_is_followed_and_promoted(small, visit):
    small.submit(job("web", job=SIMULATED, count=12, update="canary = 1\nmax_parallel = 12"))
    page = visit(small, "/ui/jobs")
    page.get_by_role("link", name="web").click()
    expect(card(page, "Deployment")).to_contain_text("successful")
    expect(rows(page, "Allocations")).to_have_count(10)
    card(page, "Allocations").get_by_role("button", name="Show more").click()
    expect(rows(page, "Allocations")).to_have_count(12)

    small.submit(
        job("web", "true", job=SIMULATED, count=12, update="canary = 1\nmax_parallel = 12")
    )
    expect(card(page, "Allocations")).to_contain_text("canary")
    expect(card(page, "Deployment")).to_contain_text("1 of 12")
    press(page, "Promote…")
    confirm(page, "Promote", "1 healthy as canary", "11 more to replace", '→ "true"')
    expect(card(page, "Deployment")).to_contain_text(re.compile("Version 1.*successful"))
    page.get_by_role("searchbox").fill("[11] complete")
    expect(rows(page, "Allocations")).to_have_count(1)


def test_logs_follow_a_real_task_and_stay_text(small, visit, tmp_path):
    gate = tmp_path / "gate"
    script = (
        f"printf '\\033[31m%s\\033[0m é\\n' '{MARKUP}'; echo trouble >&2; "
        f"until [ -e {gate} ]; do sleep 0.1; done; seq 500; exec sleep 600"
    )
    small.submit(job("talk", script, job=REAL))
    (alloc,) = small.wait_running("talk")
    page = visit(small, f"/ui/allocations/{alloc['ID']}")
    log = page.get_by_role("log")
    expect(log).to_have_text(f"{MARKUP} é")
    expect(card(page, "Events")).to_contain_text("Started")

    gate.touch()
    expect(log).to_contain_text("499\n500")
    assert log.evaluate("box => box.scrollTop > 0 && box.querySelectorAll('*').length === 1")
    press(page, "stderr")
    expect(log).to_have_text("trouble")


def test_names_and_attributes_stay_text(small, visit):
    name = "<b>a/b?c#d@e%41</b>"
    small.submit(job(name, job=SIMULATED))
    page = visit(small)
    card(page, "Jobs").get_by_role("link", name=name).click()
    page.reload()
    expect(page.locator("h1")).to_contain_text(name)
    follow(page, "Versions")
    expect(card(page, "Version 0")).to_be_visible()
    follow(page, "Overview")
    rows(page, "Allocations").get_by_role("link", name="sim-").click()
    expect(card(page, "Attributes")).to_contain_text(f"meta.note{MARKUP}")
    expect(card(page, "Allocations")).to_contain_text(name)
    expect(page.locator("main img, main a b")).to_have_count(0)


def test_a_rebalance_is_previewed_and_run(small, visit):
    ids = [node["ID"] for node in small.api.get("/v1/nodes") if node["Datacenter"] == "dc1"]
    small.api.put(f"/v1/node/{ids[0]}/eligibility", {"Eligibility": "ineligible"})
    small.submit(job("web", job='datacenters = ["dc1"]', count=4, memory=1024))
    wait_for(lambda: small.api.get("/v1/job/web/deployment")["Status"] == "successful")
    small.api.put(f"/v1/node/{ids[0]}/eligibility", {"Eligibility": "eligible"})

    page = visit(small, "/ui/rebalance")
    expect(card(page, "Preview")).to_contain_text("2 moves planned")
    expect(page.locator("figcaption")).to_contain_text(["0% to 100%", "0% to 50%"])
    expect(card(page, "Nodes that change")).to_contain_text("100% → 50%")
    expect(card(page, "Capacity")).to_contain_text(re.compile(r"\d nodes can be removed"))
    assert len({alloc["NodeID"] for alloc in small.allocations("web")}) == 1

    press(page, "Rebalance…")
    press(page, "Rebalance")
    expect(card(page, "Last pass")).to_contain_text("2 of 2 moved")
    expect(card(page, "Preview")).to_contain_text("Nothing to move")
    assert len({alloc["NodeID"] for alloc in small.wait_running("web", 4)}) == 2


def test_the_theme_follows_the_system_until_one_is_chosen(shared, visit):
    page = visit(shared)
    body, light, dark = page.locator("body"), "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    press(page, "Theme: auto")
    page.reload()
    expect(body).to_have_css("background-color", light)


def test_a_wrong_address_says_so(shared, visit):
    page = visit(shared)
    for path in ("jobs/none@default", "clients/none", "allocations/none", "jobs/%ff", "nowhere"):
        page.goto(f"{shared.api.url}/ui/{path}")
        expect(page.locator("h1")).to_have_text("Not found")


def test_files_come_with_a_strict_policy_and_only_from_the_page(shared):
    api = shared.api
    response = api.checked("GET", "/ui/")
    policy = response.headers["Content-Security-Policy"]
    assert set(re.findall(r"'[^']+'", policy)) == {"'none'", "'self'", "'script'"}
    assert policy.startswith("default-src 'none'")
    cached = api.request("GET", "/ui/", headers={"If-None-Match": response.headers["ETag"]})
    assert cached.status == 304
    assert api.request("GET", "/ui/static/..%2Fserver.py").status == 404


def test_an_agent_serves_the_page_too(shared, visit):
    page = visit(shared.agents[0], "/ui")
    expect(page.locator(".node")).to_have_count(5)


def test_the_page_can_be_turned_off(cluster):
    cluster.add_server("ui { enabled = false }")
    for path in ("/", "/ui/", "/ui/static/app.js"):
        response = cluster.api.request("GET", path)
        assert (response.status, "turned off" in response.text) == (404, True)


def test_tokens_and_a_server_that_goes_away(cluster, visit):
    server = add_secure_server(cluster)
    api = cluster.api
    cluster.simulate(1)
    api.put("/v1/namespace/hidden", {})
    cluster.submit(job("mine"))
    cluster.submit(job("theirs", job='namespace = "hidden"'))
    rules = 'namespace "default" { policy = "read" }\nnode { policy = "read" }'
    api.put("/v1/acl/policy/reader", {"Rules": rules})
    reader = api.put("/v1/acl/token", {"Type": "client", "Policies": ["reader"]})

    def sign_in(secret):
        page.get_by_label("Secret ID").fill(secret)
        page.keyboard.press("Enter")

    page = visit(cluster, token="")
    expect(page.get_by_label("Secret ID")).to_be_focused()
    sign_in("wrong")
    expect(page.get_by_role("alert")).to_contain_text("refused this token")
    with page.expect_response(lambda r: "/ui/overview" in r.url and r.ok) as overview:
        sign_in(reader["SecretID"])
    assert "theirs" not in overview.value.text()
    expect(card(page, "Jobs").get_by_role("link")).to_have_text(["mine"])
    expect(page.locator(".node i")).to_have_count(2)  # the hidden job's share shows, unnamed

    page.locator(".node").click()
    expect(rows(page, "Allocations")).to_have_count(1)
    assert "theirs" not in page.content()
    page.goto(f"{api.url}/ui/jobs/theirs@hidden")
    expect(page.locator("main")).to_contain_text("Your token does not allow this")

    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    server.kill()
    expect(page.get_by_role("status")).to_have_text("Reconnecting")
    expect(page.locator("tbody tr")).to_have_count(1)
    cluster.start(server)
    cluster.submit(job("later"))
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_role("status")).to_have_text("Live")

    api.delete(f"/v1/acl/token/{reader['AccessorID']}")
    expect(page.get_by_role("alert")).to_contain_text("refused this token")
    sign_in(api.token)
    expect(page.locator("tbody tr")).to_have_count(3)
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    assert api.token not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_a_thousand_nodes_fit_two_screens_and_can_be_searched(cluster, visit):
    cluster.add_server(NO_REBALANCE + 'server { min_heartbeat_ttl = "1m" }')
    cluster.simulate(1020, "-datacenters=3", "-passive")
    cluster.submit(shell_job("web", count=5000, memory=2048))
    cluster.submit(shell_job("rare", count=2))
    last = max(cluster.api.get("/v1/nodes"), key=lambda node: int(node["Name"].split("-")[-1]))
    cluster.api.put(f"/v1/node/{last['ID']}/eligibility", {"Eligibility": "ineligible"})
    page = visit(cluster)
    nodes = page.locator(".node")
    expect(nodes).to_have_count(1000)
    expect(page.locator(".node.ineligible")).to_have_count(1)
    expect(page.locator(".datacenter h3")).to_contain_text(["340 nodes"] * 3)
    press(card(page, "Nodes"), "Show more")
    expect(nodes).to_have_count(1020)
    expect(page.locator(".stats")).to_contain_text("5,002 starting")
    assert page.evaluate("document.querySelectorAll('*').length") < 1500
    assert page.evaluate("document.documentElement.scrollHeight / innerHeight") < 2
    nodes.last.hover()
    expect(page.locator("#tip")).to_contain_text(re.compile(r"web.*×\d"))  # noqa: RUF001

    page.get_by_role("searchbox").fill("rare")
    expect(nodes).to_have_count(2)
    expect(nodes.first).to_contain_text("sim-")
    card(page, "Jobs").get_by_role("link", name="web").click()
    expect(card(page, "Allocations")).to_contain_text("10 of 5,000")


def test_a_parent_lists_twenty_runs_and_more_when_asked(small, visit):
    small.submit(shell_job("resize", type="batch", job=f"{SIMULATED}\nparameterized {{}}"))
    runs = [small.api.post("/v1/job/resize/dispatch", {})["DispatchedJobID"] for _ in range(22)]
    page = visit(small, "/ui/jobs/resize")
    links = rows(page, "Latest runs").get_by_role("link")
    expect(links).to_have_text(runs[::-1][:20])
    more = card(page, "Latest runs").get_by_role("button")
    more.click()
    expect(links).to_have_text(runs[::-1])
    expect(more).to_have_count(0)


def test_a_token_that_reads_no_job_is_given_no_count_of_allocations(shared, visit):
    page = visit(shared, token=token_with(shared, "nodes", 'node { policy = "read" }'))
    expect(page.locator("dl.stats")).to_contain_text("Memory reserved")
    expect(page.locator("dl.stats")).not_to_contain_text("Healthy allocations")
