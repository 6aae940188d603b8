import json

import pytest

from tests.unit.jobspec.samples import FULL, job_text
from trimtab_shared.hcl import HclError
from trimtab_shared.jobspec import JobError, read_job


def meta_x(top, expression="var.v", **inputs):
    text = job_text(top=top, job=f"meta {{ x = jsonencode({expression}) }}")
    return json.loads(read_job(text, "j.hcl", **inputs).document["Meta"]["x"])


def task_of(**parts):
    return read_job(job_text(**parts), "j.hcl").document["TaskGroups"][0]["Tasks"][0]


def test_a_flag_wins_over_a_file_and_a_file_over_the_environment():
    top, inputs = 'variable "v" { default = "default" }', {}
    assert meta_x(top) == "default"
    for name, value, expected in [
        ("environ", {"NOMAD_VAR_v": "environment", "NOMAD_VAR_other": ""}, "environment"),
        ("var_files", [("a", b'v = "first"'), ("b.json", b'{"v": "second"}')], "second"),
        ("variables", {"v": "${flag}"}, "${flag}"),
    ]:
        inputs[name] = value
        assert meta_x(top, **inputs) == expected


@pytest.mark.parametrize(
    ("declaration", "flag", "expected"),
    [
        ("", "[1]", "[1]"),
        ("type = number", "08", 8),
        ("default = 1", "2", 2),
        ("type = bool", "true", True),
        ("type = set(string)", '["b", 1, "b"]', ["1", "b"]),
        ("type = map(number)", '{ a = "1" }', {"a": 1}),
        ("type = list(object({ a = string }))", "[{ a = 1, b = 2 }]", [{"a": "1"}]),
    ],
)
def test_a_flag_is_read_by_its_variable_s_type(declaration, flag, expected):
    assert meta_x(f'variable "v" {{ {declaration} }}', variables={"v": flag}) == expected


def test_locals_may_come_in_any_order():
    top = "locals { c = local.b * 2 }; variables { a = 1 }; locals { b = var.a + 1 }"
    assert meta_x(top, "local.c") == 4
    chain = ";".join(f"n{n} = local.n{n + 1} + 1" for n in range(2000))
    assert meta_x(f"locals {{ {chain}; n2000 = 0 }}", "local.n0") == 2000


POSITIVE = 'validation { condition = var.v > 0; error_message = "Must be positive." }'


@pytest.mark.parametrize(
    ("top", "inputs", "message"),
    [
        ('variable "v" {}', {}, 'j.hcl:1:1: no value for the variable "v"'),
        ('variable "vv" { default = 1 }', {}, 'did you mean "vv"'),
        ('variable "v" { type = "string" }', {}, "without quotes"),
        ('variable "v" { default = 1 }', {"variables": {"v": "a"}}, "-var v:1:1.*a number"),
        ('variable "v" { default = 1 }', {"variables": {"w": "1"}}, 'no variable "w"'),
        ('variable "v" { default = 1 }', {"var_files": [("f", b"\nw = 1")]}, "f:2:1: .*no var"),
        (f'variable "v" {{ default = 0; {POSITIVE} }}', {}, "Must be positive"),
        ('variable "v" {}; variables { v = 1 }', {}, "declared twice"),
        ('variable "v" {}', {"var_files": [("f", b"v = nginx")]}, "put text in quotes"),
        ("variables { a = 1; v = var.a }", {}, '"var" is not known here'),
        ("locals { a = local.b; b = local.a }", {}, "circle"),
        ('job "other" {}', {}, "this has 2"),
    ],
)
def test_mistakes_with_variables(top, inputs, message):
    with pytest.raises(HclError, match=message):
        meta_x(top, **inputs)


def test_unless_strict_a_variable_file_may_set_more():
    assert meta_x('variable "v" {}', var_files=[("f", b"v = 1\nw = 2")], strict=False) == 1


def test_dynamic_blocks_keep_their_order_and_may_nest():
    group = """network { port "a" {}
      dynamic "port" { for_each = { c = 3, b = 2 }; labels = [port.key]
        content { to = port.value } }
      port "d" {} }
    dynamic "service" { for_each = ["x"]; iterator = s
      content { dynamic "check" { for_each = [7]
        content { name = "${s.value}${check.value}" } } } }"""
    document = read_job(job_text(group=group), "j.hcl").document["TaskGroups"][0]
    ports = document["Networks"][0]["DynamicPorts"]
    assert [(p["Label"], p["To"]) for p in ports] == [("a", 0), ("b", 2), ("c", 3), ("d", 0)]
    assert document["Services"][0]["Checks"][0]["Name"] == "x7"


def test_a_block_may_be_written_as_an_attribute():
    as_blocks = task_of(task="env { A = 1 }; resources { cpu = 5 }", config="labels { a = 1 }")
    assert as_blocks["Env"] == {"A": "1"}
    assert as_blocks["Config"]["labels"] == [{"a": 1}]
    assert as_blocks == task_of(
        task="env = { A = 1 }; resources = { cpu = 5 }", config="labels = { a = 1 }"
    )


def test_a_task_outside_a_group_gets_a_group_of_its_name():
    groups = read_job(job_text(job='task "alone" {}'), "j.hcl").document["TaskGroups"]
    assert [(g["Name"], g["Tasks"][0]["Name"]) for g in groups] == [("alone", "alone"), ("g", "t")]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("resources { memroy = 1 }", 'j.hcl:12:19: .*no key "memroy"; did you mean "memory"'),
        ('kill_timeout = "30"', 'has no unit; add one, as in "30s"'),
        ('kill_timeout = "1d"', 'unknown unit "d"'),
        ("resources { cpu = 1.5 }", "cpu: expected a whole number"),
        ("resources {}; resources {}", "only one resources"),
        ('resources "a" {}', "takes no label"),
        ("user {}", "not a block"),
        ("env { a {} }", "only lines of NAME = VALUE"),
        ('dynamic "template" { for_each = range(1001); content {} }', "limit of 1,000"),
    ],
)
def test_mistakes_in_blocks(task, message):
    with pytest.raises(HclError, match=message):
        task_of(task=task)


@pytest.mark.parametrize("wrap", [lambda job: job, lambda job: {"Job": job}])
def test_json_gives_the_same_job(wrap):
    file = read_job(FULL, "j.hcl")
    again = read_job(json.dumps(wrap(file.document)), "j.json")
    assert (file.format, again.format) == ("hcl2", "json")
    assert again.check().job == file.check().job


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (job_text(group="count = -1"), 'j:5:5: group "g": count must be'),
        (job_text(config="prots = []"), 'j:10:9: group "g", task "t", config: unknown key'),
        (job_text(config="logging { typo = 1 }"), "j:10:19: "),
        (job_text(job="update { canary = -1 }"), 'j:3:12: group "g", update: canary'),
        (job_text(job='vault { cluster = "a" }'), 'j:3:11: group "g", task "t", vault: '),
        (job_text(group='network { port "a" { static = 1e5 } }'), "j:5:26: "),
        ('{"id": "j",\n "taskgroups": [{"count": "2"}]}', "j:2:18: group: Count must be"),
    ],
)
def test_a_problem_points_at_where_it_was_written(text, start):
    with pytest.raises(JobError) as caught:
        read_job(text, "j").check()
    assert caught.value.problems[0].startswith(start)
