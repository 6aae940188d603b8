"""How `node drain` ends, whatever the order in which it sees things."""

import pytest

ID = "ab000000-0000"
NODE, ALLOCS = f"GET /v1/node/{ID}", f"GET /v1/node/{ID}/allocations"


def node(drain=None, status="ready", blockers=()):
    return {
        "ID": ID,
        "Name": "n1",
        "Status": status,
        "SchedulingEligibility": "ineligible" if drain else "eligible",
        "DrainStrategy": {"IgnoreSystemJobs": False} if drain == "draining" else None,
        "LastDrain": drain and {"Status": drain},
        "DrainBlockers": blockers,
    }


def allocs(client, desired="stop"):
    return [{"ID": "a1", "Name": "web.g[0]", "ClientStatus": client, "DesiredStatus": desired}]


@pytest.fixture(autouse=True)
def one_node(server):
    server.on("GET /v1/nodes", [node()])
    server.on(f"PUT /v1/node/{ID}/drain", {})
    server.on(ALLOCS, [])


@pytest.mark.parametrize(
    ("flags", "deadline"),
    [([], 3600 * 10**9), (["-deadline=90s"], 90 * 10**9), (["-force"], -1), (["-no-deadline"], 0)],
)
def test_the_deadline_that_is_sent(trimtab, server, flags, deadline):
    server.on(NODE, node())
    trimtab("node", "drain", "-enable", "-detach", "-m", "kernel", *flags, "n1")
    assert server.requests[-1].body["DrainSpec"]["Deadline"] == deadline
    assert server.requests[-1].body["Meta"] == {"message": "kernel"}


def test_it_says_once_why_it_waits_and_survives_a_server_restart(trimtab, server):
    stuck = node("draining", blockers=["web.g[0] has nowhere to go"])
    server.on(NODE, node(), stuck, stuck, (503, b"starting"), node("complete"))
    server.on(ALLOCS, *[allocs("running", "run")] * 3, allocs("running"), allocs("complete"))
    out = trimtab("node", "drain", "-enable", "n1").out
    assert out.count("Waiting: web.g[0] has nowhere to go") == 1
    assert "starting. Trying again." in out
    assert out.index("reachable again") < out.index("has exited") < out.index("n1 is drained")


@pytest.mark.parametrize(
    ("last", "left", "code", "message"),
    [
        (node("canceled"), allocs("running", "run"), 1, "was cancelled"),
        (node("draining", "down"), allocs("running"), 1, "missed its heartbeats"),
        (node("complete", "down"), allocs("lost"), 1, "missed its heartbeats"),
        (node("complete", "down"), allocs("complete"), 0, "is drained"),
    ],
)
def test_only_exited_tasks_are_success(trimtab, server, last, left, code, message):
    server.on(NODE, node(), last)
    server.on(ALLOCS, allocs("running", "run"), left)
    assert message in "".join(trimtab("node", "drain", "-enable", "n1", code=code))


def test_it_says_which_work_the_deadline_stopped(trimtab, server):
    cause = "its node's drain reached its deadline"
    (stopped,) = allocs("complete")
    server.on(NODE, node(), node("complete"))
    server.on(ALLOCS, allocs("running", "run"), [stopped | {"DesiredDescription": cause}])
    assert f"(a1) has exited: {cause}" in trimtab("node", "drain", "-enable", "n1").out


def test_a_monitor_reports_the_last_exit_too(trimtab, server):
    server.on(NODE, node("draining"), node("draining"), node("complete"))
    server.on(ALLOCS, allocs("running"), allocs("complete"))
    assert "1 of 1 allocation gone" in trimtab("node", "drain", "-monitor", "n1").out


def test_work_that_was_stopped_with_no_replacement_exits_with_2(trimtab, server):
    last = {"Status": "complete", "NotReplaced": ["a1", "hidden"]}
    server.on(ALLOCS, allocs("complete"))
    server.on(NODE, node(), node("complete") | {"LastDrain": last})
    out = trimtab("node", "drain", "-enable", "n1", code=2).out
    assert "2 allocations stopped with no replacement: hidden, web.g[0]" in out
    assert "is drained" not in out


@pytest.mark.parametrize("flags", [[], ["-enable"]])
def test_a_dry_run_names_restarts_and_outages_and_drains_nothing(trimtab, server, flags):
    entry = {"Namespace": "default", "Name": "db.g[0]", "Restarts": ["web.g (1)"], "Stays": ""}
    server.on(NODE, node())
    server.on(f"{NODE}/drain/plan", {"Allocations": [entry | {"Outages": ["web.g"]}]})
    printed = trimtab("node", "drain", "-dry-run", *flags, "n1").out
    assert "Moving db.g[0] restarts web.g (1)" in printed
    assert "Moving db.g[0] leaves web.g with nothing serving for a time" in printed
    assert {request.route.split()[0] for request in server.requests} == {"GET"}
