"""The shim: a shell that is the task's parent, and records its exit code even if the agent is down.

Its working directory is the run's directory. It appends the task's pid, and later its exit code, to
the status file, and holds the liveness pipe open until it exits. So a restarted agent can tell
whether the shim is alive, and wait for it to exit, without trusting a pid that may be reused.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# These file names must not change: an upgraded agent adopts shims that are already running.
STATUS = "status"
LIVENESS_PIPE = "lifeline"
SHIM_NAME = "trimtab-shim"  # in its command line

# The trap lets the shim outlive a task that signals its own process group. The sleep keeps the
# pipes open, so that the task's last output is not lost before a reader has opened them.
_SCRIPT = f"""\
trap : HUP INT QUIT TERM USR1 USR2 ALRM
exec 3>>{STATUS} 4>&2 2>/dev/null
/bin/sh -c "$_TRIMTAB"
echo "exit $?" >&3
sleep 15 </dev/null &
"""
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class ShimCommand(NamedTuple):
    words: tuple[str, ...]
    env: dict[str, str]


class ShimStatus(NamedTuple):
    pid: int | None = None
    code: int | None = None


def shim_command(
    words: Sequence[str], env: Mapping[str, str], directory: Path, oom_score_adj: int, label: str
) -> ShimCommand:
    """Build the command line and environment of a shim that runs `words`.

    The shim's standard input must be the liveness pipe. It writes a line to it as the task starts.
    Each of the job's values is passed in a numbered variable, so that none is ever read as shell
    code or appears in the shim's command line.
    """
    carried: dict[str, str] = {}

    def carry(value: str) -> str:
        name = f"_TRIMTAB_{len(carried)}"
        carried[name] = value
        return f'"${name}"'

    named = {name: value for name, value in env.items() if _SHELL_NAME.fullmatch(name)}
    if unnamed := [f"{name}={value}" for name, value in env.items() if name not in named]:
        # A shell cannot export a name such as "discovery.type", so env sets those. env would take
        # a program with "=" in its path for another variable, so that is run through `nice -n 0`.
        between = ("/usr/bin/nice", "-n", "0") if "=" in words[0] else ()
        words = ("/usr/bin/env", "--", *unnamed, *between, *words)
    lines = [
        'echo "pid $$" >&3',
        "exec 2>&4 3>&- 4>&-",
        f"echo {oom_score_adj:d} >/proc/self/oom_score_adj" if oom_score_adj else "",
        f"cd {carry(str(directory))} || exit 126",
        "unset OLDPWD",
        "set -- " + " ".join(map(carry, words)),
        *(f"export {name}={carry(value)}" for name, value in named.items() if name != "PWD"),
        "unset _TRIMTAB " + " ".join(carried),
        "echo >&0",
        'exec "$@" </dev/null',
    ]
    script = {"_TRIMTAB": "\n".join(lines)}
    return ShimCommand(("/bin/sh", "-c", _SCRIPT, SHIM_NAME, label), carried | script)


def read_status(directory: Path) -> ShimStatus:
    try:
        with (directory / STATUS).open("rb") as file:
            found = dict(re.findall(rb"(pid|exit) (\d{1,9})\n", file.read(256)))
    except OSError:
        return ShimStatus()
    return ShimStatus(*(int(found[word]) if word in found else None for word in (b"pid", b"exit")))
