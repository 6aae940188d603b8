import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.taskfiles.rendering import instance, outcome_of
from trimtab_agent.templates.env_file import parse_env_file
from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.language.rendering import functions
from trimtab_agent.templates.messages import InputKey, RenderRequest
from trimtab_shared.gotemplate.built_in import BUILT_IN
from trimtab_shared.template_functions import SUPPORTED

# What Nomad 1.11.3 made of each template, given the cluster in rendering.py; null where it failed.
NOMAD = json.loads(Path(__file__).with_name("nomad_outputs.json").read_text())
KEYS = {
    "app": {"value": "short", "blank": ""},
    "app/db": {"host": "h", "port": "1"},
    "apple": {"x": "no"},
}


def text(template, **settings):
    outcome = outcome_of(template, **settings)
    assert outcome.output is not None, outcome
    return outcome.output.decode()


@pytest.mark.parametrize("case", NOMAD, ids=lambda case: case["template"][:40])
def test_output_is_nomads(case):
    output = outcome_of(case["template"]).output
    assert case["output"] == (None if output is None else output.decode())


def test_the_list_for_validation_is_what_exists():
    existing = {*functions(Reads(RenderRequest(b""))), *BUILT_IN, "and", "or", "executeTemplate"}
    assert existing - SUPPORTED == {"sprig_bcrypt", "sprig_htpasswd"}
    assert SUPPORTED.issubset(existing)


def test_a_defined_template_gives_its_output_as_a_value():
    defined = '{{ define "a" }}é{{ . }}{{ end }}{{ define "b" }}b{{ end }}'
    used = '<{{ executeTemplate "a" 1 | toUpper }}{{ executeTemplate "b" | len }}>'
    assert text(defined + used) == "<É11>"
    endless = '{{ define "a" }}{{ executeTemplate "a" }}{{ end }}{{ template "a" }}'
    assert "nests too deeply" in outcome_of(endless).error


def test_delimiters():
    assert text("{{ a }}[[ 1 ]]", delimiters=("[[", "]]")) == "{{ a }}1"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ('{{ key "app/db/host" }} {{ key "/app" }} {{ key "app/blank" }}.', "h short ."),
        ('{{ keyOrDefault "app/db/x" "d" }} {{ keyOrDefault "app/db/port@dc1" "d" }}', "d 1"),
        ('{{ keyExists "app/db/host" }} {{ keyExists "no/such" }}', "true false"),
        ('{{ range ls "app/db/" }}{{ .Key }}={{ .Value }} {{ end }}', "host=h port=1 "),
        ('{{ range tree "app" }}{{ .Key }} {{ end }}', "blank db/host db/port value "),
        ('{{ (tree "app" | explode).db | toJSON }}', '{"host":"h","port":"1"}'),
        ('{{ range $k, $v := tree "app" | byKey }}{{ $k }} {{ len $v }}{{ end }}', "db 2"),
    ],
)
def test_keys_are_items_of_variables(template, expected):
    assert text(template, variables=KEYS) == expected


def test_consuls_service_functions():
    services = [instance("db", 2, ("main",), "dc2", {"v": "9"}), instance("db", 1)]
    for query, ports in {
        '"db"': "12",
        '"main.db"': "2",
        '"db@dc1"': "1",
        '"db|any"': "12",
        '"db" "passing, warning"': "12",
        '"db|critical"': "",
    }.items():
        template = "{{ range service " + query + " }}{{ .Port }}{{ end }}"
        assert text(template, services=services) == ports
    template = """{{ range services }}{{ .Name }}{{ .Tags }}{{ end }}
        {{- range $v, $all := service "db" | byMeta "v" }} {{ $v }}{{ end }}
        {{- with index (service "db") 1 }} {{ .Node }} {{ .ServiceMeta.v }}{{ end }}"""
    assert text(template, services=services) == "db[main] 9 _no_v_ n1 9"


