"""Why work is not placed, in the short and the long form."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from trimtab_cli.api import Json
from trimtab_cli.output import Styled, say
from trimtab_cli.units import count

_MAX_LINES_OF_A_REASON = 5
_MAX_NAMES = 3


def print_short(why: Json) -> None:
    """Print a summary, and what would help, for each group with unplaced allocations."""
    for group in why["Groups"]:
        if group["Reason"]:
            _print_headline(group)
            say("  ", group["Summary"])
            for remedy in group["Remedies"] or ():
                say("  ", Styled("Would help: ", "green"), remedy)


def print_long(why: Json, all_names: bool, is_system_job: bool) -> None:
    for number, group in enumerate(why["Groups"]):
        if number:
            say()
        _print_headline(group)
        if group["Reason"] and not group["Nodes"]:
            say("  ", group["Summary"])
        elif group["Nodes"] and not (group["Reason"] or is_system_job):
            say("  No allocation is waiting. If one more were added:")
        _print_verdicts(group["Nodes"] or (), all_names)
        for line in group.get("Use") or ():
            say("  Use: ", line)
        for note in group["Notes"] or ():
            say("  ", Styled("Note: ", "yellow"), note)
        if group["Remedies"]:
            say("\n  ", Styled("What would help", "bold"))
            for remedy in group["Remedies"]:
                say("  - ", remedy)


def _print_verdicts(verdicts: Sequence[Json], all_names: bool) -> None:
    """In a full cluster most nodes have a verdict of their own, so only some are shown."""
    lines: Counter[str] = Counter()
    nodes_left_out: Counter[str] = Counter()
    for verdict in verdicts:
        lines[reason := verdict["Reason"]] += 1
        if lines[reason] > _MAX_LINES_OF_A_REASON and not all_names:
            nodes_left_out[reason] += len(verdict["Nodes"])
            continue
        mark = Styled("✓", "green") if reason == "fits" else Styled("✗", "red")
        say("  ", mark, f" {abbreviate_names(verdict['Nodes'], all_names)}: {verdict['Detail']}")
    for reason, nodes in nodes_left_out.items():
        say("  ", Styled("✗", "red"), f" {count(nodes, 'more node')}: {reason} (see -verbose)")


def why_command(job_id: str, namespace: str) -> str:
    where = [] if namespace == "default" else [f"-namespace={namespace}"]
    return shlex.join(["trimtab", "why", *where, job_id])


def abbreviate_names(names: Sequence[str], all_names: bool = False) -> str:
    if all_names or len(names) <= _MAX_NAMES + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_MAX_NAMES])} and {len(names) - _MAX_NAMES} more"


def print_failed_groups(failed: Json) -> None:
    """Print the placement failures that an evaluation recorded when it ran."""
    for name, metrics in sorted(failed.items()):
        missing = count(metrics.get("CoalescedFailures", 0) + 1, "allocation")
        say(Styled(f'Group "{name}"', "bold"), ": ", Styled(f"{missing} not placed", "yellow"))
        for line in _failure_reasons(metrics):
            say("  ", line)


def _failure_reasons(metrics: Json) -> Iterator[str]:
    if not metrics.get("NodesEvaluated"):
        yield "no ready node is in the job's datacenters and pool"
    for key, phrase in (
        ("ClassFiltered", "class {} filtered out"),
        ("ConstraintFiltered", "{} filtered out"),
        ("DimensionExhausted", "{} exhausted on"),
    ):
        for cause, nodes in (metrics.get(key) or {}).items():
            yield f"{phrase.format(cause)} {count(nodes, 'node')}"


def _print_headline(group: Json) -> None:
    state = f"{group['Placed']} of {group['Wanted']} placed"
    if group["Unplaced"]:
        updates = group.get("Updates", 0)
        if missing := group["Unplaced"] - updates:
            state += f", {missing} waiting"
        if updates:
            state += f", {updates} waiting to be updated"
    elif group["Reason"]:
        state = "no feasible node"
    colour = "yellow" if group["Reason"] else "green"
    say(Styled(f'Group "{group["Group"]}"', "bold"), ": ", Styled(state, colour))
