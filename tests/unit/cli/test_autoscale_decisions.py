"""What the node autoscaler decides, whatever the provider."""

import pytest

from trimtab_cli.autoscale.decide import (
    Advice,
    GroupNode,
    GroupSettings,
    Inventory,
    NodeActions,
    decide,
    removable_since,
)

SETTINGS = GroupSettings("worker", None, calm=600, boot_timeout=900, drain_timeout=3600)


def node(name, state="ready", **fields):
    return GroupNode(name, name, "dc1", f"i-{name}", state, **fields)


def decision(nodes, needed=(), removable=(), calm=None, now=0, seen=None, **inventory):
    ready = sum(each.state == "ready" for each in nodes)
    advice = Advice(ready if seen is None else seen, needed, removable)
    size = len(nodes) + inventory.get("booting", 0)
    usual = Inventory(size, 0, {each.id for each in nodes}, fewest=1, most=10)
    calm = removable if calm is None else calm
    return decide(SETTINGS, nodes, advice, usual._replace(**inventory), calm, now)


@pytest.mark.parametrize(("booting", "added"), [(0, ["a", "b", "a"]), (1, ["b", "a"]), (3, [])])
def test_a_node_that_is_booting_is_not_asked_for_again(booting, added):
    assert list(decision([node("n1")], ["a", "b", "a"], booting=booting).add) == added


def test_nor_is_one_that_joined_after_the_advice_was_worked_out():
    assert not any(decision([node("n1"), node("n2")], ["dc1"], seen=1))


def test_the_maximum_counts_nodes_that_are_down():
    found = decision([node("n1"), node("n2", "down")], ["dc1"] * 3, most=3)
    assert (found.add, found.over_maximum) == (["dc1"], 2)


def test_the_minimum_is_filled_and_kept():
    assert decision([], fewest=2).add == ["", ""]
    nodes = [node(name) for name in "abc"]
    assert decision(nodes, removable=["c", "b", "a"], fewest=2).drain == [nodes[2]]


@pytest.mark.parametrize(
    ("last", "options"),
    [
        (node("b"), {"calm": []}),
        (node("b"), {"may_remove": {"a"}}),
        (node("b", is_eligible=False), {}),
    ],
    ids=["not calm", "protected", "ineligible"],
)
def test_a_removable_node_that_stays(last, options):
    assert not decision([node("a"), last], removable=["b"], **options).drain


def test_nodes_that_are_not_the_providers_do_not_make_up_its_minimum():
    nodes = [node("static"), node("a"), node("b")]
    found = decision(nodes, removable=["a", "b"], may_remove={"a", "b"}, size=2)
    assert found.drain == [nodes[1]]


def test_only_a_node_that_it_has_drained_itself_is_removed():
    nodes = [node("a"), node("b", "drained"), node("c", "draining"), node("d", "leaving")]
    assert decision(nodes, removable=["a"], fewest=0) == NodeActions(keep=[], remove=[nodes[1]])


def test_a_node_on_its_way_out_is_kept_before_a_new_one_is_asked_for():
    going = node("b", "drained")
    found = decision([node("a"), going], ["dc1"])
    assert found == NodeActions(keep=[(going, "it is needed again")])


def test_a_drain_that_does_not_end_is_given_up():
    stuck = node("b", "draining", drain_started=100)
    assert not decision([node("a"), stuck], now=3700).keep
    assert [kept for kept, _ in decision([node("a"), stuck], now=3701).keep] == [stuck]


def test_the_calm_period_starts_again_after_any_break():
    inventory = Inventory(3, 0, (), 1, 10)
    earlier = {"a": 1, "b": 2}
    assert removable_since(earlier, Advice(3, [], ["b", "c"]), inventory, 9) == {"b": 2, "c": 9}
    assert removable_since(earlier, Advice(3, ["dc2"], ["b"]), inventory, 9) == {}
    assert removable_since(earlier, Advice(3, [], ["b"]), inventory._replace(booting=1), 9) == {}
