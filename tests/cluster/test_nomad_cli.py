"""Nomad's own command line, unchanged, against a cluster of real agents."""

import json
import os
import re
import subprocess

import pytest

from tests.support import NO_REBALANCE, wait_for
from tests.support.jobs import HTTP_PORT, SERVE, SLOW_TO_KILL, shell_job, span
from tests.support.nomad_cli import with_nomad_cli
from tests.support.terminal import job, on_a_terminal, read, started

DEPLOYED = "Status += successful"
MERGED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


@pytest.fixture(scope="module")
def nomad(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agents(2)
    return with_nomad_cli(module_cluster)


def shows(nomad, command, pattern="", **options):
    """Run a command, whose words hold no spaces, and find `pattern` in what it prints."""
    __tracebackhide__ = True
    result = nomad.cli(*command.split(), **options)
    printed = result.stdout + result.stderr
    assert re.search(pattern, printed, re.DOTALL), printed
    assert not re.search("panic|Couldn't|[Ee]rror (querying|fetching|reading)", printed), printed
    return printed


def test_a_job_from_plan_to_purge(nomad):
    first, second = (nomad.job_file(job("shop", f"exec sleep {n}", count=2)) for n in (600, 601))
    shows(nomad, f"job validate {first}", "validation successful")
    shows(nomad, f"job plan {first}", r"2 create.*-check-index 0", code=1)
    shows(nomad, f"job run -check-index 0 {first}", DEPLOYED)
    shows(nomad, f"job run -check-index 0 {first}", "Enforcing job modify index 0", code=1)
    shows(nomad, f"job plan {first}", "2 ignore|2 in-place")

    shows(nomad, "job status", r"shop +service +50 +running")
    shows(nomad, "job status -verbose -evals sho", r"main +0 +0 +2 .*Latest Deployment")
    shows(nomad, "status shop", r"Status += running")
    assert nomad.cli("job", "inspect", "-hcl", "shop").stdout.strip() == first.read_text().strip()
    shows(nomad, "job plan -json -", input=nomad.cli("job", "inspect", "shop").stdout)

    shows(nomad, f"job plan {second}", "forces create/destroy update", code=1)
    shows(nomad, f"job run {second}", DEPLOYED)
    shows(nomad, "job history -p shop", r'"exec sleep 600" => "exec sleep 601"')
    shows(nomad, "job revert shop 0", DEPLOYED)
    shows(nomad, "job scale shop 3", 'finished with status "complete"')
    nomad.wait_running("shop", 3)
    shows(nomad, "job scaling-events shop", r"main +3 +2")
    shows(nomad, "job allocs shop", r"main +3 +run +running")
    shows(nomad, "job deployments shop", r"shop +2 +successful")
    shows(nomad, "job eval shop", 'finished with status "complete"')

    evaluation = read(nomad, "eval", "list", "-job=shop")[0]["ID"]
    shows(nomad, "eval list -per-page=1", "-page-token")
    shows(nomad, f"eval status -verbose {evaluation[:8]}", r"Job ID += shop")
    shows(nomad, "job stop shop", 'finished with status "complete"')
    nomad.wait_running("shop", 0)
    shows(nomad, "job status shop", r"dead \(stopped\)")
    shows(nomad, "job start shop", DEPLOYED)
    shows(nomad, "job stop -purge shop")
    shows(nomad, "system gc")
    shows(nomad, "job status shop", "No job", code=1)


def test_work_that_does_not_fit_is_reported(nomad):
    path = nomad.job_file(shell_job("huge", type="batch", memory=9000))
    exhausted = 'Dimension "memory" exhausted on 2 nodes'
    shows(nomad, f"job plan {path}", exhausted, code=None)
    shows(nomad, f"job run {path}", exhausted + ".*waiting for additional capacity", code=2)
    shows(nomad, "job status huge", "Placement Failure.*" + exhausted)


def test_deployments_are_promoted_failed_and_reverted(nomad):
    def deploy(script):
        hcl = job("bird", script, update="canary = 1\nauto_revert = true")
        shows(nomad, f"job run -detach {nomad.job_file(hcl)}")
        path = "/v1/job/bird/deployment"
        wait_for(lambda: nomad.api.get(path)["TaskGroups"]["main"]["HealthyAllocs"])
        return nomad.api.get(path)["ID"][:8]

    shows(nomad, f"deployment status -monitor {deploy('exec sleep 600')}", "successful")
    second = deploy("exec sleep 601")
    shows(nomad, f"deployment pause {second}", "paused")
    shows(nomad, f"deployment resume -detach {second}", "resumed")
    shows(nomad, f"deployment promote {second}", DEPLOYED)
    third = deploy("exec sleep 602")
    shows(nomad, f"deployment fail -detach {third}", "Auto-reverted to job version 1")
    shows(nomad, "deployment list", rf"{third} +bird +2 +failed")


def test_restarts_in_place_and_by_replacement(nomad):
    def restarts():
        allocs = nomad.wait_running("again", 2)
        return {alloc["ID"]: alloc["TaskStates"]["main"]["Restarts"] for alloc in allocs}

    shows(nomad, f"job run {nomad.job_file(job('again', count=2))}")
    first, second = restarts()
    shows(nomad, "job restart -yes -on-error=fail again", "Job restarted successfully")
    wait_for(lambda: restarts() == {first: 1, second: 1})
    shows(nomad, f"alloc restart {first[:8]} main")
    wait_for(lambda: restarts() == {first: 2, second: 1})
    shows(nomad, "job restart -yes -on-error=fail -reschedule again", "Job restarted successfully")
    third, fourth = restarts()
    assert not {first, second} & {third, fourth}
    shows(nomad, f"alloc stop {third[:8]}", 'finished with status "complete"')
    shows(nomad, f"alloc status {third[:8]}", "Replacement Alloc ID")


def test_a_restart_takes_one_allocation_down_at_a_time(nomad, tmp_path):
    journal = tmp_path / "journal"
    script = f"exec >>{journal}; trap 'sleep 1; echo down; exit' INT; echo up; sleep 600 & wait"
    shows(nomad, f"job run {nomad.job_file(job('turns', script, count=2, task=SLOW_TO_KILL))}")
    wait_for(lambda: journal.read_text().split() == ["up", "up"])
    shows(nomad, "job restart -yes -on-error=fail turns")
    wait_for(lambda: sorted(journal.read_text().split()) == ["down"] * 2 + ["up"] * 4)

    def restarted():
        spans = sorted(map(span, nomad.allocations("turns")))
        return all(stopped < started for started, stopped in spans) and spans

    # By the agents' times: a task that has started may be slow to write in the journal.
    (first_is_back, _), (_, second_is_stopped) = wait_for(restarted)
    assert first_is_back < second_is_stopped
    nomad.api.delete("/v1/job/turns")


def test_dispatch_and_periodic_force(nomad):
    blocks = {
        "greet": 'parameterized { meta_required = ["who"] }',
        "yearly": 'periodic { crons = ["0 0 1 1 *"] }',
    }
    for name, block in blocks.items():
        hcl = shell_job(name, "echo Hello $NOMAD_META_who", type="batch", job=block)
        shows(nomad, f"job run {nomad.job_file(hcl)}", "registration successful")
    child = shows(nomad, "job dispatch -meta who=Ada greet -", input="x").split()[4]
    wait_for(lambda: nomad.cli("alloc", "logs", "-job", child).stdout == "Hello Ada\n")
    shows(nomad, "job status greet", child)
    shows(nomad, "job periodic force yearly", 'finished with status "complete"')
    shows(nomad, "job status yearly", r"Next Periodic Launch.*yearly/periodic-\d+")


@pytest.fixture(scope="module")
def talker(nomad):
    script = f"trap 'echo hup' HUP; seq 20000; echo oops >&2; ({SERVE}) >/dev/null 2>&1 &"
    service = """
    service {
      name     = "talk"
      provider = "nomad"
      port     = "http"
      tags     = ["loud"]
      check {
        name     = "listens"
        type     = "tcp"
        interval = "1s"
        timeout  = "10s"
      }
    }
    """
    hcl = job("talker", f"{script} while :; do sleep 0.1; done", group=HTTP_PORT + service)
    shows(nomad, f"job run {nomad.job_file(hcl)}")
    return nomad.wait_running("talker")[0]["ID"][:8]


def test_status_logs_and_files_of_an_allocation(nomad, talker):
    def out(command):
        return nomad.cli("alloc", *command.split()).stdout

    status = r"http +yes +127.0.0.1:\d+.*talk .*listens.*success.*/32 MiB.*Memory Stats.*Started"
    shows(nomad, f"alloc status -stats -verbose {talker}", status)
    shows(nomad, f"alloc checks {talker}", r"Status += +success")
    assert out(f"logs {talker}").split() == [str(number) for number in range(1, 20001)]
    assert out(f"logs -stderr {talker} main") == "oops\n"
    assert out(f"logs -tail -n 2 {talker}") == "19999\n20000\n"
    assert "main.stdout.0" in out(f"fs {talker} alloc/logs")
    assert out(f"fs {talker} alloc/logs/main.stderr.0") == "oops\n"
    assert out(f"fs -tail -c 6 {talker} alloc/logs/main.stdout.0") == "20000\n"
    shows(nomad, f"alloc fs -stat {talker} alloc/logs/main.stderr.0", "5 B")
    shows(nomad, f"alloc fs {talker} nothing", "404", code=1)
    shows(nomad, "service list", r"talk +\[loud\]")
    shows(nomad, "service info talk", rf"talker +127.0.0.1:\d+ +\[loud\] .*{talker}")


def test_following_a_log_and_a_file_sees_a_signals_effect(nomad, talker):
    path = "alloc/logs/main.stdout.0"
    with (
        started(nomad, "alloc", "logs", "-f", "-stdout", "-tail", "-n=1", talker) as logs,
        started(nomad, "alloc", "fs", "-f", "-tail", "-n=1", talker, path) as file,
        started(nomad, "alloc", "logs", "-f", talker, **MERGED) as both,
    ):
        assert logs.stdout.readline() == file.stdout.readline() == b"20000\n"
        assert any(b"oops" in line for line in both.stdout)
        shows(nomad, f"alloc signal -s SIGHUP {talker}")
        assert logs.stdout.readline() == file.stdout.readline() == b"hup\n"
        assert any(b"hup" in line for line in both.stdout)


def test_exec_in_a_pipe_and_on_a_terminal(nomad, talker):
    text = "é\n" * 100_000
    script = "cat; echo -n e >&2; exit 3"
    ran = nomad.cli("alloc", "exec", talker, "sh", "-c", script, input=text, code=3)
    assert (ran.stdout == text, ran.stderr) == (True, "e")
    script = "test -t 0 && echo ready; read line; echo got $line"
    with on_a_terminal(nomad, "alloc", "exec", talker, "sh", "-c", script) as (process, keys, sees):
        sees("ready")
        os.write(keys, b"it\r")
        sees("got it")
        assert process.wait(30) == 0


def test_nodes_are_shown_labelled_and_drained(nomad, talker):
    agent = nomad.agent_of(nomad.wait_running("talker")[0])
    node = agent.node_id[:8]
    shows(nomad, "node status", rf"{node} +default +dc1 +{agent.name} .* eligible +ready")
    usage = r"Allocated Resources.*Allocation Resource Utilization.*Host Resource Utilization"
    usage += r"\s+CPU +Memory +Disk\s+\S+ MHz +[^/]+/[^/]+/\S+ [GT]iB\n"
    shows(nomad, f"node status -stats -verbose {node}", usage + f".*{talker}")
    shows(nomad, f"node status -self -address={agent.api.url}", rf"Name += {agent.name}")
    shows(nomad, "node pool list", "default")
    shows(nomad, f"node meta apply -node-id {node} rack=r2")
    shows(nomad, f"node meta read -node-id {node}", r"Dynamic Meta\s+rack += r2")
    shows(nomad, f"node eligibility -disable {node}", "ineligible")
    shows(nomad, f"node eligibility -enable {node}", " eligible")

    for _ in ("with work", "when empty"):
        shows(nomad, f"node drain -enable -yes {node}", "Drain complete|No drain strategy set")
        assert nomad.agent_of(nomad.wait_running("talker")[0]) is not agent
        shows(nomad, f"node drain -disable -yes {node}", "drain strategy unset")


def test_variables_and_namespaces(nomad):
    shows(nomad, "namespace apply -description=Rehearsal staging", "Successfully applied")
    shows(nomad, "namespace list", "staging +Rehearsal")
    shows(nomad, "namespace status staging", "Rehearsal")
    staging = {"env": {"NOMAD_NAMESPACE": "staging"}}
    stored = json.loads(nomad.cli("var", "put", "-out=json", "shop/db", "user=a", **staging).stdout)
    shows(nomad, "var put shop/db user=other", "Check-and-Set conflict", code=1, **staging)
    shows(nomad, f"var put -check-index={stored['ModifyIndex']} shop/db user=é", **staging)
    shows(nomad, "var get -item=user shop/db", "^é$", **staging)
    shows(nomad, "var get shop/db", "not found", code=1)
    shows(nomad, "var list -out=table -namespace=*", "staging +shop/db")
    shows(nomad, "var purge shop/db", "Successfully purged", **staging)
    shows(nomad, "namespace delete staging", "Successfully deleted")


def test_the_scheduler_and_the_servers(nomad):
    shows(nomad, "operator scheduler set-config -memory-oversubscription=true", "updated")
    shows(nomad, "operator scheduler get-config", r"Memory Oversubscription += true")
    shows(nomad, "server members", r"server-1.global +127.0.0.1 +\d+ +alive +true")


def test_a_snapshot_passes_its_checksum(nomad, tmp_path):
    shows(nomad, f"operator snapshot save {tmp_path}/backup", "State file written")
    assert (tmp_path / "backup").stat().st_size


def test_acls_are_bootstrapped(cluster):
    cluster.add_server("acl { enabled = true }")
    nomad = with_nomad_cli(cluster)
    assert "Permission denied" in nomad.cli("job", "status", code=1).stderr
    nomad.env["NOMAD_TOKEN"] = read(nomad, "acl", "bootstrap")["SecretID"]
    shows(nomad, "job status", "No running jobs")
