"""The template language alone. taskfiles/test_language.py compares its output with Nomad's."""

import subprocess
import sys

import pytest

from trimtab_shared.gotemplate.built_in import BUILT_IN
from trimtab_shared.gotemplate.evaluator import TemplateExecutionError, execute
from trimtab_shared.gotemplate.parser import BUILT_IN_NAMES, parse
from trimtab_shared.gotemplate.syntax import TemplateSyntaxError

JOB = {"ID": "web", "Stop": False, "Meta": None, "Groups": [{"Name": "a"}, {"Name": "b"}]}


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("{{ .ID }} {{ $.Stop }} {{ .Meta }}", "web false <no value>"),
        ("{{ .Missing.Deeper }}", "<no value>"),
        ("{{ range $i, $g := .Groups }}{{ $i }}{{ $g.Name }}{{ end }}", "0a1b"),
        ("{{ .Groups }}", "[map[Name:a] map[Name:b]]"),
        ("{{ if .Stop }}a{{ else if .ID }}b{{ else }}c{{ end }}", "b"),
        ("a \n{{- /* b */ -}} c {{- 1 -}} d {{-1}}", "ac1d -1"),
        ("{{ 0x1e }} {{ 017 }} {{ 0b11 }} {{ 1_0 }} {{ 0x1p-2 }} {{ 'a' }}", "30 15 3 10 0.25 97"),
        (r'{{ "\xc3\xa9\u00e9\101" }} {{ len "é" }}', "ééA 2"),
        ('{{ printf "%s %03d" "{{ .ID }}" 7 }} {{ print nil }}', "{{ .ID }} 007 <nil>"),
    ],
)
def test_output(source, output):
    assert execute(parse(source), {}, dot=JOB).decode() == output


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("é\n{{ .a", 2, "unclosed action"),
        ("{{ if 1 }}\n\n", 3, "unexpected EOF"),
        ("{{ end }}", 1, "unexpected end"),
        ("{{ with $x := 1 }}{{ end }}\n{{ $x }}", 2, "undefined variable '$x'"),
        ("{{ secret }}", 1, "function 'secret' not defined"),
        ("{{ break }}", 1, "break outside range"),
        ('{{ "a }}', 1, "unterminated quoted string"),
        (r'{{ "\q" }}', 1, "invalid quoted literal"),
        ("{{ 09 }}", 1, "bad number syntax: '09'"),
        ("{{ 1 | 2 }}", 1, "non executable command in pipeline stage 2"),
        ("{{ if 1 }}" * 101, 1, "template nesting limit exceeded"),
        ("{{" + "(" * 101 + "1" + ")" * 101 + "}}", 1, "template nesting limit exceeded"),
        ("{{ if 1 }}" + "{{ else if 1 }}" * 5000, 1, "template nesting limit exceeded"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_syntax_error_has_its_line_and_cause(source, line, cause):
    with pytest.raises(TemplateSyntaxError) as caught:
        parse(source)
    assert (caught.value.line, str(caught.value)) == (line, cause)


def test_a_template_nested_to_the_limit_runs():
    action = "{{" + "(" * 100 + "1" + ")" * 100 + "}}"
    assert execute(parse("{{ if 1 }}" * 100 + action + "{{ end }}" * 100), {}) == b"1"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ double }}", "wrong number of args for double: want 1 got 0"),
        ("{{ double true }}", "argument 1 to double: expected int, got bool"),
    ],
)
def test_arguments_are_checked_against_the_signature(source, cause):
    def double(number: int):
        return 2 * number

    with pytest.raises(TemplateExecutionError, match=cause):
        execute(parse(source, ["double"]), {"double": double})


def test_the_parser_knows_every_built_in_function():
    assert {*BUILT_IN, "and", "or"} == BUILT_IN_NAMES


def test_the_parser_does_not_load_gotpl():
    code = "import sys, trimtab_shared.gotemplate.parser; sys.exit('gotpl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
