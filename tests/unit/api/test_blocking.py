from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_for
from trimtab_server.api import watch


@pytest.fixture
def block(api):
    """Start a blocking query, and give its future once the server holds it."""

    def waiting():
        # In one call, during which the server's thread cannot change the sets.
        return len(set().union(*api.shared.watches._waiters.values()))

    def start(path):
        before, index = waiting(), api.index(path)
        future = pool.submit(api.request, "GET", path, index=index, wait="20s")
        wait_for(lambda: waiting() > before)
        return future

    with ThreadPoolExecutor(16) as pool:
        yield start


def test_a_query_returns_only_for_its_own_data(api, block):
    nodes = {name: api.add_node(name, node_class=name) for name in ("a", "b")}
    for name in nodes:
        rule = f'constraint {{\n attribute = "${{node.class}}"\n value = "{name}"\n }}'
        api.run(name, job=rule)
    own, other = (api.get(f"/v1/job/{name}/allocations")[0] for name in nodes)
    paths = [
        "/v1/job/a/allocations",
        "/v1/job/a/summary",
        f"/v1/allocation/{own['ID']}",
        f"/v1/node/{nodes['a']}/allocations",
    ]
    indexes = [api.index(path) for path in paths]
    queries = [block(path) for path in paths]
    everything = block("/v1/allocations")

    api.report(other, "running")
    assert "running" in everything.result().text
    assert [api.index(path) for path in paths] == indexes
    assert not any(query.done() for query in queries)

    api.report(own, "running")
    for query, index in zip(queries, indexes, strict=True):
        assert int(query.result().headers["X-Nomad-Index"]) > index
    assert queries[1].result().json()["Summary"]["main"]["Running"] == 1
    assert not api.shared.watches._waiters


def test_a_query_returns_when_its_job_appears_and_when_it_goes(api, block):
    api.add_node()
    allocations = block("/v1/job/web/allocations")
    api.run("web")
    assert len(allocations.result().json()) == 1
    job = block("/v1/job/web")
    api.delete("/v1/job/web", purge=True)
    assert job.result().status == 404


def test_an_old_index_answers_at_once_and_a_wait_ends_with_the_present_data(api):
    api.run("web")
    index = api.index("/v1/jobs")
    assert api.index("/v1/jobs", index=index - 1) == index
    assert api.index("/v1/jobs", index=index, wait="10ms") == index
    assert api.get("/v1/jobs", index=index + 100, wait="10ms")[0]["ID"] == "web"


def test_an_index_never_goes_back(api, monkeypatch):
    monkeypatch.setattr(watch, "SUBJECTS_KEPT", 3)
    seen = []
    for name in ("a", "b", "c"):
        api.run(name)
        seen.append(api.index("/v1/jobs"))
        api.get(f"/v1/job/{name}/summary")  # pushes the list's subjects out
        seen.append(api.index("/v1/jobs"))
        api.delete(f"/v1/job/{name}", purge=True)
        api.put("/v1/system/gc")
        seen.append(api.index("/v1/jobs"))
    assert seen == sorted(seen)
    assert len(api.shared.watches._indexes) == 3


def test_a_monitor_sees_the_end_of_a_drain_that_ended_at_once(api):
    path = f"/v1/node/{api.add_node()}"
    started = api.request("PUT", f"{path}/drain", {"DrainSpec": {}})
    node = api.get(path, index=started.headers["X-Nomad-Index"])
    assert node["DrainStrategy"] is None
    assert node["LastDrain"]["Status"] == "complete"
