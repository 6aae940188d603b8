"""The shell that is a task's parent, so that its exit code is kept while the agent is away.

It works in the run's directory. It appends the task's pid, and later its exit code, to `status`,
and holds the named pipe `lifeline` open until it ends. So any agent can tell that it is alive, and
wait for its end, without trusting a pid that may have been reused.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

STATUS = "status"
LIFELINE = "lifeline"

# The trap lets it outlive a task that signals its own process group. The sleep keeps the last
# output in the pipes until someone has opened them.
_SCRIPT = f"""\
trap : HUP INT QUIT TERM USR1 USR2 ALRM
exec 3>>{STATUS} 4>&2 2>/dev/null
/bin/sh -c "$_TRIMTAB"
echo "exit $?" >&3
sleep 15 </dev/null &
"""
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Keeper(NamedTuple):
    words: tuple[str, ...]
    env: dict[str, str]


class Status(NamedTuple):
    pid: int | None = None
    code: int | None = None


def plan_keeper(
    words: Sequence[str], env: Mapping[str, str], directory: Path, oom_score_adj: int, label: str
) -> Keeper:
    """Its standard input must be the lifeline, on which it says when the task starts.

    Each of the job's values travels in a numbered variable. So none is ever read as shell code,
    and none shows in the keeper's command line.
    """
    carried: dict[str, str] = {}

    def carry(value: str) -> str:
        name = f"_TRIMTAB_{len(carried)}"
        carried[name] = value
        return f'"${name}"'

    named = {name: value for name, value in env.items() if _SHELL_NAME.fullmatch(name)}
    if unnamed := [f"{name}={value}" for name, value in env.items() if name not in named]:
        # A shell cannot export a name such as "discovery.type". To env, a program with "=" in its
        # path would be one more variable, so nice, which changes nothing, stands between them.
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
    return Keeper(("/bin/sh", "-c", _SCRIPT, "trimtab-keeper", label), carried | script)


def read_status(directory: Path) -> Status:
    try:
        with (directory / STATUS).open("rb") as file:
            found = dict(re.findall(rb"(pid|exit) (\d{1,9})\n", file.read(256)))
    except OSError:
        return Status()
    return Status(*(int(found[word]) if word in found else None for word in (b"pid", b"exit")))
