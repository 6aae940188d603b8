"""Parses a template's `data`, so that its errors show before the job is placed."""

from trimtab_shared.gotemplate.parser import parse
from trimtab_shared.gotemplate.syntax import TemplateSyntaxError
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.model.task import Template
from trimtab_shared.template_functions import SUPPORTED, VAULT_FUNCTIONS

MAX_TOKENS = 250_000  # the server parses templates too, and unlike a render has no memory limit


class _AnyFunction:
    """Lets the parser go on past unsupported functions, so that all of them are reported."""

    def __init__(self) -> None:
        self.unsupported: dict[object, None] = {}
        self.of_vault: dict[object, None] = {}

    def __contains__(self, name: object) -> bool:
        if name not in SUPPORTED:
            self.unsupported[name] = None
        elif name in VAULT_FUNCTIONS:
            self.of_vault[name] = None
        return True


def check_template_syntax(template: Template, report: JobReport, *, has_vault: bool) -> None:
    functions = _AnyFunction()
    delimiters = (template.left_delim or "{{", template.right_delim or "}}")
    try:
        parse(template.data, functions, delimiters, MAX_TOKENS)
    except TemplateSyntaxError as error:
        report.refuse(f"line {error.line} of the template: {error}", "EmbeddedTmpl")
    for name in functions.unsupported:
        report.refuse(f'trimtab does not support the template function "{name}"', "EmbeddedTmpl")
    for name in () if has_vault else functions.of_vault:
        report.refuse(f'the template function "{name}" needs a vault block', "EmbeddedTmpl")
