"""What happens to the tasks of one allocation: their order, restarts, stops, logs and checks."""

import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support import Cluster, fetch, require_program, wait_for
from tests.support.jobs import HTTP_PORT, NO_RESTART, SERVE, SLOW_TO_KILL, shell_job
from tests.support.leftovers import is_alive, names
from tests.support.tasks import (
    NO_RESCHEDULE,
    alloc_dir,
    events,
    group_job,
    logs,
    task,
    task_state,
)

ONCE = NO_RESTART + NO_RESCHEDULE
IDLE = "while :; do sleep 0.05; done"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def module_cluster():
    """Outside pytest's directories, which a task of another user cannot enter."""
    with TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        cluster.directory.chmod(0o711)
        yield cluster


@pytest.fixture(scope="module")
def node(module_cluster):
    volume = module_cluster.directory / "volume"
    volume.mkdir()
    module_cluster.add_server()
    hcl = f"""client {{
      meta {{ rack = "r7" }}
      host_volume "open" {{ path = "{volume}" }}
      host_volume "absent" {{ path = "{volume}/absent" }}
    }}"""
    agent = module_cluster.add_agent(hcl, start=False)
    agent.env = {"FROM_HOST": "yes", "NOMAD_TOKEN": "the agent's own"}
    return module_cluster.start(agent)


@pytest.fixture
def cluster(module_cluster, node):
    yield module_cluster
    for job in module_cluster.api.get("/v1/jobs"):
        module_cluster.api.delete(f"/v1/job/{job['ID']}", purge="true", no_shutdown_delay="true")
    wait_for(lambda: not module_cluster.task_pids())


def run_to_end(cluster, hcl, status="complete"):
    cluster.submit(hcl)
    (job,) = cluster.api.get("/v1/jobs")
    return wait_for(lambda: cluster.allocations(job["ID"], status))[0]


def start(cluster, hcl):
    """Run a job until its main task has said that it is ready."""
    cluster.submit(hcl)
    (job,) = cluster.api.get("/v1/jobs")
    (alloc,) = cluster.wait_running(job["ID"])
    wait_for(lambda: "ready" in logs(cluster, alloc))
    return alloc


def stop(cluster, alloc, **query):
    cluster.api.delete(f"/v1/job/{alloc['JobID']}", **query)
    wait_for(lambda: cluster.allocations(alloc["JobID"], "complete"))


def hook(name, sidecar=False):
    return f'lifecycle {{\n hook = "{name}"\n sidecar = {json.dumps(sidecar)}\n }}'


def test_lifecycle_hooks_run_in_order(cluster, tmp_path):
    def say(word):
        return f"echo {word} >> {tmp_path}/order"

    def after(word):
        return f"until grep -qs {word} {tmp_path}/order; do sleep 0.02; done"

    sidecar = f"trap '{say('sidecar-ends')}; exit' INT; {say('sidecar')}; {IDLE}"
    job = group_job(
        "hooks",
        task("side", sidecar, SLOW_TO_KILL + hook("prestart", sidecar=True)),
        task("init", f"{after('sidecar')}; sleep 0.2; {say('init')}", hook("prestart")),
        task("main", f"{say('main')}; {after('poststart')}; {say('main-ends')}"),
        task("post", f"{after('main')}; {say('poststart')}", hook("poststart")),
        task("last", say("poststop"), hook("poststop")),
        type="batch",
    )
    alloc = run_to_end(cluster, job)
    order = "sidecar init main poststart main-ends sidecar-ends poststop"
    assert (tmp_path / "order").read_text().split() == order.split()
    started = {name: alloc["TaskStates"][name]["StartedAt"] for name in ("main", "post")}
    assert started["main"] <= started["post"]


def test_a_failed_prestart_keeps_main_from_starting_but_poststop_runs(cluster):
    job = group_job(
        "stillborn",
        ONCE,
        task("init", "exit 1", hook("prestart")),
        task("main", "echo ran"),
        task("last", "echo tidied", hook("poststop")),
    )
    alloc = run_to_end(cluster, job, "failed")
    assert (logs(cluster, alloc), logs(cluster, alloc, "last")) == ("", "tidied\n")


def test_the_end_of_the_leader_stops_the_others(cluster):
    job = group_job(
        "led", task("main", "true", "leader = true"), task("other", "exec sleep 999"), type="batch"
    )
    assert events(cluster, run_to_end(cluster, job), "Leader Task Dead", "other")


