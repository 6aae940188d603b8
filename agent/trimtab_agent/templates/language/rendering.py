"""One render: the language, the helpers and the inputs, put together."""

from trimtab_agent.templates.language.catalogue import Catalogue
from trimtab_agent.templates.language.encodings import ENCODINGS
from trimtab_agent.templates.language.engine import Failure, execute
from trimtab_agent.templates.language.helpers import HELPERS, Scratch
from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.language.values import Functions
from trimtab_agent.templates.language.variables import Variables
from trimtab_agent.templates.messages import MAX_MEMORY_BYTES, Job, Outcome

_MESSAGE_CHARACTERS = 500
_SHORTEST_SECRET = 4  # hiding every "1" would hide nothing but the message


def functions(reads: Reads) -> Functions:
    scratch = Scratch()
    inputs = reads.functions() | Catalogue(reads).functions() | Variables(reads).functions()
    return HELPERS | ENCODINGS | inputs | {"scratch": lambda: scratch}


def render(job: Job) -> Outcome:
    try:
        source = job.source.decode()
    except UnicodeDecodeError as invalid:
        return Outcome(error=f"the template is not UTF-8, at byte {invalid.start}")
    reads = Reads(job)
    output, error = None, ""
    try:
        output = execute(source, job.delimiters, functions(reads), job.strict)
    except Failure as failure:
        error = f"line {failure.line}: {_redacted(str(failure), job)}"
        if isinstance(failure.__cause__, TypeError) and "got VariableItem" in error:
            error += " (an item's text is its .Value)"
        if isinstance(failure.__cause__, IndexError):
            reads.awaited |= reads.empty_services  # as in `index (service "db") 0`
    except (MemoryError, RecursionError):
        error = f"rendering nests too deeply, or takes more than {MAX_MEMORY_BYTES} bytes of memory"
    used = tuple(reads.used)
    if reads.awaited:  # then an error may be due to the empty stand-in
        return Outcome(awaited=tuple(sorted(reads.awaited)), used=used)
    warnings = tuple(reads.warnings)
    return Outcome(output, error, used=used, warnings=warnings, inputs_digest=reads.digest())


def _redacted(message: str, job: Job) -> str:
    """A function's error may repeat its argument, and events are shown to many more people."""
    secrets = [
        item
        for value in job.values.values()
        for variable in value.answer.variables
        for item in variable.items.values()
    ]
    secrets += [(v.content or b"").decode(errors="replace").strip() for v in job.values.values()]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "[redacted]").replace(repr(secret), "[redacted]")
    return message[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
