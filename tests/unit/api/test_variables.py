"""Variables and namespaces."""

from concurrent.futures import ThreadPoolExecutor

import pytest

ITEMS = {"Items": {"key": "value"}}


def test_check_and_set_loses_no_update_among_concurrent_writers(api):
    def count_up(_):
        current = api.get("/v1/var/counter")
        while True:
            items = {"Items": {"n": str(int(current["Items"]["n"]) + 1)}}
            reply = api.request("PUT", "/v1/var/counter", items, cas=current["ModifyIndex"])
            if reply.status == 200:
                return
            assert reply.status == 409
            current = reply.json()

    api.put("/v1/var/counter", {"Items": {"n": "0"}}, cas=0)
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(count_up, range(20)))
    assert api.get("/v1/var/counter")["Items"] == {"n": "20"}


def test_a_delete_at_a_stale_index_keeps_the_variable(api):
    index = api.put("/v1/var/a", ITEMS)["ModifyIndex"]
    assert api.put("/v1/var/a", ITEMS)["ModifyIndex"] == index
    assert api.request("DELETE", "/v1/var/a", cas=index - 1).status == 409
    api.delete("/v1/var/a", cas=index)
    assert api.refusal("GET", "/v1/var/a") == (404, "variable not found")


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("a.b", ITEMS, "not a variable's path"),
        ("nomad/other", ITEMS, "reserved"),
        ("a", {}, "at least one item"),
        ("a", {"Items": {"key": "é" * 32768}}, "a variable holds 65536"),
        ("a?namespace=none", ITEMS, "does not exist"),
        ("a?namespace=*", ITEMS, "one namespace"),
        ("a?lock-acquire", ITEMS, "no variable locks"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_variable_is_refused_with_its_cause(api, path, body, message):
    status, text = api.refusal("PUT", f"/v1/var/{path}", body)
    assert (status, message in text) == (400, True), text
    assert api.get("/v1/vars", namespace="*") == []


def test_a_namespace_is_deleted_only_once_it_is_empty(api):
    api.put("/v1/namespace/team")
    api.run("web", job='namespace = "team"')
    api.put("/v1/var/a", ITEMS, namespace="team")
    for held, path in (("jobs that are not dead: web", "job/web"), ("variables: a", "var/a")):
        refusal = api.refusal("DELETE", "/v1/namespace/team")
        assert refusal == (409, f'namespace "team" still has {held}')
        api.delete(f"/v1/{path}", namespace="team")
    api.delete("/v1/namespace/team")
    assert api.get("/v1/jobs", namespace="*") == []
    assert api.refusal("DELETE", "/v1/namespace/default")[0] == 400


def test_a_restriction_that_would_not_be_enforced_is_refused(api):
    body = {"Name": "team", "Capabilities": {"DisabledTaskDrivers": ["raw_exec"]}}
    assert "Capabilities" in api.refusal("PUT", "/v1/namespace", body)[1]