def test_rendezvous_spreads_callers_and_moves_only_those_that_must():
    template = (
        "{{ range $n := loop 200 }}"
        '{{ range nomadService 1 (print $n) "db" }}{{ .Port }}{{ end }}{{ end }}'
    )
    before, after = (
        text(template, services=[instance("db", port) for port in range(count)]) for count in (4, 3)
    )
    assert min(before.count(port) for port in "0123") > 30
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {"3"}


@pytest.mark.parametrize(
    ("template", "awaited"),
    [
        (
            '{{ (nomadVar "a").x }}{{ key "b/c" }}',
            [InputKey("variable", "a"), InputKey("variable", "b")],
        ),
        ('{{ key "nomad/jobs/lacking" | parseJSON | len }}', [InputKey("variable", "nomad/jobs")]),
        ('{{ nomadVarListSafe "a" }}', [InputKey("variables", "a")]),
        (
            '{{ safeLs "a" }}{{ safeTree "a" }}',
            [InputKey("variable", "a"), InputKey("variables", "a")],
        ),
        ('{{ (index (service "db") 0).Port }}', [InputKey("service", "db")]),
        ('{{ file "local/a" }}', [InputKey("file", "local/a")]),
    ],
)
def test_what_is_waited_for(template, awaited):
    outcome = outcome_of(template)
    assert (outcome.output, outcome.error, list(outcome.awaited)) == (None, "", awaited)


@pytest.mark.parametrize(
    ("template", "error"),
    [
        ("é\n\n{{ divide 0 1 }}", "line 3: divide: "),
        ("\n{{ plugin }}", "line 2: function 'plugin' not defined"),
        ("{{ scratch.values }}", "has no field values"),
        ("{{ scratch.__class__ }}", "has no field __class__"),
        ('{{ (nomadVar "nomad/jobs").user | toUpper }}', ".Value"),
        ('{{ nomadVar "a@other" }}', "its own namespace"),
        ('{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}', "nests too deeply"),
        ('{{ range 17 }}{{ sprig_repeat 1000000 "a" }}{{ end }}', "larger than 16777216 bytes"),
        ("{{ range loop 999999999999 }}{{ end }}", "more than 2000000 steps"),
    ],
)
def test_errors_name_the_cause(template, error):
    assert error in outcome_of(template).error


def test_missing_keys_can_be_errors():
    assert 'no key "x"' in outcome_of('{{ (nomadVar "nomad/jobs").x }}', strict=True).error


@pytest.mark.parametrize("function", ["sprig_fail", "parseInt", "parseYAML", "loop", "service"])
def test_errors_hold_no_secret(function):
    template = '{{ key "a/b" | ' + function + " }}"
    error = outcome_of(template, variables={"a": {"b": "hunter2: '\n"}}).error
    assert error
    assert "hunter2" not in error


PIECES = """{{ }} {{- -}} ( ) | . .a $ $x := = , " ` ' \\ 1 -1 0x1e 1e999 2i nil "a" "\\xff" é /* */
    if else end range with break define template block index printf slice toJSON scratch and
    sprig_list nomadVar service""".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_no_template_crashes_the_renderer(pieces):
    template = "{{ " + " ".join(pieces) + " }}"
    outcome = outcome_of(template)
    assert (outcome.output is not None) + bool(outcome.error) + bool(outcome.awaited) == 1


def test_env_files():
    lines = rb"""
        # a comment
        export A = plain text  # another
        B="two\nlines \"\u00e9\" #"
        C='a\n' "b"c
        D=
        E=a=b
    """
    expected = {"A": "plain text", "B": 'two\nlines "é" #', "C": "a\\n bc", "D": "", "E": "a=b"}
    assert parse_env_file(lines) == expected


@pytest.mark.parametrize("line", [b"hunter2", b'A="hunter2', b'A="hunter2\\q"', b"A=hunter2\xff"])
def test_errors_in_env_files_give_only_the_line(line):
    with pytest.raises(ValueError, match=r"^line 2 of the output: (?!.*hunter2)"):
        parse_env_file(b"OK=1\n" + line)
