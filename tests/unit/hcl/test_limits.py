"""No input crashes or hangs the reader."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import trials
from trimtab_shared.hcl import HclError, job_scope, parse, syntax
from trimtab_shared.hcl.functions import FUNCTIONS
from trimtab_shared.hcl.source import MAX_DEPTH

fuzz = settings(
    max_examples=trials(300, 20_000),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)


def evaluate(text):
    return [each.value(job_scope()) for each in parse(text, "t").attributes.values()]


def nest(wrapper, core, depth):
    for _ in range(depth):
        core = wrapper.replace("@", core)
    return core


LARGE = 'indent(900000, "\\n")'
EXCESSIVE = {
    "size": '"' + "a" * 3_000_000 + '"',
    "tokens": "[" + "1," * 200_000 + "]",
    "brackets": "[" * 10_000,
    "negations": "!" * 10_000 + "true",
    "conditionals": "true ? 1 : " * 10_000 + "1",
    "strings": '"${' * 10_000,
    "directives": '"' + "%{if true}" * 10_000 + '"',
    "splats": "{a = 1}" + "[*]" * 10_000,
    "loops": nest("[for a in range(1000) : @]", "1", 3),
    "loops in try": "try(" + nest("[for a in range(1000) : @]", "1", 3) + ", 1)",
    "errors": nest("[for a in range(1000) : can(@)]", "{abc = 1}.abd", 2),
    "fractions": nest("[for a in range(1000) : @]", "1 / 3", 2),
    "shared lists": nest("[for a in [@] : [a, a, a, a, a, a]][0]", "1", 15),
    "doubled text": nest('[for a in [@] : "${a}${a}${a}${a}${a}${a}"][0]', '"x"', 15),
    "replace": f'replace({LARGE}, " ", {LARGE})',
    "join": f"join({LARGE}, range(1000))",
    "indent": 'indent(1e12, "a")',
    "format": 'format("%999999999s", "a")',
    "regex": f'regex_replace({LARGE}, " *x| ", "")',
    "product": "setproduct(range(1000), range(1000), range(1000))",
    "bcrypt": 'bcrypt("a", 31)',
    "yaml aliases": 'yamldecode("a0: &a0 1\\n'
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\\n" for n in range(30))
    + '")',
}


@pytest.mark.parametrize("name", EXCESSIVE)
def test_input_past_a_limit_is_refused(name):
    with pytest.raises(HclError, match="limit"):
        evaluate("x = " + EXCESSIVE[name])


@pytest.mark.parametrize("start", ["x = ", '{"x": '])
@pytest.mark.parametrize("value", ["[" + "1," * 130_000, "[" + "1," * 20_000 + "[" * 50], ids=len)
def test_a_long_file_is_refused_before_it_is_parsed(start, value, monkeypatch):
    monkeypatch.delattr(syntax, "Literal")
    with pytest.raises(HclError, match="limit"):
        parse(start + value, "t")


def test_brackets_in_strings_and_comments_are_not_nesting():
    line = 'a%d = ["[[${"(("}{{", <<E\n[[ $${ ${1} E\nE\n] # [[\n'
    assert len(evaluate("".join(line % number for number in range(1000)))) == 1000


@pytest.mark.parametrize(
    "wrapper", ['"a${@}"', "[for a in @ : a]", "try(@)[*] == [] ? null : null", "try(@)"]
)
def test_the_deepest_input_allowed_fits_the_stack(wrapper):
    core = '"a"' if wrapper.startswith('"') else "[1]"
    assert len(evaluate("x = " + nest(wrapper, core, MAX_DEPTH - 2))) == 1


def test_long_runs_of_operators_are_not_deep():
    assert evaluate("x = " + " + ".join(["1"] * 20_000)) == [20_000]


FRAGMENTS = [
    *'{}[]()"$%~\\?:,.*=!<>-+/#\n ',
    *["${", "%{", "~}", "if ", "else", "endif", "for ", " in ", "endfor", "=>", "...", "&&", "/*"],
    *[
        "<<E\n",
        "<<-E\n",
        "\nE\n",
        "a",
        "x = ",
        "1",
        "1e999",
        "0.5",
        "true",
        "null",
        "upper(",
        '"a"',
    ],
]


@pytest.mark.soak
@fuzz
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join) | st.text(), st.binary())
def test_any_text_is_read_or_refused(text, data):
    for source in (text, "x = " + text, f'x = "{text}"', '{"x": ' + text, data):
        try:
            evaluate(source)
        except HclError as error:
            assert str(error).encode().startswith(b"t:")  # noqa: PT017


ATOMS = st.sampled_from(
    [
        *["null", "true", "0", "1", "-1", "2", "0.5", "64", "1e30", "-1e300", "1e-300", "[]", "{}"],
        *['""', '"a"', '"1"', '"%v"', '"%5.2f%s"', '"%[2]d%"', '"(a*)"', '"$1"', '"\\u0000"'],
        *['"10.0.0.0/8"', '"::/0"', '"9999-12-31T23:00:00Z"', '"9000h"', '"a,b\\n1,2"', '"[{"'],
        *['"a: &b [*b]"', '"? [a]\\n: 1"', '"\\"\\\\ud800\\""', '"dns"', "meta.a", "v"],
    ]
)
FORMS = [
    *["[@, @]", "{a = @, b = @}", "{(@) = @}", "(@ ? @ : @)", "@[@]", "@[*].a", "(-@)", '"a${@}"'],
    *["[for v in @ : @ if @]", "{for v in @ : @ => @...}", "convert(@, set(any))"],
    *[f"(@ {symbol} @)" for symbol in ("+", "*", "/", "%", "<", "==", "&&")],
]


def compound(inner):
    def fill(form, arguments):
        for argument in arguments:
            form = form.replace("@", argument, 1)
        return form

    return st.builds(fill, st.sampled_from(FORMS), st.tuples(inner, inner, inner))


EXPRESSIONS = st.recursive(ATOMS, compound, max_leaves=6)


@pytest.mark.soak
@settings(fuzz, max_examples=trials(300, 4000))  # each example calls every function
@given(st.lists(EXPRESSIONS, min_size=1, max_size=3))
def test_every_function_takes_any_arguments_or_refuses_them(arguments):
    for name in FUNCTIONS.keys() - {"bcrypt"}:
        with suppress(HclError):
            (value,) = evaluate(f"x = jsonencode({name}({', '.join(arguments)}))")
            assert value.encode()
