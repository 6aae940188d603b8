"""The commands for jobs and allocations, against one real cluster."""

import os
import re
import select
import signal

import pytest

from tests.support import wait_for
from tests.support.jobs import shell_job
from tests.support.tasks import logs as logs_of
from tests.support.terminal import job, on_a_terminal, read, started


@pytest.fixture(scope="module")
def shared(module_cluster):
    module_cluster.add_server(client=True)
    return module_cluster


def test_the_example_job_from_init_to_purge(shared):
    cli = shared.cli
    cli("job", "init")
    planned = cli("plan", "example.nomad.hcl", code=1).stdout
    assert 'Task Group: "greeters" (2 create)' in planned
    ran = cli(*planned.splitlines()[-1].split()[1:]).stdout
    assert "greeters: 2 of 2 healthy" in ran
    assert "\x1b" not in ran
    cli("plan", "example.nomad.hcl", code=0)
    assert "Plan it again" in cli("run", "-check-index=0", "example.nomad.hcl", code=1).stderr
    changed = cli("plan", "-var", "greeting=Ahoy", "example.nomad.hcl", code=1).stdout
    assert 'Env[GREETING]: "Hello" => "Ahoy"' in changed

    assert re.search(
        r"example +service +50 +running +healthy \(2 of 2 healthy\)", cli("status").stdout
    )
    assert "No allocation is waiting" in cli("why", "example").stdout
    assert "example.greeters[1]" in cli("job", "status", "-verbose", "exam").stdout
    assert "Hello from server-1" in cli("logs", "-job", "example").stdout
    source = (shared.directory / "example.nomad.hcl").read_text()
    assert cli("job", "inspect", "-hcl", "example").stdout == source
    cli("plan", "-", input=cli("job", "inspect", "example").stdout, code=0)

    cli("job", "scale", "-detach", "example", "3")
    assert 'Count: "2" => "3"' in cli("job", "history", "-p", "example").stdout
    assert "no version 7" in cli("job", "revert", "example", "7", code=1).stderr
    cli("job", "revert", "example", "0")
    assert read(shared, "job", "inspect", "example")["TaskGroups"][0]["Count"] == 2
    cli("job", "eval", "example")

    latest = read(shared, "eval", "list", "-job=example")[0]
    assert "example" in cli("eval", "status", latest["ID"][:7]).stdout
    cli("stop", "example")
    shared.wait_running("example", 0)
    assert "dead (stopped)" in cli("status", "example").stdout
    cli("stop", "-purge", "example")
    cli("system", "gc")
    cli("status", "example", code=1)


def test_work_that_fits_nowhere_is_explained_by_every_command(shared):
    path = shared.job_file(job("huge", memory=9000))
    for printed in (
        shared.cli("plan", path, code=1),
        shared.cli("run", path, code=2),
        shared.cli("status"),
        shared.cli("status", "huge"),
        shared.cli("why", "huge"),
        shared.cli("why", "-node=server-1", "huge"),
    ):
        assert "needs 9000 MB" in printed.stdout
    assert read(shared, "why", "huge")["Groups"][0]["Unplaced"] == 1


def test_a_system_job_that_no_node_suits_is_explained_by_every_command(shared):
    elsewhere = 'constraint {\nattribute = "${node.class}"\nvalue = "gpu"\n}'
    path = shared.job_file(shell_job("nowhere", type="system", job=elsewhere))
    for printed in (
        shared.cli("plan", path),
        shared.cli("run", path, code=2),
        shared.cli("status", "nowhere"),
        shared.cli("why", "nowhere"),
    ):
        assert "no feasible node" in printed.stdout
        assert "without the constraint ${node.class} = gpu" in printed.stdout
    assert "nowhere.main: constraint" in shared.cli("status").stdout


