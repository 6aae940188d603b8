"""Resolving a name or an ID prefix to one object."""

import io

import pytest

NODES = [
    {"ID": "db000000-0000", "Name": "cache", "Status": "ready"},
    {"ID": "ab100000-0000", "Name": "db", "Status": "down"},
    {"ID": "ab200000-0000", "Name": "db", "Status": "ready"},
]


@pytest.fixture
def jobs(server):
    def serve(*ids):
        found = [
            {"ID": id, "Namespace": "default", "ParentID": id.rpartition("/")[0]} for id in ids
        ]
        server.on("GET /v1/jobs", found)
        for job in found:
            server.on(f"GET /v1/job/{job['ID']}", job)
            server.on(f"DELETE /v1/job/{job['ID']}", {"EvalID": ""})

    return serve


def test_an_exact_id_wins_and_an_ambiguous_prefix_lists_its_matches(trimtab, jobs):
    jobs("web", "web-2")
    assert trimtab("inspect", "-t={{.ID}}", "web").out == "web\n"
    assert "matches 2 jobs:\n  web  (default)\n  web-2" in trimtab("inspect", "we", code=1).err


def test_a_jobs_runs_do_not_make_its_prefix_ambiguous(trimtab, jobs):
    jobs("backup", "backup/periodic-1")
    assert trimtab("inspect", "-t={{.ID}}", "back").out == "backup\n"


@pytest.mark.parametrize(("answer", "stops"), [("y\n", True), ("\n", False), ("", False)])
def test_stopping_by_prefix_asks_first(trimtab, server, jobs, monkeypatch, answer, stops):
    jobs("web")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert 'Stop the job "web"?' in trimtab("stop", "w", code=0 if stops else 1).err
    assert len(server.sent("DELETE /v1/job/web")) == stops


def test_one_wrong_name_stops_no_job(trimtab, server, jobs):
    jobs("web")
    server.on("GET /v1/jobs", [], [{"ID": "reports", "Namespace": "default"}])
    assert "Did you mean 'reports'?" in trimtab("stop", "web", "reprots", code=1).err
    assert not server.sent("DELETE /v1/job/web")


@pytest.mark.parametrize(
    ("typed", "meant"), [("db", "ab2"), ("db0", "db0"), ("AB1", "ab1"), ("cache", "db0")]
)
def test_a_node_goes_by_its_name_before_its_id(trimtab, server, typed, meant):
    server.on("GET /v1/nodes", NODES)
    for node in NODES:
        server.on(f"GET /v1/node/{node['ID']}", node)
    assert trimtab("node", "status", "-t={{.ID}}", typed).out.startswith(meant)
