from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_server.api.filters import parse_filter
from trimtab_server.state.errors import Refused

ITEM = {
    "ID": "web-1",
    "ParentID": "",
    "Priority": 50,
    "Stop": False,
    "Periodic": None,
    "ParameterizedJob": {"Payload": "optional"},
    "Tags": ["traefik.enable=true", "front"],
    "Ports": [80, 443],
    "Meta": {"team": "ops", "a.b": "dotted", "a/b": "slashed"},
    "Groups": [{"Name": "api", "Count": 2}, {"Name": "db", "Count": 0}],
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('ParentID == "" and ParameterizedJob is not nil', True),
        ("Periodic is not nil", False),
        ('Tags contains "traefik.enable=true"', True),
        ('Tags contains "traefik"', False),
        ('ID contains "eb-"', True),
        ('Tags not contains "back"', True),
        ('"front" in Tags', True),
        ("front not in Tags", False),
        ("team in Meta", True),
        ("443 in Ports", True),
        ("ID == web-1", True),
        ("ID != `web-1`", False),
        ('ID == "web\\u002d1"', True),
        ("Priority == 50 and Stop == false", True),
        ('Priority != "50"', False),
        ('ID matches "^w.b-[0-9]$"', True),
        ('ID not matches "web"', False),
        ('Meta.team == "ops"', True),
        ('Meta["a.b"] == "dotted"', True),
        ('"/Meta/a~1b" == "slashed"', True),
        ('Meta.absent == "x"', False),
        ('Meta.absent != "x"', True),
        ('Periodic.Spec == "x"', False),
        ("Groups.1.Name == db", True),
        ('Groups["0"].Count == 2', True),
        ("ParentID is empty and Tags is not empty", True),
        ("Stop == true and Stop == true or Priority == 50", True),
        ("Stop == true and (Stop == true or Priority == 50)", False),
        ("not Stop == true and not not Priority == 50", True),
        ("any Groups as g { g.Count == 0 }", True),
        ("all Groups as g { g.Count == 0 }", False),
        ('any Meta as key, value { key == "team" and value == "ops" }', True),
        ("all Periodic as p { p == 1 }", True),
    ],
)
def test_an_expression_picks_items(expression, expected):
    assert parse_filter(expression)(ITEM) is expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ID =", "column 4: expected"),
        ('ID == "open', "column 7: expected a value"),
        ("(ID == a", 'expected "\\)", but found the end'),
        ("ID == a b", 'column 9: expected "and", "or" or the end'),
        ('ID == "\\q"', "valid escapes"),
        ("Nope == 1", 'no field "Nope"; there are: ID, ParentID'),
        ("Priority == high", "a number"),
        ("Stop == 7", "true or false"),
        ("Tags == front", 'use "contains"'),
        ('ID matches "("', "not a regular expression"),
        ("(" * 100, "nested deeper than the limit of 32"),
        ("any Tags as t { " * 4, "limit of 3"),
        ("x" * 5000, "limit of 4096"),
    ],
)
def test_a_mistake_is_named(expression, message):
    with pytest.raises(Refused, match=message):
        parse_filter(expression)(ITEM)


WORDS = [*ITEM, *"and or not in is nil empty any all as matches contains 1 1.5 x".split()]  # noqa: SIM905
SIGNS = ["==", "!=", '"/"', '"a"', '"', "`", *"(){}[].,"]


@given(st.lists(st.sampled_from(WORDS + SIGNS) | st.text(max_size=3), max_size=10))
def test_any_text_is_answered_or_refused(tokens):
    with suppress(Refused):
        assert parse_filter(" ".join(tokens))(ITEM) in (True, False)
