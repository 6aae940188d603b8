"""Answers about the whole cluster name no job of a namespace that the token may not read."""

import json

from tests.support import wait_for

RULES = """
namespace "default" { policy = "write" }
node { policy = "read" }
operator { policy = "write" }
"""


def test_another_namespaces_jobs_are_counted_and_not_named(api):
    api.put("/v1/namespace/private", {"Name": "private"})
    node = api.add_node(memory=1000)
    job = 'namespace = "private"\npriority = 10\nmeta { trimtab_move = "never" }'
    api.run("merger", job=job, memory=900)
    api.run("merger-large", job=job, memory=10**6)
    (alloc,) = wait_for(lambda: api.get("/v1/allocations", namespace="private"))
    api.report_healthy(alloc)
    holder = api.holder(RULES)

    def compare(ask):
        wait_for(lambda: "merger" in json.dumps(ask(api)))
        answer = ask(holder)
        assert "merger" not in json.dumps(answer)
        return answer

    urgent = {"Job": api.job("urgent", memory=900)}
    plan = compare(lambda client: client.put("/v1/job/urgent/plan", urgent))
    assert plan["Annotations"]["DesiredTGUpdates"]["main"]["Preemptions"] == 1
    assert len(compare(lambda client: client.get("/v1/operator/capacity"))["Unplaceable"]) == 1
    assert compare(lambda client: client.put("/v1/operator/rebalance", {"DryRun": True}))["Stays"]

    api.run("modest", job="priority = 10", memory=900)
    wait_for(lambda: "of other namespaces" in json.dumps(holder.get("/v1/job/modest/why")))

    api.put(f"/v1/node/{node}/drain", {"DrainSpec": {"Deadline": 3600 * 10**9}})
    assert len(compare(lambda client: client.get(f"/v1/node/{node}"))["DrainBlockers"]) == 1


def test_a_policy_cannot_pretend_to_deny_a_node_pool(api):
    rules = {"Rules": 'node_pool "gpu" { policy = "deny" }'}
    status, text = api.refusal("PUT", "/v1/acl/policy/pools", rules)
    assert (status, "cannot deny a node pool" in text) == (400, True)
