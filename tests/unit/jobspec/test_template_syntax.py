import json
import subprocess
import sys

import pytest

from tests.support.jobs import shell_job
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.files import check_files
from trimtab_shared.model.task import Task, Template


def problems(data, **settings):
    report = JobReport([], [])
    template = Template(data=data, destination="local/a", **settings)
    check_files(Task(name="a", templates=(template,)), report)
    assert {finding.path for finding in report.problems} <= {("Templates", 0, "EmbeddedTmpl")}
    return [finding.message for finding in report.problems]


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        ('a\n{{ env "A" ', 2, "unclosed action"),
        ("{{ if true }}\n\n", 3, "unexpected EOF"),
        ("\n{{ $x }}", 2, "$x"),
        ("{{ end }}", 1, "end"),
        ("{{" + '"\\' * 200_000, 1, "unterminated"),
        ("{{" + "/* " * 200_000, 1, "unclosed comment"),
        ("{{" + "(" * 1000 + ")" * 1000 + "}}", 1, "nesting limit"),
        ("{{1}}" * 1_000_000, 1, "limit of 250000 tokens"),
    ],
    ids=range(8),
)
def test_a_syntax_error_is_refused_with_its_line(data, line, cause):
    (problem,) = problems(data)
    assert problem.startswith(f"line {line} of the template: ")
    assert cause in problem


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ('{{ with secret "a" }}{{ .x | toJSON | plugin }}{{secret}}{{end}}', ["plugin", "secret"]),
        ('secret {{ "}} secret" }} {{ `{{ secret` }} {{/* }} {{ secret */}}', []),
        ("{{- range $secret := .connect -}} {{ scratch.Get 1e3 }} {{ end }}", []),
    ],
)
def test_each_unsupported_function_is_named_once(data, names):
    assert [problem.split('"')[1] for problem in problems(data)] == names


def test_a_template_is_read_with_its_own_delimiters():
    assert problems("{{ a [[ 1 ]]", left_delim="[[", right_delim="]]") == []
    assert len(problems("{{ a }}", left_delim="", right_delim="")) == 1


@pytest.mark.parametrize("has_template", [False, True])
def test_the_parser_is_loaded_only_for_a_template_and_the_evaluator_never(has_template):
    task = 'template {\n data = "{{ 1 }}"\n destination = "a"\n }' * has_template
    code = (
        "import json, sys; from trimtab_shared.jobspec import load_job, read_job;"
        "load_job(read_job(sys.argv[1], 'a.hcl').document); print(json.dumps([*sys.modules]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, shell_job("a", task=task)])
    modules = json.loads(printed)
    assert ("trimtab_shared.gotemplate.parser" in modules) == has_template
    assert "gotpl" not in modules
