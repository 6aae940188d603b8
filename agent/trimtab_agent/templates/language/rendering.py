"""One render: the language, the helpers and the inputs, put together."""

import fnmatch
from functools import lru_cache, partial

from trimtab_agent.templates.language.catalogue import Catalogue
from trimtab_agent.templates.language.consul import ConsulFunctions, key_values
from trimtab_agent.templates.language.encodings import ENCODINGS
from trimtab_agent.templates.language.helpers import HELPERS, Scratch
from trimtab_agent.templates.language.nodes import Nodes
from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.language.sprig import SPRIG
from trimtab_agent.templates.language.variables import Variables
from trimtab_agent.templates.language.vault import VaultFunctions, secret_texts
from trimtab_agent.templates.messages import (
    MAX_MEMORY_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_STEPS,
    RenderRequest,
    RenderResult,
)
from trimtab_shared.gotemplate.evaluator import TemplateExecutionError, execute
from trimtab_shared.gotemplate.parser import parse
from trimtab_shared.gotemplate.syntax import TemplateSyntaxError
from trimtab_shared.gotemplate.values import Functions
from trimtab_shared.template_functions import SUPPORTED

_MESSAGE_CHARACTERS = 500
_SHORTEST_SECRET = 4  # redacting every "1" would only make the message unreadable
# Functions that test a value, choose another in its place, or pass it on as still missing.
_ACCEPT_MISSING = {
    *("not", "eq", "ne", "index", "in", "executeTemplate"),
    *("contains", "containsAll", "containsAny", "containsNone", "containsNotAll"),
    *("sprig_all", "sprig_any", "sprig_coalesce", "sprig_default", "sprig_empty", "sprig_ternary"),
    *("sprig_deepEqual", "sprig_has", "sprig_mustHas", "sprig_kindIs", "sprig_kindOf"),
    *("sprig_typeIs", "sprig_typeIsLike", "sprig_typeOf"),
}

_parse = lru_cache(maxsize=2)(parse)  # a template is rendered again as its inputs arrive


def functions(reads: Reads) -> Functions:
    scratch = Scratch()
    inputs = reads.functions() | Catalogue(reads).functions() | Variables(reads).functions()
    inputs |= VaultFunctions(reads).functions()
    inputs |= Nodes(reads).functions()
    if reads.has_consul:
        inputs |= ConsulFunctions(reads).functions()
    return SPRIG | HELPERS | ENCODINGS | inputs | {"scratch": lambda: scratch}


def render(request: RenderRequest) -> RenderResult:
    """Render once. A template's failure is returned in the result, and never raised."""
    try:
        source = request.source.decode()
    except UnicodeDecodeError as invalid:
        return RenderResult(error=f"the template is not UTF-8, at byte {invalid.start}")
    reads = Reads(request)
    output, error = None, ""
    try:
        template = _parse(source, SUPPORTED, request.delimiters)
        if denial := _find_denied_call(source, request):
            return RenderResult(error=denial)
        output = execute(
            template,
            functions(reads),
            missing_key="error" if request.strict else "zero",
            max_steps=MAX_STEPS,
            max_output_bytes=MAX_OUTPUT_BYTES,
            on_missing=partial(_refuse_missing, reads),
        )
    except (TemplateSyntaxError, TemplateExecutionError) as failure:
        error = f"line {failure.line}: {_redacted(str(failure), request)}"
        if isinstance(failure.__cause__, TypeError) and "got VariableItem" in error:
            error += " (an item's text is its .Value)"
        if isinstance(failure.__cause__, IndexError):
            reads.awaited |= reads.empty_services  # as in `index (service "db") 0`
    except (MemoryError, RecursionError):
        error = f"rendering nests too deeply, or takes more than {MAX_MEMORY_BYTES} bytes of memory"
    used = tuple(reads.used)
    warnings = tuple(reads.warnings)
    if reads.awaited:  # an error may only be due to an input that was read as empty
        return RenderResult(awaited=tuple(sorted(reads.awaited)), used=used, warnings=warnings)
    return RenderResult(output, error, used=used, warnings=warnings, inputs_digest=reads.digest())


def _refuse_missing(reads: Reads, function: str) -> None:
    """A mistyped field of a secret must not make "<no value>" or "null" a database's password."""
    if function in _ACCEPT_MISSING or reads.awaited:
        return
    if any(key.kind == "secret" for key in reads.used):
        raise LookupError(
            f"the value {f'for {function}' if function else 'to print'} is missing: check the name"
            " of the secret's field, which in KV version 2 is under .Data.data"
        )


def _find_denied_call(source: str, request: RenderRequest) -> str:
    """Return an error if any branch of a valid template calls a denied function, or else ""."""
    denied = {name for each in request.denied_functions for name in fnmatch.filter(SUPPORTED, each)}
    try:
        _parse(source, SUPPORTED - denied, request.delimiters)
    except TemplateSyntaxError as failure:
        return f"line {failure.line}: {failure}: this node's function_denylist denies it"
    return ""


def _redacted(message: str, request: RenderRequest) -> str:
    """Hide secrets that an error repeats: more people may read task events than variables."""
    secrets = [
        item
        for value in request.values.values()
        for variable in value.answer.variables
        for item in variable.items.values()
    ]
    secrets += [
        (v.content or b"").decode(errors="replace").strip() for v in request.values.values()
    ]
    for key, value in request.values.items():
        secrets += secret_texts(key.name, value.content) if key.kind == "secret" else ()
        secrets += key_values(value.content) if key.kind == "Consul keys" else ()
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "[redacted]").replace(repr(secret), "[redacted]")
    return message[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
