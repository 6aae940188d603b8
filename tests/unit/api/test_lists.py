import json

from tests.support import wait_for
from trimtab_server.api import lists, services, turns
from trimtab_shared.model.allocation import ServiceInstance


def pages(api, path, **query):
    token = ""
    while token is not None:
        response = api.request("GET", path, next_token=token, **query)
        token = response.headers["X-Nomad-NextToken"]
        yield [item["ID"] for item in response.json()]


def test_pages_follow_each_other_in_either_direction_and_through_a_filter(api):
    for name in ("e", "b", "café", "a", "d"):
        api.run(name, job=f"priority = {10 if name == 'b' else 50}")
    assert list(pages(api, "/v1/jobs", per_page=2)) == [["a", "b"], ["café", "d"], ["e"]]
    assert list(pages(api, "/v1/jobs", per_page=3, reverse=True)) == [
        ["e", "d", "café"],
        ["b", "a"],
    ]
    filtered = pages(api, "/v1/jobs", per_page=2, filter="Priority == 50")
    assert list(filtered) == [["a", "café"], ["d", "e"]]


def test_an_exact_match_comes_first_and_a_prefix_may_have_any_length(api):
    api.add_node()
    for name in ("web-2", "web", "other"):
        api.run(name)
    assert [job["ID"] for job in api.get("/v1/jobs", prefix="web")] == ["web", "web-2"]
    for path in ("/v1/allocations", "/v1/evaluations", "/v1/deployments", "/v1/nodes"):
        wanted = api.get(path)[-1]["ID"]
        assert [item["ID"] for item in api.get(path, prefix=wanted[:7].upper())] == [wanted]


def test_a_filter_sees_the_whole_record(api):
    api.add_node("tagged", meta={"rack": "r1"})
    api.add_node("plain")
    api.run("web")
    api.run("cron", type="batch", job='periodic { cron = "@yearly" }')
    (job,) = api.get("/v1/jobs", filter="Periodic is not nil")
    assert (job["ID"], job["Periodic"]) == ("cron", True)
    assert [n["Name"] for n in api.get("/v1/nodes", filter='Meta.rack == "r1"')] == ["tagged"]


def test_a_list_keeps_to_its_namespace_unless_all_are_asked_for(api):
    api.put("/v1/namespace", {"Name": "team"})
    api.run("one")
    api.run("two", job='namespace = "team"')
    for namespace, expected in (("", ["one"]), ("team", ["two"]), ("*", ["one", "two"])):
        assert [job["ID"] for job in api.get("/v1/jobs", namespace=namespace)] == expected


def test_a_long_list_is_streamed_whole(api, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    api.add_node(memory=10**6)
    api.run("many", count=1000)
    wait_for(lambda: api.get("/v1/job/many")["Status"] == "running")
    response = api.request("GET", "/v1/allocations")
    assert response.headers["Transfer-Encoding"] == "chunked"
    assert {alloc["Name"] for alloc in response.json()} == {f"many.main[{i}]" for i in range(1000)}


def test_a_list_in_many_runs_and_chunks_keeps_its_order_pages_and_layout(api, monkeypatch):
    monkeypatch.setattr(turns, "SORTED_AT_ONCE", 3)
    monkeypatch.setattr(lists, "CHUNK_BYTES", 1)
    names = [f"job-{number * 7 % 11:02}" for number in range(11)]
    for name in names:
        api.run(name)
    ordered = sorted(names)
    assert list(pages(api, "/v1/jobs", per_page=6)) == [ordered[:6], ordered[6:]]
    assert list(pages(api, "/v1/jobs", reverse=True)) == [ordered[::-1]]
    for prefix in ("job", "none"):
        pretty = json.dumps(api.get("/v1/jobs", prefix=prefix), indent=4) + "\n"
        assert api.request("GET", "/v1/jobs", prefix=prefix, pretty=True).text == pretty
    late_mistake = 'ID != "job-10" or Priority == high'
    assert api.refusal("GET", "/v1/jobs", filter=late_mistake)[0] == 400


def test_search_finds_ids_by_their_start_and_names_by_any_part(api):
    node = api.add_node("worker-web", memory=10**6)
    api.run("web", count=21)
    found = api.put("/v1/search", {"Prefix": "w", "Context": "all"})["Matches"]
    assert {context: ids for context, ids in found.items() if ids} == {"jobs": ["web"]}
    allocs = api.put("/v1/search", {"Context": "allocs"})
    assert (len(allocs["Matches"]["allocs"]), allocs["Truncations"]) == (20, {"allocs": True})
    named = api.put("/v1/search/fuzzy", {"Text": "WEB"})["Matches"]
    assert named["nodes"] == [{"ID": "worker-web", "Scope": [node]}]
    assert named["jobs"] == [{"ID": "web", "Scope": ["default", "web"]}]
    assert api.refusal("PUT", "/v1/search", {"Context": "things"})[0] == 400


def test_services_are_listed_filtered_and_chosen_alike_in_any_steps(api, monkeypatch):
    api.add_node(memory=10**6)
    api.run("web", count=12)
    wait_for(lambda: len(api.plane.state.allocs) == 12)
    for port, alloc in enumerate(api.get("/v1/allocations")):
        tags = ("odd" if port % 2 else "even",)
        api.report(alloc, "running", services=(ServiceInstance("web", "h", port, tags=tags),))
    assert api.get("/v1/services") == [
        {"Namespace": "default", "Services": [{"ServiceName": "web", "Tags": ["even", "odd"]}]}
    ]
    assert len(api.get("/v1/job/web/services")) == 12
    odd = api.get("/v1/service/web", filter="odd in Tags")
    assert sorted(each["Port"] for each in odd) == [1, 3, 5, 7, 9, 11]
    chosen = api.get("/v1/service/web", filter="odd in Tags", choose="2|key")
    assert [each in odd for each in chosen] == [True, True]
    monkeypatch.setattr(services, "SELECTED_AT_ONCE", 0)
    assert api.get("/v1/service/web", filter="odd in Tags", choose="2|key") == chosen
