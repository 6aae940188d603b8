"""The Sprig functions, which gotpl implements."""

from gotpl.funcs.sprig import generic_func_map, hermetic_text_func_map

from trimtab_shared.gotemplate.values import Functions

SPRIG: Functions = {f"sprig_{name}": each for name, each in hermetic_text_func_map().items()}


def format_time(layout: str, seconds: int) -> str:
    """Format a Unix time in UTC, by one of Go's layouts."""
    return str(generic_func_map()["dateInZone"](layout, seconds, "UTC"))
