"""The functions of a job file, by name."""

from trimtab_shared.hcl.functions import (
    collections,
    control,
    crypto,
    dates,
    encodings,
    files,
    formatting,
    networks,
    numbers,
    strings,
)
from trimtab_shared.hcl.scope import Callee

FUNCTIONS: dict[str, Callee] = {
    **collections.FUNCTIONS,
    **control.FUNCTIONS,
    **crypto.FUNCTIONS,
    **dates.FUNCTIONS,
    **encodings.FUNCTIONS,
    **files.FUNCTIONS,
    **formatting.FUNCTIONS,
    **networks.FUNCTIONS,
    **numbers.FUNCTIONS,
    **strings.FUNCTIONS,
}
