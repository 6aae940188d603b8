"""A job's health, and problems with their causes, as people read them."""

from collections.abc import Iterable

from trimtab_cli.api import Json
from trimtab_cli.output import Styled, say, status, table
from trimtab_cli.view import View


def health_summary(health: Json) -> Styled:
    """The health of a job or group with its counts, such as `down (0 of 2 healthy)`."""
    counts = _counts(health)
    ended = (run for run in health.get("Runs", ()) if run["Outcome"] in ("complete", "failed"))
    if last := max(ended, key=lambda run: run["Ended"], default=None):
        counts = f"last run {last['Outcome']}"
    return status(f"{health['Status']} ({counts})" if counts else health["Status"])


def print_problems(view: View, problems: Iterable[Json], *, with_namespace: bool = False) -> None:
    for problem in problems:
        counts = _counts(problem)
        subject = Styled(_subject(problem, with_namespace), "bold")
        say(subject, ": ", status(problem["Status"] + (f" ({counts})" if counts else "")))
        say("  ", problem["Cause"])
        if problem["Use"]:
            say("  ", problem["Use"])
        # The cause quotes the beginning of a check's output.
        if " ".join(problem["Output"].split()) not in problem["Cause"]:
            _print_lines("output", problem["Output"].splitlines())
        _print_lines("stderr", problem["Stderr"])
        if where := _where(view, problem):
            say("  ", Styled(where, "dim"))


def print_runs(view: View, runs: Iterable[Json]) -> None:
    table(
        ("ID", "Outcome", "Launched", "Ended", "Cause"),
        (
            (
                run["ID"],
                status(run["Outcome"]),
                view.time(run["Launched"]),
                view.time(run["Ended"]),
                run["Cause"],
            )
            for run in runs
        ),
        empty="None yet",
    )


def _counts(health: Json) -> str:
    if not health["Wanted"]:
        return ""
    if health.get("Complete"):
        running = f", {health['Healthy']} healthy" if health["Healthy"] else ""
        return f"{health['Complete']} of {health['Wanted']} complete{running}"
    return f"{health['Healthy']} of {health['Wanted']} healthy"


def _subject(problem: Json, with_namespace: bool) -> str:
    if not problem["JobID"]:
        return f'Node "{problem["NodeName"]}"' if problem["NodeName"] else "Server"
    subject = f'Job "{problem["JobID"]}"'
    if with_namespace and problem["Namespace"] != "default":
        subject += f' in namespace "{problem["Namespace"]}"'
    return subject + (f', group "{problem["Group"]}"' if problem["Group"] else "")


def _where(view: View, problem: Json) -> str:
    parts = []
    if problem["AllocID"]:
        others = f", and {problem['Count'] - 1} more" if problem["Count"] > 1 else ""
        parts.append(f"allocation {view.id(problem['AllocID'])} on {problem['NodeName']}{others}")
    return "; ".join(filter(None, [*parts, view.time(problem["Since"])]))


def _print_lines(label: str, lines: Iterable[str]) -> None:
    for line in lines:
        say("  ", Styled(f"{label}| ", "dim"), line)
