"""The shim: a shell that is the task's parent, and records its exit code even if the agent is down.

Its working directory is the run's directory. It appends the task's pid, and later its exit code, to
the status file, and holds the liveness pipe open until it exits. So a restarted agent can tell
whether the shim is alive, and wait for it to exit, without trusting a pid that may be reused.

The shim has the agent's user and stays outside the task's cgroup, so the task can neither signal it
nor starve it. Its child enters the cgroup, and executes the *wrappers*, which enter namespaces and
drop privileges. Only then does a last shell set the task's variables and execute the command: a
variable such as LD_PRELOAD must never reach a program that runs as root.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from trimtab_agent.cgroups import Cgroup
from trimtab_agent.cgroups.tasks import join_files

# These file names must not change: an upgraded agent adopts shims that are already running.
STATUS = "status"
LIVENESS_PIPE = "lifeline"
START_ERRORS = "errors"  # what was printed before the task's command was executed
SHIM_NAME = "trimtab-shim"  # in its command line

# What the last shell may execute before the command. A task's own root must have these.
SHELL, _ENV, _NICE = HELPER_PROGRAMS = ("/bin/sh", "/usr/bin/env", "/usr/bin/nice")

# The trap lets the shim outlive a task that signals its own process group. The sleep keeps the
# pipes open, so that the task's last output is not lost before a reader has opened them.
_SCRIPT = f"""\
trap : HUP INT QUIT TERM USR1 USR2 ALRM
exec 3>>{STATUS} 4>&2 2>/dev/null
{SHELL} -c "$_TRIMTAB_ENTER" trimtab "$@"
echo "exit $?" >&3
sleep 15 </dev/null &
"""
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A command, and the surroundings that it runs in."""

    words: Sequence[str]
    env: Mapping[str, str]
    directory: PurePath  # as the command sees it
    wrappers: Sequence[str] = ()  # the words of programs that each execute the words after theirs
    oom_score_adj: int = 0


class ShimCommand(NamedTuple):
    words: tuple[str, ...]
    env: dict[str, str]


class ShimStatus(NamedTuple):
    pid: int | None = None
    code: int | None = None


def shim_command(invocation: Invocation, cgroup: Cgroup | None, label: str) -> ShimCommand:
    """Build the command line and environment of a shim.

    The shim's standard input must be the liveness pipe. It writes a line to it as the task starts.
    """
    # The pipe passes through the wrappers as descriptor 6. bubblewrap's init process closes that,
    # whereas it keeps its standard input for as long as any child of the task lives.
    redirect = f"exec 2>{START_ERRORS} 3>&- 6<&0 </dev/null"
    enter = ['echo "pid $$" >&3', redirect, "shift"]  # past the label
    env = _last_shell(invocation, ["exec 2>&4 4>&-", "echo >&6", 'exec "$@" 6>&-'])
    words = (SHELL, "-c", _SCRIPT, SHIM_NAME, label, *invocation.wrappers)
    return ShimCommand(
        words, env | {"_TRIMTAB_ENTER": "\n".join(enter + _enter(invocation, cgroup))}
    )


def session_command(invocation: Invocation, cgroup: Cgroup | None) -> ShimCommand:
    """The same for a command that runs beside a task, and so needs no shim of its own."""
    words = (SHELL, "-c", "\n".join(_enter(invocation, cgroup)), "trimtab", *invocation.wrappers)
    return ShimCommand(words, _last_shell(invocation, ['exec "$@"']))


def _enter(invocation: Invocation, cgroup: Cgroup | None) -> list[str]:
    files = join_files(cgroup) if cgroup else []
    lines = [f"echo 0 >{shlex.quote(str(file))} || exit 126" for file in files]
    if score := invocation.oom_score_adj:
        lines.append(f"echo {score:d} >/proc/self/oom_score_adj")
    return [*lines, "unset _TRIMTAB_ENTER", f"""exec "$@" {SHELL} -c 'eval "$_TRIMTAB"'"""]


def _last_shell(invocation: Invocation, ending: Sequence[str]) -> dict[str, str]:
    """Return the variables that hold the last shell's script and its values.

    Each of the job's values is passed in a numbered variable, so that none is ever read as shell
    code or appears in the shim's command line.
    """
    carried: dict[str, str] = {}

    def carry(value: str) -> str:
        name = f"_TRIMTAB_{len(carried)}"
        carried[name] = value
        return f'"${name}"'

    def or_fail(message: str, value: str) -> str:
        return f"|| {{ printf '{message}\\n' {value} >&2; exit 127; }}"

    words, env = invocation.words, invocation.env
    directory, program = carry(str(invocation.directory)), carry(words[0])
    named = {name: value for name, value in env.items() if _SHELL_NAME.fullmatch(name)}
    if unnamed := [f"{name}={value}" for name, value in env.items() if name not in named]:
        # A shell cannot export a name such as "discovery.type", so env sets those. env would take
        # a program with "=" in its path for another variable, so that is run through `nice -n 0`.
        between = (_NICE, "-n", "0") if "=" in words[0] else ()
        words = (_ENV, "--", *unnamed, *between, *words)
    lines = [
        f"cd {directory} 2>/dev/null " + or_fail('Cannot enter the work_dir "%s"', directory),
        "unset OLDPWD",
        "set -- " + " ".join(map(carry, words)),
        *(f"export {name}={carry(value)}" for name, value in named.items() if name != "PWD"),
        f"command -v -- {program} >/dev/null "
        + or_fail('There is no executable file "%s"', program),
        "unset _TRIMTAB " + " ".join(carried),
        *ending,
    ]
    return carried | {"_TRIMTAB": "\n".join(lines)}


def read_status(directory: Path) -> ShimStatus:
    try:
        with (directory / STATUS).open("rb") as file:
            found = dict(re.findall(rb"(pid|exit) (\d{1,9})\n", file.read(256)))
    except OSError:
        return ShimStatus()
    return ShimStatus(*(int(found[word]) if word in found else None for word in (b"pid", b"exit")))


def read_start_errors(directory: Path) -> str:
    try:
        with (directory / START_ERRORS).open(errors="replace") as file:
            return " ".join(file.read(2048).split())
    except OSError:
        return ""