def test_the_list_of_jobs_counts_a_failed_allocation_as_missing(shared):
    script = "[ $NOMAD_ALLOC_INDEX = 0 ] && exec sleep 600"
    never = 'restart {\nattempts = 0\nmode = "fail"\n}\nreschedule { delay = "1h" }'
    shared.submit(job("half", script, count=2, group=never))
    wait_for(lambda: shared.allocations("half", "failed"))
    shared.wait_running("half", 1)
    assert re.search(r"^half .* degraded \(1 of 2 healthy\)", shared.cli("status").stdout, re.M)

    shared.cli("stop", "half")
    assert "is stopped" in shared.cli("job", "scale", "half", "3").stdout


def test_the_rpc_port_says_that_it_is_not_the_api(shared):
    refused = shared.cli("status", f"-address={shared.server.rpc_address}", code=1)
    assert "The API is on its http port" in refused.stderr


def test_a_warning_is_printed_once(shared):
    path = shared.job_file(job("warned", group='service {\n name = "warned"\n kind = "x"\n }'))
    ran = shared.cli("run", path)
    assert ran.stderr.count("Warning:") == 1
    assert f"{path}:" in ran.stderr
    assert "warned" in shared.cli("service", "list").stdout
    assert read(shared, "service", "info", "warn")[0]["JobID"] == "warned"
    assert "Alloc ID" in shared.cli("service", "info", "warned").stdout


def test_a_broken_update_says_why_and_its_revert_is_followed(shared):
    at_once = 'auto_revert = true\nprogress_deadline = "0s"'
    settings = {"update": at_once, "group": "restart { attempts = 0 }"}
    shared.cli("run", shared.job_file(job("fragile", **settings)))
    broken = job("fragile", "exit 7", healthy_after="1m", **settings)  # however slowly it exits
    out = shared.cli("run", shared.job_file(broken), code=1).stdout
    assert re.search(
        r"task main: .*7.*version 1 failed.*version 2 is successful", out, re.DOTALL
    ), out


def test_canaries_are_paused_resumed_promoted_and_failed(shared):
    def deploy(seconds, *flags):
        hcl = job("bird", f"exec sleep {seconds}", update="canary = 1")
        shared.cli("run", *flags, shared.job_file(hcl))
        return read(shared, "job", "deployments", "-latest", "bird")["ID"][:8]

    deploy(600)
    second = deploy(601, "-detach")
    shared.cli("deployment", "pause", second)
    assert "paused" in shared.cli("deployment", "status", "-verbose", second).stdout
    shared.cli("deployment", "resume", "-detach", second)
    with on_a_terminal(shared, "deployment", "status", "-monitor", second) as (process, _, shows):
        shows(f"trimtab deployment promote {second}")
        shows("━")
        assert "is successful" in shared.cli("job", "promote", "bird").stdout
        shows("is successful")
        assert process.wait() == 0
    third = deploy(602, "-detach")
    shared.cli("deployment", "fail", third)
    assert re.search(rf"{third} +bird +2 +failed", shared.cli("deployment", "list").stdout)


def test_restarts_in_place_and_by_replacement(shared):
    def states():
        return {
            a["ID"]: a["TaskStates"]["main"]["Restarts"] for a in shared.wait_running("again", 2)
        }

    shared.cli("run", shared.job_file(job("again", count=2)))
    first, second = states()
    shared.cli("job", "restart", "again")
    assert states() == {first: 1, second: 1}
    shared.cli("alloc", "restart", first[:8], "main")
    wait_for(lambda: states() == {first: 2, second: 1})
    shared.cli("job", "restart", "-reschedule", "-batch-size=100%", "again")
    third, fourth = states()
    assert not {first, second} & {third, fourth}
    shared.cli("alloc", "stop", third)
    wait_for(lambda: third not in states())
    assert "Replaced By" in shared.cli("status", third[:8]).stdout


