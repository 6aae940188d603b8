"""Root keys over time, and where tasks that need credentials are placed."""

import time

import pytest
from msgspec.structs import replace

from tests.support import wait_for
from trimtab_server.control import identities
from trimtab_server.control.encryption import active_key, check_key, header_of
from trimtab_server.state.errors import Forbidden
from trimtab_server.store import StoreError
from trimtab_shared.model.base import HOUR, MILLISECOND, SECOND
from trimtab_shared.model.credentials import WorkloadIdentity
from trimtab_shared.model.settings import KeyringSettings

KEYS, ROTATE = "/v1/operator/keyring/keys", "/v1/operator/keyring/rotate"
IDENTITY = "identity { env = true }"


def states(api):
    return [key["State"] for key in api.get(KEYS)]


def hurry(api, rotation_threshold):
    keyring = KeyringSettings(
        rotation_threshold=rotation_threshold, gc_threshold=0, gc_interval=50 * MILLISECOND
    )
    api.plane.settings = replace(api.plane.settings, keyring=keyring)
    api.loop.call_soon_threadsafe(api.plane.keyring.nudge)


def test_a_full_rotation_encrypts_every_variable_again(api):
    for number in range(60):  # more than one commit's worth
        api.put(f"/v1/var/v{number}", {"Items": {"n": str(number)}})
    before = api.get("/v1/var/v59")
    api.put(ROTATE, full="true")
    wait_for(lambda: not active_key(api.plane.state).rekeying)
    header = header_of(active_key(api.plane.state))
    assert all(each.encrypted.startswith(header) for each in api.plane.state.variables.values())
    after = api.get("/v1/var/v59")
    assert (after["Items"], after["ModifyTime"]) == ({"n": "59"}, before["ModifyTime"])
    with pytest.raises(StoreError, match="another encryption key"):
        check_key(api.plane.state, bytes(range(32)))


def test_a_prepublished_key_is_in_the_jwks_before_it_is_active(api):
    first = api.put(ROTATE)["Key"]["KeyID"]
    api.put(ROTATE, publish_time=time.time_ns() + HOUR)
    assert states(api) == ["prepublished", "active"]
    assert len(api.get("/.well-known/jwks.json")["keys"]) == 2
    soon = api.put(ROTATE, publish_time=time.time_ns() + SECOND // 2)["Key"]["KeyID"]
    expected = [(soon, "active"), (first, "inactive")]
    wait_for(lambda: [(key["KeyID"], key["State"]) for key in api.get(KEYS)] == expected)
    assert api.refusal("PUT", ROTATE, full="true", publish_time=1)[0] == 400
    assert api.refusal("DELETE", "/v1/operator/keyring/key/none")[0] == 404


def test_keys_rotate_by_themselves_and_only_unused_ones_are_collected(api):
    unused = api.put(ROTATE)["Key"]["KeyID"]
    encrypts = api.put(ROTATE)["Key"]["KeyID"]
    api.put("/v1/var/a", {"Items": {"a": "b"}})
    signs = api.put(ROTATE)["Key"]["KeyID"]
    api.add_node(attributes={"trimtab.credentials": "true"})
    api.run("web", task=IDENTITY)
    (alloc,) = wait_for(lambda: api.get("/v1/allocations"))

    def kept():
        return {key["KeyID"]: key["State"] for key in api.get(KEYS)}

    hurry(api, 400 * MILLISECOND)
    wait_for(lambda: unused not in kept() and len(kept()) >= 5)
    assert (kept()[encrypts], kept()[signs]) == ("inactive", "inactive")
    api.delete("/v1/job/web")
    api.report(alloc, "complete")
    wait_for(lambda: signs not in kept())
    assert api.get("/v1/var/a")["Items"] == {"a": "b"}


def test_a_dispatched_job_has_its_parents_id_and_its_token_expires(api):
    api.put(ROTATE)
    api.add_node(attributes={"trimtab.credentials": "true"})
    api.run("report", type="batch", job="parameterized {}", task=IDENTITY)
    api.put("/v1/job/report/dispatch", {})
    state = api.plane.state
    (alloc,) = wait_for(lambda: list(state.allocs.values()))
    task, now = state.profile(alloc).group.tasks[0], time.time_ns()
    claims = identities.claims_of(state, alloc, task, WorkloadIdentity(ttl=HOUR), api.config, now)
    assert claims["nomad_job_id"] == "report"
    token = identities.sign(claims, active_key(state), bytes(32))
    assert identities.verify(state, token, now).task == "main"
    with pytest.raises(Forbidden, match="expired"):
        identities.verify(state, token, now + HOUR)
    with pytest.raises(Forbidden, match='no identity "vault_default"'):
        identities.identity_of(task, "vault_default", api.config)


def test_a_task_is_placed_only_where_the_agent_can_give_it_its_tokens(api):
    api.add_node("released")
    plain = api.add_node("plain", attributes={"trimtab.credentials": "true"})
    api.run("signed", count=3, task=IDENTITY)
    api.run("sealed", task="vault {}")
    assert {alloc["NodeID"] for alloc in api.get("/v1/allocations")} == {plain}
    assert api.get("/v1/job/sealed/allocations") == []
    assert "vault.enabled" in str(api.get("/v1/job/sealed")["Unplaced"])
