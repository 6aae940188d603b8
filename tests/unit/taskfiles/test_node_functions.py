"""`node`, `nodes` and `sockaddr` on a node with no Consul, and what Consul's functions hide."""

import msgspec
import pytest

from tests.unit.taskfiles.rendering import instance, outcome_of
from trimtab_agent.templates.consul_replies import KvEntry
from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import InputKey, InputValue, RenderRequest

SERVICES = "{{ range .Services }} {{ .Service }}:{{ .Port }}{{ .Tags }}{{ end }}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ range nodes }}{{ .Node }}={{ .Address }} {{ end }}", "east=10.0.0.2 west=10.0.0.1 "),
        ('{{ range nodes "@dc2" }}{{ .ID }} {{ .Datacenter }}{{ end }}', "n2 dc2"),
        ('{{ len (nodes "@nowhere") }}', "0"),
        ("{{ with node }}{{ .Node.Node }}" + SERVICES + "{{ end }}", "west db:1[] web:2[a b]"),
        ('{{ with node "east" }}{{ .Node.Address }}' + SERVICES + "{{ end }}", "10.0.0.2"),
        ('{{ with node "east@dc1" }}found{{ else }}none{{ end }}', "none"),
        ('{{ with node "north" }}found{{ else }}none{{ end }}', "none"),
        (
            '{{ sockaddr `GetAllInterfaces | include "network" "127.0.0.1/32" | attr "address"` }}',
            "127.0.0.1",
        ),
    ],
)
def test_output(template, expected):
    outcome = outcome_of(template, services=[instance("web", 2, ("b", "a")), instance("db", 1)])
    assert (outcome.error, outcome.output) == ("", expected.encode())


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("GetPrivatIP", 'do not know "GetPrivatIP"'),
        ('GetInterfaceIP "^absent$"', "finds no address on this host"),
        ("GetAllInterfaces", "gives a list"),
        ("", "do not know"),
    ],
)
def test_a_wrong_address_template_fails_the_render(expression, cause):
    outcome = outcome_of(f"{{{{ sockaddr `{expression}` }}}}")
    assert outcome.output is None
    assert cause in outcome.error


@pytest.mark.parametrize("function", ["ls", "tree"])
def test_an_error_does_not_repeat_the_value_of_a_listed_key(function):
    listed = InputValue(content=msgspec.msgpack.encode([KvEntry("app/word", b"swordfish")]))
    template = f'{{{{ range {function} "app" }}}}{{{{ sprig_fail .Value }}}}{{{{ end }}}}'
    values = {InputKey("Consul keys", "app"): listed}
    error = render(RenderRequest(template.encode(), values=values, has_consul=True)).error
    assert "[redacted]" in error
    assert "swordfish" not in error