def test_a_task_is_restarted_until_its_attempts_are_used_up(cluster):
    policy = 'restart {\n attempts = 2\n delay = "100ms"\n interval = "1h"\n mode = "fail"\n }\n'
    job = shell_job("crashing", "echo try; exit 7", group=policy + NO_RESCHEDULE)
    alloc = run_to_end(cluster, job, "failed")
    assert logs(cluster, alloc) == "try\n" * 3
    assert task_state(cluster, alloc)["Restarts"] == 2
    assert events(cluster, alloc, "Terminated")[-1]["Details"]["exit_code"] == "7"


@pytest.mark.parametrize(("setting", "name"), [("", "INT"), ('kill_signal = "SIGUSR2"', "USR2")])
def test_a_stop_sends_the_kill_signal(cluster, setting, name):
    script = f"trap 'echo got; exit 0' {name}; echo ready; {IDLE}"
    alloc = start(cluster, shell_job("polite", script, task=SLOW_TO_KILL + setting))
    stop(cluster, alloc)
    assert logs(cluster, alloc) == "ready\ngot\n"


def test_a_task_that_ignores_its_signal_is_killed_after_its_timeout_with_all_that_it_started(
    cluster,
):
    script = f"trap '' INT; (setsid sleep 999 &); env -i sleep 999 & echo $! ready; {IDLE}"
    alloc = start(cluster, shell_job("deaf", script, task='kill_timeout = "500ms"'))
    unmarked = psutil.Process(int(logs(cluster, alloc).split()[0]))
    stop(cluster, alloc)
    (asked,), (ended,) = events(cluster, alloc, "Killing"), events(cluster, alloc, "Terminated")
    assert ended["Time"] - asked["Time"] >= 0.49e9
    assert (ended["Details"]["exit_code"], ended["Details"]["signal"]) == ("137", "9")
    assert not cluster.task_pids()
    assert not is_alive(unmarked)


@pytest.mark.parametrize("block", ["group", "task"])
def test_a_service_leaves_the_catalogue_a_shutdown_delay_before_its_task_is_stopped(cluster, block):
    service = 'service {\n name = "slow"\n provider = "nomad"\n }\n shutdown_delay = "1h"\n'
    alloc = start(cluster, shell_job("slow", "echo ready; exec sleep 999", **{block: service}))
    wait_for(lambda: cluster.api.get("/v1/service/slow"))
    cluster.api.delete("/v1/job/slow")
    wait_for(lambda: not cluster.api.get("/v1/service/slow"))
    assert cluster.task_pids()
    assert not events(cluster, alloc, "Killing")
    stop(cluster, alloc, no_shutdown_delay="true")


def test_a_shutdown_delay_runs_out(cluster):
    job = shell_job("brief", "echo ready; exec sleep 999", group='shutdown_delay = "500ms"')
    alloc, asked_at = start(cluster, job), time.time_ns()
    stop(cluster, alloc)
    assert events(cluster, alloc, "Killing")[0]["Time"] - asked_at >= 0.49e9


def test_logs_rotate_at_line_ends_and_the_oldest_are_deleted(cluster):
    limits = "logs {\n max_files = 3\n max_file_size = 1\n }"
    alloc = run_to_end(cluster, shell_job("chatty", "seq 900000", type="batch", task=limits))
    files = sorted((alloc_dir(cluster, alloc) / "alloc/logs").glob("main.stdout.*"))
    assert [file.suffix for file in files] == [".3", ".4", ".5"]
    assert all(f.stat().st_size <= 1 << 20 and f.read_bytes().endswith(b"\n") for f in files)
    numbers = list(map(int, logs(cluster, alloc).split()))
    assert numbers == list(range(numbers[0], 900001))


def test_twenty_tasks_and_their_agent_fit_in_75_mib(cluster, node):
    cluster.submit(shell_job("sleepers", count=20))
    cluster.wait_running("sleepers", 20)
    agent = psutil.Process(node.process.pid)
    wait_for(lambda: names(agent.children(recursive=True)).count("sleep") == 20)
    family = agent.children(recursive=True)
    assert set(names(family)) == {"sh", "sleep"}
    assert sum(process.memory_full_info().pss for process in (agent, *family)) <= 75 << 20
    cluster.api.delete("/v1/job/sleepers")
    cluster.wait_running("sleepers", 0)


def test_writing_to_dev_stderr_loses_nothing(cluster):
    script = "echo one >&2; echo two > /dev/stderr; echo three > /dev/stderr"
    alloc = run_to_end(cluster, shell_job("reopens", script, type="batch"))
    assert logs(cluster, alloc, type="stderr") == "one\ntwo\nthree\n"


