"""A field that a secret lacks never becomes a password."""

import json

import pytest

from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import InputValue, RenderRequest

NO_LEASE = {"auth": None, "lease_id": "", "lease_duration": 0, "renewable": False, "warnings": None}
REPLY = json.dumps(NO_LEASE | {"data": {"data": {"password": "swordfish"}}}).encode()


def rendered(action):
    source = f'{{{{ with secret "db" }}}}{{{{ {action} }}}}{{{{ end }}}}'.encode()
    values = dict.fromkeys(render(RenderRequest(source)).used, InputValue(content=REPLY))
    return render(RenderRequest(source, values=values))


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (".Data.data.pasword", "to print"),
        ('index .Data.data "pasword"', "to print"),
        ('printf "postgres://app:%s@db" .Data.data.pasword', "for printf"),
        (".Data.data.pasword | toJSON", "for toJSON"),
        (".Data.password | sprig_quote", "for sprig_quote"),
        ('sprig_dict "password" .Data.data.pasword | toYAML', "for sprig_dict"),
    ],
)
def test_a_missing_field_is_an_error_wherever_it_would_become_text(action, cause):
    assert f"line 1: the value {cause} is missing" in rendered(action).error


@pytest.mark.parametrize(
    ("action", "output"),
    [
        (".Data.data.password | toJSON", b'"swordfish"'),
        ('.Data.data.user | sprig_default "app"', b"app"),
        ('or .Data.data.user "app"', b"app"),
        ("not .Data.data.user", b"true"),
        ('sprig_dict "user" nil | toJSON', b'{"user":null}'),
    ],
)
def test_an_optional_field_can_be_tested_and_replaced(action, output):
    assert rendered(action).output == output
