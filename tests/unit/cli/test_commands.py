"""What holds for every command: its help, its flags and its start-up."""

import shlex
import subprocess
import sys

import click
import pytest

from tests.support import run_cli
from trimtab_cli.main import cli

SCHEDULER = "PUT /v1/operator/scheduler/configuration"


def every_command(command=cli, path=()):
    yield path, command
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            yield from every_command(command.get_command(ctx, name), (*path, name))


COMMANDS = dict(every_command())


def test_every_command_has_help_with_an_example(trimtab):
    for path in COMMANDS:
        for flag in ("-h", "-help", "--help"):
            assert "Example:\n    trimtab " in trimtab(*path, flag).out, path


def test_every_example_is_a_command_line_that_parses():
    examples = {
        example
        for command in COMMANDS.values()
        for line in command.epilog.splitlines()[2:]
        for example in line.split("&&")
    }
    assert len(examples) > 60
    for example in examples:
        words = shlex.split(example)[1:]
        path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
        COMMANDS[path].make_context("trimtab", words[len(path) :])


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ("-scheduler-algorithm binpack", {"SchedulerAlgorithm": "binpack"}),
        ("--scheduler-algorithm=spread", {"SchedulerAlgorithm": "spread"}),
        ("--memory-oversubscription", {"MemoryOversubscriptionEnabled": True}),
        ("-memory-oversubscription=false", {"MemoryOversubscriptionEnabled": False}),
        (
            "-preempt-sysbatch-scheduler=0 -preempt-batch-scheduler=T",
            {
                "PreemptionConfig": {
                    "SysBatchSchedulerEnabled": False,
                    "BatchSchedulerEnabled": True,
                }
            },
        ),
    ],
)
def test_flags_take_gos_spellings_and_only_given_settings_are_sent(trimtab, server, words, sent):
    server.on(SCHEDULER, {"Updated": True})
    trimtab("operator", "scheduler", "set-config", *words.split())
    assert [request.body for request in server.requests] == [sent]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("job statsu", "Did you mean 'status'?"),
        ("job status -verbos", "Did you mean -verbose?"),
        ("-address=x job status", "Flags go after"),
        ("job status -address", "-address needs a value"),
        ("job status -json -t x", "not both"),
        ("job run", "FILE"),
        ("job run missing.hcl", "Cannot read missing.hcl: No such file"),
        ("job run -var novalue x.hcl", "KEY=VALUE"),
        ("job scale web many", "a count"),
        ("job restart -batch-size=0 web", "above zero"),
        ("job restart -batch-wait=5 web", "no unit"),
        ("node drain -self", "one of -enable"),
        ("node drain -enable", "Name a node or give -self"),
        ("node drain -enable -force -deadline=1m n", "only one of"),
        ("node drain -enable -deadline=10 n", "no unit"),
        ("node drain -disable -force n", "need -enable"),
        ("var put a/b", "at least one KEY=VALUE"),
        ("var put a/b x=- y=-", "only once"),
        ("operator scheduler set-config", "at least one setting"),
    ],
)
def test_a_mistake_gets_one_message_and_reaches_no_server(trimtab, server, words, message):
    printed = trimtab(*words.split(), code=1)
    assert message in printed.err
    assert printed.err.count("Error:") == 1
    assert (printed.out, server.requests) == ("", [])


@pytest.mark.parametrize("words", ["-nope x.hcl", "missing.hcl", ""])
def test_plan_keeps_exit_code_1_for_changes(trimtab, words):
    trimtab("job", "plan", *words.split(), code=255)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("job st", ["status", "stop"]),
        ("job run -detach -outp", ["-output"]),
        ("operator scheduler set-config -scheduler-algorithm b", ["binpack"]),
    ],
)
def test_the_shell_completes(line, offered):
    asked = {"COMP_WORDS": f"trimtab {line}", "COMP_CWORD": str(len(line.split()))}
    lines = run_cli(env={"_TRIMTAB_COMPLETE": "bash_complete", **asked}).stdout.split()
    assert lines == [f"plain,{word}" for word in offered]


def test_job_status_loads_no_heavy_library(server):
    server.on("GET /v1/jobs/health", [])
    server.on("GET /v1/jobs", [])
    script = (
        "import sys; from trimtab_cli.main import run;"
        f"assert run(['job', 'status', '-address={server.url}']) == 0; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "asyncio", "gotpl", "msgspec", "numpy", "rich", "websocket"} & {*loaded}


def test_the_example_job_is_valid_with_no_server_and_never_overwrites(trimtab, server, tmp_path):
    trimtab("job", "init")
    trimtab("job", "init", "-short", "short.hcl")
    assert "#" not in (tmp_path / "short.hcl").read_text()
    for name in ("example.nomad.hcl", "short.hcl"):
        assert trimtab("validate", name) == ("Job validation successful\n", "")
    assert "exists already" in trimtab("job", "init", code=1).err
    assert server.requests == []