def test_dispatch_and_periodic_force(shared):
    parameterized = 'parameterized { meta_required = ["who"] }'
    shared.cli(
        "run",
        shared.job_file(
            shell_job("greet", "echo $NOMAD_META_who", type="batch", job=parameterized)
        ),
    )
    assert "who" in shared.cli("job", "dispatch", "greet", code=1).stderr
    child = shared.cli(
        "job", "dispatch", "-meta", "who=Ada", "greet", "-", input="x"
    ).stdout.split()[4]
    wait_for(lambda: shared.cli("logs", "-job", child).stdout == "Ada\n")
    assert child in shared.cli("status", "greet").stdout

    periodic = 'periodic { crons = ["0 0 1 1 *"] }'
    shared.cli("run", shared.job_file(shell_job("yearly", "true", type="batch", job=periodic)))
    shared.cli("job", "periodic", "force", "yearly")
    assert "yearly/periodic-" in shared.cli("status", "yearly").stdout


@pytest.fixture(scope="module")
def talker(shared):
    script = "trap 'echo hup' HUP; seq 20000; echo oops >&2; while :; do sleep 0.1; done"
    shared.cli("run", shared.job_file(job("talker", script, group='network {\nport "http" {}\n}')))
    (alloc,) = read(shared, "job", "allocs", "talker")
    wait_for(lambda: logs_of(shared, alloc).endswith("\n20000\n"))
    wait_for(lambda: logs_of(shared, alloc, type="stderr"))
    return alloc["ID"][:8]


def test_status_logs_and_files_of_an_allocation(shared, talker):
    cli = shared.cli
    assert re.search(
        r'http +127.0.0.1:\d+.*Task "main".*Started',
        cli("alloc", "status", "-stats", talker).stdout,
        re.DOTALL,
    )
    assert "running" in cli("alloc", "status", "-short", talker).stdout
    assert cli("logs", talker).stdout.split() == [str(n) for n in range(1, 20001)]
    assert cli("logs", "-stderr", talker, "main").stdout == "oops\n"
    assert cli("logs", "-tail", "-n=2", talker).stdout == "19999\n20000\n"
    assert "has no task 'x'. It has: main" in cli("logs", talker, "x", code=1).stderr
    assert "main.stdout.0" in cli("alloc", "fs", talker, "alloc/logs").stdout
    assert cli("fs", talker, "alloc/logs/main.stderr.0").stdout == "oops\n"
    assert cli("fs", "-tail", "-c=6", talker, "alloc/logs/main.stdout.0").stdout == "20000\n"
    assert read(shared, "fs", "-stat", talker, "alloc/logs/main.stderr.0")["Size"] == 5
    assert "nothing" in cli("fs", talker, "nothing", code=1).stderr


def test_a_closed_pipe_ends_a_command_quietly(shared, talker):
    with started(shared, "logs", talker) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_following_sees_a_signals_effect_and_ends_on_ctrl_c(shared, talker):
    with (
        started(shared, "logs", "-f", "-tail", "-n=1", talker) as logs,
        started(shared, "fs", "-f", "-n=1", talker, "alloc/logs/main.stdout.0") as file,
    ):
        assert logs.stdout.readline() == file.stdout.readline() == b"20000\n"
        assert logs.stderr.readline() == b"oops\n"
        shared.cli("alloc", "signal", "-s", "hup", talker)
        assert logs.stdout.readline() == file.stdout.readline() == b"hup\n"
        logs.send_signal(signal.SIGINT)
        assert (logs.wait(), logs.stderr.read()) == (130, b"\n")


def test_following_from_no_lines_back_shows_only_what_is_new(shared, talker):
    def prints_after_a_signal():
        shared.api.put(f"/v1/client/allocation/{alloc['ID']}/signal", {"Signal": "SIGHUP"})
        return select.select([logs.stdout], [], [], 0.2)[0]

    (alloc,) = shared.wait_running("talker")
    with started(shared, "logs", "-f", "-n=0", talker) as logs:
        wait_for(prints_after_a_signal)
        assert logs.stdout.readline() == b"hup\n"


def test_exec_carries_input_output_and_the_exit_code(shared, talker):
    text = "é\n" * 100_000
    ran = shared.cli("exec", talker, "sh", "-c", "cat; echo -n e >&2; exit 3", input=text, code=3)
    assert (ran.stdout == text, ran.stderr) == (True, "e")
    assert shared.cli("exec", "-i=false", "-job", "talker", "cat", input="unread").stdout == ""


