"""The language of policies, and which rule counts."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_server.acl.parsing import parse_policy
from trimtab_server.acl.permissions import Permissions, matches
from trimtab_shared.hcl import HclError


def permissions(*texts):
    return Permissions(frozenset(rule for text in texts for rule in parse_policy(text)))


def namespaces(rules):
    return permissions(*(f'namespace "{name}" {{ policy = "{level}" }}' for name, level in rules))


@pytest.mark.parametrize(
    ("rules", "writes"),
    [
        ([("prod-api", "read"), ("prod-api", "write")], True),
        ([("prod-api", "write"), ("prod-api", "deny")], False),
        ([("*", "write"), ("prod-api", "read")], False),
        ([("*", "deny"), ("prod-api", "write")], True),
        ([("*", "write"), ("prod-*", "read")], False),
        ([("*-api", "deny"), ("prod-*", "write")], True),
        ([("*i", "read"), ("p*", "write")], True),
        ([("prod", "write")], False),
    ],
)
def test_the_closest_rule_counts_and_deny_wins_among_equals(rules, writes):
    for order in (rules, rules[::-1]):
        assert namespaces(order).allows("namespace", ["submit-job"], "prod-api") is writes


def test_write_grants_neither_variables_nor_a_shell_on_the_host():
    write = namespaces([("default", "write")])
    assert write.allows("namespace", ["alloc-exec"], "default")
    assert not write.allows("namespace", ["alloc-node-exec"], "default")
    assert not write.allows("variables", ["read"], "default", "nomad/jobs")


def test_a_denied_namespace_hides_its_variables():
    granted = permissions(
        'namespace "*" { variables { path "*" { capabilities = ["read"] } } }',
        'namespace "prod" { policy = "deny" }',
    )
    assert granted.allows("variables", ["list"], "dev", "a/b")
    assert not granted.allows("variables", ["read"], "prod", "a/b")


@pytest.mark.parametrize(
    "text",
    [
        'namespace default { policy = "read" }',
        '{"namespace": {"default": {"policy": "read"}}}',
        '{"namespace": [{"default": [{"policy": "read"}]}]}',
    ],
)
def test_each_spelling_gives_the_same_rules(text):
    assert parse_policy(text) == parse_policy('namespace "default" { policy = "read" }')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "at least one rule"),
        ('namespace { policy = "read" }', "takes one label"),
        ("node {}", "needs a policy"),
        ('node { policy = "denied" }', 'rules:1:17: unknown policy "denied"'),
        ('node { policy = ["read"] }', "unknown policy"),
        ('namespace "a" { capabilities = ["read-jobs"] }', '"read-job"'),
        ('namespace "a" { capabilities = "deny" }', "must be a list"),
        ('namespace "a" { polcy = "deny" }', '"policy"'),
        ('namespace "a b" { policy = "deny" }', "could match no namespace"),
        ('namespace "a" { variables { path "/a" {} } }', "could match no path"),
        ('node { policy = file("rules.hcl") }', "file"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, cause):
    with pytest.raises(HclError, match=re.escape(cause)):
        parse_policy(text)


@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_a_star_stands_for_any_run(pattern, text):
    assert matches(pattern, text) == bool(re.fullmatch(pattern.replace("*", ".*"), text))