def test_a_task_gets_its_environment_and_arguments_unchanged(cluster):
    awkward = "a 'b' \"c\" $(d) `e` \\ *\n é"
    job = f"""job "env" {{
      type = "batch"
      group "g" {{
        task "main" {{
          driver = "raw_exec"
          config {{
            command = "env"
            args    = ["-0", {json.dumps("ARGUMENT=" + awkward)}]
          }}
          env = {{
            "discovery.type" = "single"
            AWKWARD = {json.dumps(awkward)}
            WHERE = "${{meta.rack}}/${{attr.kernel.name}}/${{NOMAD_ALLOC_INDEX}}"
          }}
        }}
      }}
    }}"""
    alloc = run_to_end(cluster, job)
    env = dict(entry.split("=", 1) for entry in logs(cluster, alloc).split("\0")[:-1])
    assert (env["AWKWARD"], env["ARGUMENT"]) == (awkward, awkward)
    assert (env["discovery.type"], env["WHERE"], env["FROM_HOST"]) == (
        "single",
        "r7/linux/0",
        "yes",
    )
    assert (
        env["PWD"] + "/local" == env["NOMAD_TASK_DIR"] == f"{alloc_dir(cluster, alloc)}/main/local"
    )
    assert not [name for name in env if "TRIMTAB" in name or name == "NOMAD_TOKEN"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"/bin/sh"', '"no-such-program"'), 'no executable file "no-such-program"'),
        (("config {", 'user = "no-such-user"\nconfig {'), 'no user "no-such-user"'),
        (("config {", 'config {\nwork_dir = "/no/such"'), '"/no/such" is not a directory'),
    ],
)
def test_what_keeps_a_task_from_starting_is_named(cluster, change, message):
    alloc = run_to_end(cluster, shell_job("bad", group=NO_RESCHEDULE).replace(*change), "failed")
    assert message in events(cluster, alloc, "Driver Failure")[0]["DisplayMessage"]


@needs_root
def test_a_task_runs_as_its_user(cluster):
    script = "id -un > /dev/stdout; touch mine local/mine ../alloc/data/mine && exit 3"
    job = shell_job("humble", script, task='user = "nobody"', group=ONCE)
    alloc = run_to_end(cluster, job, "failed")
    assert logs(cluster, alloc) == "nobody\n"
    assert events(cluster, alloc, "Terminated")[0]["Details"]["exit_code"] == "3"


def service(check, more=""):
    return f"""service {{
      name     = "checked"
      port     = "http"
      {more}
      check {{
        name     = "probe"
        interval = "1s"
        timeout  = "10s"
        {check}
      }}
    }}"""


def check_result(cluster, alloc):
    (result,) = cluster.api.get(f"/v1/client/allocation/{alloc['ID']}/checks").values()
    return result["Status"], result["StatusCode"], result["Output"]


def test_an_http_check_decides_what_the_catalogue_lists(cluster):
    group = HTTP_PORT + service('type = "http"\n path = "/health"')
    alloc = start(cluster, shell_job("web", f"echo ready; {SERVE}", group=group))
    wait_for(lambda: check_result(cluster, alloc)[:2] == ("failure", 404))
    assert not cluster.api.get("/v1/service/checked")
    (alloc_dir(cluster, alloc) / "main/local/health").write_text("fine")
    (listed,) = wait_for(lambda: cluster.api.get("/v1/service/checked"))
    assert fetch(f"{listed['Address']}:{listed['Port']}", "/health") == "fine"
    (alloc_dir(cluster, alloc) / "main/local/health").unlink()
    wait_for(lambda: not cluster.api.get("/v1/service/checked"))


def test_a_failing_script_check_restarts_its_task(cluster):
    check = """type = "script"
        command = "/bin/sh"
        args = ["-c", "echo in $NOMAD_TASK_NAME; test -e local/well"]
        check_restart {
          limit = 2
          grace = "4s"
        }"""
    policy = 'restart {\n attempts = 100\n delay = "10ms"\n }\n'
    script = "touch local/well; echo ready; exec sleep 999"
    alloc = start(cluster, shell_job("ill", script, group=HTTP_PORT + policy, task=service(check)))
    wait_for(lambda: check_result(cluster, alloc) == ("success", 0, "in main\n"))
    (alloc_dir(cluster, alloc) / "main/local/well").unlink()
    wait_for(lambda: logs(cluster, alloc) == "ready\nready\n")
    orders = wait_for(lambda: events(cluster, alloc, "Restart Signaled"))
    assert 'Check "probe"' in orders[0]["DisplayMessage"]
    wait_for(lambda: cluster.api.get("/v1/service/checked"))