def test_exec_on_a_terminal_hangs_up_on_the_escape_sequence(shared, talker):
    script = "test -t 0 && echo ready; read line; echo got $line; exec sleep 600"
    with on_a_terminal(shared, "exec", talker, "sh", "-c", script) as (process, keys, shows):
        shows("ready")
        os.write(keys, b"it\r")
        shows("got it")
        os.write(keys, b"~.")
        assert process.wait(30) == 0


def test_exec_signal_restart_and_logs_work_on_a_container(shared, busybox):
    script = "trap 'echo hup' HUP; trap exit TERM; echo up; while :; do sleep 0.1; done"
    shared.cli("run", shared.job_file(job("boxed", script, image=busybox)))
    alloc = shared.wait_running("boxed")[0]["ID"]
    shared.cli("exec", alloc, "sh", "-c", "cat > /local/note; exit 3", input="inside", code=3)
    assert shared.cli("fs", alloc, "main/local/note").stdout == "inside"
    with started(shared, "logs", "-f", alloc) as logs:
        assert logs.stdout.readline() == b"up\n"
        shared.cli("alloc", "signal", "-s=HUP", alloc)
        assert logs.stdout.readline() == b"hup\n"
        shared.cli("alloc", "restart", alloc)
        assert logs.stdout.readline() == b"up\n"
        shared.cli("stop", "-detach", "boxed")
        assert logs.wait(60) == 0


def test_variables_and_namespaces(shared):
    cli, value = shared.cli, 'two\n"${lines}" \\ é'
    cli("namespace", "apply", "-description=Before production", "staging")
    cli("namespace", "apply", "-", input='name = "lab"\nmeta {\n  owner = "ops"\n}')
    assert re.search("lab.*staging +Before production", cli("namespace", "list").stdout, re.DOTALL)
    assert "owner = ops" in cli("namespace", "status", "la").stdout
    cli("namespace", "delete", "lab")

    staging = {"env": {"NOMAD_NAMESPACE": "staging"}}
    cli("var", "put", "shop/db", "user=\\@shop", "password=-", input=value, **staging)
    cli("var", "get", "shop/db", code=1)
    assert "-force" in cli("var", "put", "shop/db", "a=b", code=1, **staging).stderr
    for form in ("hcl", "json"):
        written = cli("var", "get", f"-out={form}", "shop/db", **staging).stdout
        cli("var", "put", "-", f"form={form}", input=written)
        cli("var", "put", "-", input=written, code=1)
    assert cli("var", "get", "-item=password", "shop/db", **staging).stdout == value
    assert "user     = @shop" in cli("var", "get", "-out=table", "shop/db", **staging).stdout
    assert cli("var", "list", "-out=terse", "-namespace=*", "shop").stdout == "shop/db\n"
    cli("var", "purge", "-check-index=1", "shop/db", code=1, **staging)
    cli("var", "purge", "shop/db", **staging)
    assert read(shared, "var", "list", "-namespace=*") == []

    cli("run", shared.job_file(job("staged", job='namespace = "staging"')))
    assert "-namespace=staging" in cli("job", "status", "staged", code=1).stderr
    assert "staged.main[0]" in cli("job", "status", "-namespace=*", "staged").stdout


def test_scheduler_settings_and_members(shared):
    scheduler = ("operator", "scheduler")
    shared.cli(*scheduler, "set-config", "-preempt-batch-scheduler=false")
    shared.cli(*scheduler, "set-config", "-check-index=999999", "-pause-eval-broker", code=1)
    shown = shared.cli(*scheduler, "get-config").stdout
    assert re.search(r"\.batch_scheduler_enabled +false +api", shown)
    assert re.search(r"\.service_scheduler_enabled +true +default", shown)
    assert re.search(r"server-1.* alive +true", shared.cli("server", "members").stdout)
