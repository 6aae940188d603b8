"""The scope in which a job file is evaluated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from trimtab_shared.hcl.scope import Callee, Scope

if TYPE_CHECKING:
    from pathlib import Path


def job_scope(base_dir: Path | None = None) -> Scope:
    """A scope with every function. Those that read files look in `base_dir`, if there is one."""
    return Scope(load_functions=_load_functions, base_dir=base_dir)


def _load_functions() -> Mapping[str, Callee]:
    # Imported at the first call, so that a job file without functions is read sooner.
    from trimtab_shared.hcl.functions import FUNCTIONS

    return FUNCTIONS
