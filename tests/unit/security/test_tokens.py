"""Bootstrap, tokens and policies, through their routes."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import Http
from tests.unit.api.conftest import Served
from trimtab_server.state.codec import decode_state, encode_record

NODES = 'node { policy = "read" }'


def test_of_many_bootstraps_at_once_one_wins(fresh):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: fresh.request("PUT", "/v1/acl/bootstrap"), range(8))
    assert sorted(answer.status for answer in answers) == [200, *[400] * 7]


def test_bootstrap_stays_done_until_the_reset_file_names_its_index(api):
    api.delete(f"/v1/acl/token/{api.get('/v1/acl/token/self')['AccessorID']}")
    _, text = api.refusal("PUT", "/v1/acl/bootstrap")
    index = int(re.fullmatch(r"ACL bootstrap already done \(reset index: (\d+)\)", text)[1])
    api.config.server_dir.mkdir()
    reset, secret = api.config.server_dir / "acl-bootstrap-reset", str(uuid.uuid4())
    reset.write_text(f"{index + 1}\n")
    assert api.refusal("PUT", "/v1/acl/bootstrap")[0] == 400
    reset.write_text(f"{index}\n")
    assert "UUID" in api.refusal("PUT", "/v1/acl/bootstrap", {"BootstrapSecret": "1234"})[1]
    api.put("/v1/acl/bootstrap", {"BootstrapSecret": secret})
    assert Http(api.url, secret).get("/v1/acl/token/self")["Type"] == "management"
    assert api.refusal("PUT", "/v1/acl/bootstrap")[0] == 400


def test_a_secret_is_neither_stored_nor_shown_again(api):
    holder, state = api.holder(NODES), api.plane.state
    rows = [encode_record(record) for table in state.tables.values() for record in table.values()]
    stored = b"".join(row for _, _, row in rows)
    shown = repr([api.get("/v1/acl/tokens"), api.get(f"/v1/acl/token/{holder.accessor}")])
    assert holder.accessor.encode() in stored
    assert holder.token.encode() not in stored + shown.encode()
    loaded = decode_state(rows)
    assert (loaded.tokens, loaded.policies) == (state.tokens, state.policies)


def test_a_token_comes_in_either_header_and_never_in_the_url(api):
    def status(headers=(), **query):
        return api.anonymous.request("GET", "/v1/nodes", headers=headers, **query).status

    assert status({"Authorization": f"Bearer {api.token}"}) == 200
    assert status({"X-Nomad-Token": "\xff\xfe"}) == 403
    assert status(token=api.token) == 403


def test_the_anonymous_policy_is_for_those_who_send_no_token(api):
    api.policy("anonymous", NODES)
    assert api.anonymous.get("/v1/nodes") == []
    assert api.anonymous.request("GET", "/v1/jobs").status == 403
    refusal = Http(api.url, "wrong").request("GET", "/v1/nodes")
    assert refusal.text == "Permission denied: ACL token not found"


def test_an_expired_token_is_told_so_and_then_collected(api):
    expired = api.holder(NODES, ExpirationTTL="1ns")
    lasting = api.holder(NODES, ExpirationTTL="1h")
    assert expired.request("GET", "/v1/nodes").text == "Permission denied: ACL token expired"
    api.put("/v1/system/gc")
    assert api.refusal("GET", f"/v1/acl/token/{expired.accessor}")[0] == 404
    assert lasting.get("/v1/acl/token/self")["ExpirationTTL"] == "1h0m0s"


@pytest.mark.parametrize(
    ("method", "path", "need"),
    [
        ("GET", "/v1/job/web", "the namespace capability read-job"),
        ("GET", "/v1/operator/snapshot", "the operator capability snapshot-save"),
        ("PUT", "/v1/system/gc", "a management token"),
    ],
)
def test_a_token_with_too_few_rights_is_told_what_it_lacks(api, method, path, need):
    refusal = api.holder(NODES).request(method, path)
    assert refusal.text == f"Permission denied: this needs {need}"


def test_a_client_reads_its_own_token_and_policies_alone(api):
    one, other = api.holder(NODES), api.holder(NODES)
    assert [policy["Name"] for policy in one.get("/v1/acl/policies")] == one.policies
    assert one.get(f"/v1/acl/policy/{one.policies[0]}")["Rules"] == NODES
    assert one.get(f"/v1/acl/token/{one.accessor}")["Policies"] == one.policies
    for path in (f"policy/{other.policies[0]}", f"token/{other.accessor}"):
        assert one.request("GET", f"/v1/acl/{path}").status == 403
    promotion = one.request("PUT", f"/v1/acl/token/{one.accessor}", {"Type": "management"})
    assert promotion.status == 403


def test_an_update_keeps_the_secret_and_the_expiry(api):
    holder = api.holder(NODES, ExpirationTTL="1h")
    path = f"/v1/acl/token/{holder.accessor}"
    token = api.get(path)
    assert "cannot be changed" in api.refusal("PUT", path, token | {"ExpirationTTL": "2h"})[1]
    api.put(path, token | {"Type": "management", "Policies": None})
    assert holder.get("/v1/acl/tokens")[-1]["ExpirationTime"] == token["ExpirationTime"]


def test_bad_tokens_and_policies_are_refused_with_their_cause(api):
    management, policy = {"Type": "management"}, {"Rules": NODES}
    for path, body, cause in [
        ("token", {}, "Type must be"),
        ("token", {"Type": "client"}, "at least one policy"),
        ("token", management | {"Policies": ["a"]}, "takes no policies"),
        ("token", management | {"Roles": [{"Name": "a"}]}, "no ACL roles"),
        ("token", management | {"ExpirationTTL": "25h"}, "token_max_expiration_ttl"),
        ("token", management | {"ExpirationTTL": -1}, "token_min_expiration_ttl"),
        ("token", management | {"ExpirationTTL": "soon"}, "ExpirationTTL"),
        ("token", management | {"ExpirationTime": "2001-01-01T00:00:00Z"}, "expires after"),
        ("policy/a_b", policy, "not a policy's name"),
        ("policy/a", policy | {"Name": "b"}, 'the body "b"'),
        ("policy/a", policy | {"JobACL": {"JobID": "web"}}, "a JobID a Namespace"),
        ("policy/a", {"Rules": "nodes {}"}, "rules:1:1"),
    ]:
        status, text = api.refusal("PUT", f"/v1/acl/{path}", body)
        assert (status, cause in text) == (400, True), text
    assert (len(api.get("/v1/acl/tokens")), api.get("/v1/acl/policies")) == (1, [])


@pytest.mark.parametrize(
    "way", ["PUT bootstrap", "PUT token", "GET token/self", "PUT policy/a", "GET policies"]
)
def test_with_acls_off_no_token_or_policy_can_be_created(way):
    api, (method, path) = Served(), way.split()
    try:
        assert api.refusal(method, f"/v1/acl/{path}") == (400, "ACL support disabled")
    finally:
        api.close()
