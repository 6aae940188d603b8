"""Rules for constraints, affinities and spreads."""

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.names import check_distinct
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.placement import Affinity, Constraint, Spread
from trimtab_shared.model.task import Task
from trimtab_shared.operators import OPERANDS
from trimtab_shared.patterns import compile_pattern
from trimtab_shared.versions import parse_range

_DISTINCT = ("distinct_hosts", "distinct_property")
_NODE_FACTS = ("${attr.", "${meta.", "${node.", "${device.")


def check_placement(job: Job, parent: Job | Group | Task, report: JobReport) -> None:
    for constraint, part in report.each("Constraints", parent.constraints):
        if constraint.operand not in _DISTINCT:
            _check_comparison(constraint, part)
        elif isinstance(parent, Task):
            part.refuse(f"{constraint.operand} belongs on a job or a group, not on a task")
        else:
            _check_distinct_constraint(constraint, part)
    for affinity, part in report.each("Affinities", parent.affinities):
        _check_comparison(affinity, part)
        part.within("Weight", "weight", affinity.weight, -100, 100)
        if affinity.weight == 0:
            part.refuse("weight cannot be 0", "Weight")
        if job.type == "system":
            part.refuse("a system job runs on every node that fits, so it takes no affinity")
    for spread, part in report.each("Spreads", () if isinstance(parent, Task) else parent.spreads):
        _check_spread(spread, part)
        if job.type == "system":
            part.refuse("a system job runs on every node that fits, so it takes no spread")


def _check_comparison(rule: Constraint | Affinity, report: JobReport) -> None:
    if rule.operand not in OPERANDS:
        report.one_of("Operand", "operator", rule.operand, sorted(OPERANDS))
        return
    if not rule.left:
        report.refuse("attribute is required")
    elif rule.left.startswith("${") and not rule.left.startswith(_NODE_FACTS):
        message = "is not a node attribute; those start with ${attr., ${meta. or ${node."
        report.refuse(f'the attribute "{rule.left}" {message}', "LTarget")
    if rule.operand in ("is_set", "is_not_set"):
        if rule.right:
            report.refuse(f'the operator "{rule.operand}" takes no value', "RTarget")
    elif not rule.right:
        report.refuse(f'the operator "{rule.operand}" needs a value')
    elif not rule.right.startswith(_NODE_FACTS):
        try:
            if rule.operand == "regexp":
                compile_pattern(rule.right)
            elif rule.operand in ("version", "semver"):
                parse_range(rule.right, semver=rule.operand == "semver")
        except ValueError as error:
            report.refuse(str(error), "RTarget")


def _check_distinct_constraint(constraint: Constraint, report: JobReport) -> None:
    limit = constraint.right
    if constraint.operand == "distinct_hosts":
        report.one_of("RTarget", "value", limit.lower(), ("", "true", "false"))
        return
    if not constraint.left:
        report.refuse("distinct_property needs an attribute")
    if limit and not (limit.isascii() and limit.isdigit() and len(limit) < 10 and int(limit)):
        report.refuse(f'value must be a count of 1 or more, not "{limit}"', "RTarget")


def _check_spread(spread: Spread, report: JobReport) -> None:
    if not spread.attribute:
        report.refuse("attribute is required")
    report.within("Weight", "weight", spread.weight, 1, 100)
    targets = list(report.each("SpreadTarget", spread.targets))
    check_distinct("target", ((target.value, part) for target, part in targets))
    for target, part in targets:
        part.within("Percent", "percent", target.percent, 0, 100)
    if (total := sum(target.percent for target in spread.targets)) > 100:
        report.refuse(f"the targets add up to {total} percent, which is more than 100")