def test_an_operator_signals_restarts_and_measures_a_task(cluster):
    script = "trap 'echo hup' HUP; echo ready; while :; do sleep 0.01; done"
    alloc = start(cluster, shell_job("handled", script, group=ONCE))
    route = f"/v1/client/allocation/{alloc['ID']}"
    cluster.api.post(f"{route}/signal", {"Signal": "SIGHUP"})
    wait_for(lambda: logs(cluster, alloc) == "ready\nhup\n")
    refusal = cluster.api.request("POST", f"{route}/signal", {"Signal": "SIGNOPE"})
    assert (refusal.status, refusal.text) == (400, 'there is no signal "SIGNOPE"')
    assert cluster.api.get(f"{route}/stats")["Tasks"]["main"]["ResourceUsage"]["MemoryStats"]["RSS"]
    host = cluster.api.get("/v1/client/stats", node_id=alloc["NodeID"])
    assert host["Memory"]["Total"] == psutil.virtual_memory().total
    cluster.api.post(f"{route}/restart", {})
    wait_for(lambda: logs(cluster, alloc) == "ready\nhup\nready\n")


def test_the_agents_port_serves_its_health_and_forwards_to_the_server(cluster, node):
    assert node.api.get("/v1/agent/health") == {"client": {"ok": True, "message": "ok"}}
    alloc = start(cluster, shell_job("near", "echo ready; exec sleep 999"))
    direct, proxied = (api.request("GET", "/v1/job/a%2Fb") for api in (cluster.api, node.api))
    assert (proxied.status, proxied.text) == (direct.status, direct.text)
    assert node.api.put("/v1/var/big", {"Items": {"a": "b" * 50_000}})["Path"] == "big"

    through = {"TRIMTAB_ADDR": node.api.url}
    script = 'wc -c; echo "$NOMAD_JOB_ID" >&2; exit 5'
    command = ("alloc", "exec", alloc["ID"], "sh", "-c", script)
    result = cluster.cli(*command, input="x" * 1_000_000, code=5, env=through)
    assert (result.stdout, result.stderr) == ("1000000\n", "near\n")
    refusal = cluster.cli("alloc", "exec", alloc["ID"], "no-such-program", code=1, env=through)
    assert "no-such-program: No such file" in refusal.stderr


def test_a_host_volume_is_mounted_as_the_group_asks(cluster, node, busybox):
    def mounting(read_only):
        volume = f'volume "v" {{\n type = "host"\n source = "open"\n read_only = {read_only}\n }}\n'
        mount = 'volume_mount {\n volume = "v"\n destination = "/v"\n }'
        parts = {"image": busybox, "type": "batch", "group": volume + ONCE, "task": mount}
        return shell_job(f"read-only-{read_only}", "cat /v/note; echo kept >> /v/note", **parts)

    assert list(cluster.node(node)["HostVolumes"]) == ["open"]
    assert 'host_volume "absent" is not offered' in node.log
    run_to_end(cluster, mounting("false"))
    cluster.submit(mounting("true"))
    (reader,) = wait_for(lambda: cluster.allocations("read-only-true", "failed"))
    assert logs(cluster, reader) == "kept\n"
    assert (cluster.directory / "volume/note").read_text() == "kept\n"


@needs_root
def test_a_raw_exec_task_joins_its_groups_bridge_network(cluster, node, busybox, docker_engine):
    require_program("nsenter")
    node.configure(f'plugin "docker" {{\n config {{ infra_image = "{busybox}" }}\n}}', "bridge")
    node.reload()
    wait_for(lambda: "reloaded" in node.log)
    network = 'network {\n mode = "bridge"\n port "http" { to = 80 }\n }'
    script = "readlink /proc/self/ns/net > net; echo ready; exec busybox httpd -f"
    restart = '\nrestart { delay = "10ms" }'
    alloc = start(cluster, shell_job("bridged", script, group=network + restart))
    namespace = wait_for(lambda: fetch(cluster.address(alloc), "/net")).strip()
    assert namespace.startswith("net:")
    assert namespace != os.readlink("/proc/self/ns/net")  # noqa: PTH115

    docker_engine.api.kill(f"network_{alloc['ID']}")
    (ended,) = wait_for(lambda: events(cluster, alloc, "Terminated"))
    assert "pause container" in ended["DisplayMessage"]
    assert wait_for(lambda: fetch(cluster.address(alloc), "/net")).startswith("net:")
    stop(cluster, alloc)
