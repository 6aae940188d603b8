"""Constraints, affinities and spreads."""

from typing import Any

from trimtab_shared.jobspec.schema.keys import (
    FLAG,
    NUMBER,
    TEXT,
    BlockSchema,
    blocks,
)

# `version = ">= 1"` is short for `operator = "version"` with `value = ">= 1"`.
_SHORTHANDS = (
    "version",
    "semver",
    "regexp",
    "set_contains",
    "set_contains_all",
    "set_contains_any",
)
_COMPARISON = {
    "attribute": TEXT("LTarget"),
    "value": TEXT("RTarget"),
    "operator": TEXT("Operand"),
    **{operand: TEXT(operand).hcl_only for operand in _SHORTHANDS},
}


def _expand_shorthands(rule: dict[str, Any]) -> None:
    for operand in _SHORTHANDS:
        if value := rule.pop(operand, ""):
            rule.update(Operand=operand, RTarget=value)
    if (distinct := rule.pop("DistinctHosts", None)) is not None:
        rule.update(Operand="distinct_hosts", RTarget=str(distinct).lower())
    if attribute := rule.pop("DistinctProperty", ""):
        rule.update(Operand="distinct_property", LTarget=attribute)
    rule["Operand"] = rule["Operand"] or "="


CONSTRAINT = BlockSchema(
    {**_COMPARISON, "distinct_hosts": FLAG.hcl_only, "distinct_property": TEXT.hcl_only},
    finish=_expand_shorthands,
)

AFFINITY = BlockSchema({**_COMPARISON, "weight": NUMBER.optional}, finish=_expand_shorthands)

_TARGET = BlockSchema({"value": TEXT.json_only, "percent": NUMBER}, label="Value")

SPREAD = BlockSchema(
    {"attribute": TEXT, "weight": NUMBER.optional, "target": blocks(_TARGET)("SpreadTarget")}
)
