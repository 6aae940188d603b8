"""Installing and operating a cluster on real hosts, with TLS and ACLs on.

The tests share the machines, and each leaves the cluster at rest for the next.
"""

import re
from datetime import datetime, timedelta

import pytest
import yaml

from tests.hosts import builds, jobs, registry
from tests.hosts.fleet import PATIENCE, on_each
from tests.hosts.manual import steps
from tests.hosts.traffic import Traffic
from tests.hosts.workload import AGENT, SERVER, install, running, wait_agents_answer, wait_at_rest
from tests.support import wait_for

pytestmark = pytest.mark.timeout(900)  # the first also builds the image and the package


@pytest.fixture(scope="module")
def fleet(machines, deb, docker_engine, busybox, tmp_path_factory):
    """A server and two hosts that run the jobs. The third host is still bare."""
    return install(
        machines, deb, docker_engine.images.get(busybox), tmp_path_factory.mktemp("keys")
    )


@pytest.fixture
def whole_fleet(fleet):
    """The cluster with all three hosts joined."""
    if not fleet.hosts[2].run("command -v trimtab", check=False):
        fleet.add(fleet.hosts[2])
    wait_at_rest(fleet, fleet.hosts)
    return fleet


@pytest.fixture
def usual_grace(fleet):
    file = "/etc/trimtab.d/server/grace.hcl"
    fleet.server.run(f"mv {file} {file}.off && systemctl reload {SERVER}")
    yield
    fleet.server.run(f"mv {file}.off {file} && systemctl reload {SERVER}")


def task_time(alloc, field):
    return datetime.fromisoformat(alloc["TaskStates"]["main"][field])


def assert_system_job_came_first(fleet, host):
    (proxy,) = fleet.allocations("proxy", host, "running")
    warm = task_time(proxy, "StartedAt") + timedelta(seconds=jobs.WARM_UP - 1)
    assert min(task_time(a, "StartedAt") for a in fleet.allocations("web", host, "running")) > warm


def test_the_manual_gives_a_secured_cluster_that_serves(fleet):
    with Traffic(fleet.api, "web") as traffic:
        pass
    assert traffic.failures == []
    assert fleet.api.request("GET", "/v1/jobs", headers={"X-Nomad-Token": ""}).status == 403
    assert "host-2" in fleet.run("trimtab node status")

    web = fleet.allocations("web", status="running")[0]["ID"]
    assert fleet.run(f"trimtab alloc exec -i=false {web} cat /local/index.html") == "ok"

    pid = fleet.server.show(SERVER, "MainPID")
    assert fleet.server.run(f"ps -o user= {pid}") == "trimtab"
    secrets = "|".join([fleet.api.token, registry.PASSWORD, "PRIVATE KEY", join_token(fleet)])
    for machine in (fleet.server, fleet.hosts[0]):
        assert not machine.run(f"journalctl | grep -E '{secrets}' || [ $? = 1 ]")
        search = f"grep -rlsE '{secrets}' /etc/trimtab.d /var/lib/trimtab"
        assert not machine.run(f"runuser -u nobody -- {search}", check=False)


def join_token(fleet):
    return fleet.operator.run("grep join_token trimtab-cluster/agent/agent.hcl").split('"')[1]


def test_a_restricted_token_and_new_certificates_by_the_security_manual(fleet):
    host = fleet.hosts[0]
    refused = "NOMAD_TOKEN=$DEPLOY_TOKEN trimtab node drain -enable -yes host-1 || true"
    said = fleet.run(steps("security.md", "Make a token that may do less") + refused)
    assert "host-2" in said
    assert "Permission denied" in said

    def certificates():
        script = "openssl s_client -connect 127.0.0.1:4646 </dev/null 2>&1 || true"
        shown = on_each([fleet.server, host], lambda machine: machine.run(script))
        return {re.search(r"(?s)BEGIN CERTIFICATE(.*?)END", text)[1] for text in shown}

    old = certificates()
    with Traffic(fleet.api, "web") as traffic:
        fleet.follow("Renew the certificates", page="security.md")
        fleet.follow("Hand out new certificates", host=host)
        wait_for(lambda: not certificates() & old)
        wait_agents_answer(fleet, [host])
    assert traffic.failures == []


def test_a_pull_that_fails_says_why(fleet):
    absent = f"{registry.ADDRESS}/shop/absent:1"
    fleet.submit(jobs.puller("right"))
    fleet.submit(jobs.puller("absent", image=absent))
    fleet.submit(jobs.puller("wrong", password="a-wrong-guess"))

    def status(job, ending):
        (alloc,) = wait_for(lambda: fleet.allocations(job, status=ending), timeout=PATIENCE)
        return " ".join(fleet.run(f"trimtab alloc status {alloc['ID']}").split())

    status("right", "complete")
    said = status("absent", "failed")
    assert absent in said
    assert "not found" in said
    said = status("wrong", "failed")
    assert registry.IMAGE in said
    assert "credentials" in said
    assert "a-wrong-guess" not in said
    for job in ("right", "absent", "wrong"):
        fleet.api.delete(f"/v1/job/{job}", purge="true")


def test_a_new_host_starts_system_jobs_and_then_takes_its_share(fleet):
    with Traffic(fleet.api, "web") as traffic:
        fleet.add(fleet.hosts[2])
        wait_at_rest(fleet, fleet.hosts)
    assert traffic.failures == []
    assert traffic.fewest_listed == jobs.WEB_COUNT
    assert_system_job_came_first(fleet, fleet.hosts[2])
    assert len(fleet.allocations("web")) == jobs.WEB_COUNT + 2


def test_a_restart_stops_no_task(whole_fleet):
    fleet, before = whole_fleet, running(whole_fleet)
    with Traffic(fleet.api, "web") as traffic:
        fleet.server.run(f"systemctl restart {SERVER}")
        on_each(fleet.hosts, lambda host: host.run(f"systemctl restart {AGENT}"))
        wait_agents_answer(fleet, fleet.hosts)
    assert traffic.failures == []
    assert running(fleet) == before
    assert [fleet.node(host)["LastDrain"] for host in fleet.hosts] == [None] * 3


def test_an_upgrade_stops_no_task_and_keeps_config_and_state(whole_fleet, deb):
    fleet, before = whole_fleet, running(whole_fleet)
    services = {fleet.server: SERVER, fleet.hosts[0]: AGENT}
    pids = {machine: machine.show(unit, "MainPID") for machine, unit in services.items()}
    fleet.hosts[0].run("echo '# mine' >> /etc/trimtab.d/trimtab.hcl")
    fleet.hand_over(builds.next_revision(deb))
    mistake = "/etc/trimtab.d/server/mistake.hcl"
    with Traffic(fleet.api, "web") as traffic:
        fleet.server.write(mistake, "rak = 7\n")
        said = fleet.operator.run(steps("install.md", "Upgrade"), check=False, HOST=fleet.server)
        fleet.server.run(f"rm {mistake}")
        assert "dpkg --configure trimtab" in said
        assert fleet.server.show(SERVER, "MainPID") == pids[fleet.server]
        fleet.server.run("dpkg --configure trimtab && rm trimtab_*.deb")
        fleet.follow("Upgrade", host=fleet.hosts[0])
        wait_agents_answer(fleet, fleet.hosts)
    assert traffic.failures == []
    assert running(fleet) == before
    for machine, unit in services.items():
        assert machine.run("dpkg-query -Wf '${Version}' trimtab").endswith("-2")
        assert machine.show(unit, "MainPID") not in ("0", pids[machine])
    assert fleet.hosts[0].run("tail -n 1 /etc/trimtab.d/trimtab.hcl") == "# mine"


def test_a_service_that_crashes_or_hangs_comes_back(whole_fleet):
    fleet, before = whole_fleet, running(whole_fleet)
    crashing, hanging = fleet.hosts[:2]
    assert hanging.show(AGENT, "WatchdogUSec") == "1min"
    hanging.override(AGENT, "WatchdogSec=5s")
    hanging.run(f"systemctl restart {AGENT}")
    hanging.override(AGENT, "WatchdogSec=60s")  # from the next start on

    blows = [(fleet.server, SERVER, "KILL"), (crashing, AGENT, "KILL"), (hanging, AGENT, "STOP")]

    def strike(blow):
        machine, unit, signal = blow
        pid = machine.show(unit, "MainPID")
        machine.run(f"kill -{signal} {pid}")
        wait_for(lambda: machine.show(unit, "MainPID") not in ("0", pid), timeout=PATIENCE)
        wait_for(lambda: machine.show(unit, "ActiveState") == "active", timeout=PATIENCE)

    with Traffic(fleet.api, "web") as traffic:
        on_each(blows, strike)
        wait_agents_answer(fleet, fleet.hosts)
    assert traffic.failures == []
    assert running(fleet) == before
    journal = hanging.journal(f"--unit={AGENT}")
    assert "Watchdog timeout" in journal
    assert "in run_daemon" in journal


def test_a_reload_applies_good_config_and_refuses_bad(fleet):
    host, file = fleet.hosts[0], "/etc/trimtab.d/agent/rack.hcl"
    pid = host.show(AGENT, "MainPID")
    host.write(file, 'client {\n rak = "r7"\n }\n')
    assert "failed" in host.run(f"systemctl reload {AGENT}", check=False)
    wait_for(lambda: "rack.hcl:2" in host.journal(f"--identifier={AGENT}", "--priority=err"))

    host.write(file, 'autopilot {}\nclient {\n meta {\n rack = "r7"\n }\n }\n')
    host.run(f"systemctl reload {AGENT}")
    wait_for(lambda: fleet.node(host)["Meta"]["rack"] == "r7")
    assert host.show(AGENT, "MainPID") == pid
    wait_for(lambda: "autopilot" in host.journal(f"--identifier={AGENT}", "--priority=warning"))
    assert "[INFO]" not in host.journal(f"--identifier={AGENT}", "--priority=warning")
    host.run(f"rm {file}")


def test_a_reload_fails_on_a_key_of_the_wrong_owner_and_says_whose_it_must_be(fleet):
    key = "/etc/trimtab.d/server/server-key.pem"
    script = f"chown root {key}; systemctl reload {SERVER} || true; chown trimtab {key}"
    assert "failed" in fleet.server.run(script)
    cause = f"{key}: Permission denied. This process runs as the user trimtab"
    wait_for(lambda: cause in fleet.server.journal(f"--identifier={SERVER}", "--priority=err"))


def test_a_restart_of_docker_is_recovered_from(whole_fleet):
    fleet, host = whole_fleet, whole_fleet.hosts[0]
    untouched = host.show(AGENT, "MainPID"), host.pids(jobs.PLAIN_COMMAND)
    containers = host.containers()
    with Traffic(fleet.api, "web") as traffic:
        host.run("systemctl restart docker")
        wait_for(lambda: len(host.containers() - containers) == 3, timeout=PATIENCE)
        wait_at_rest(fleet, fleet.hosts)
    assert {failure.host for failure in traffic.failures} <= {host.address}
    assert (host.show(AGENT, "MainPID"), host.pids(jobs.PLAIN_COMMAND)) == untouched
    wait_for(lambda: len(host.containers("--all")) == 3)


def test_a_host_drains_before_it_powers_off_and_works_again_after_a_boot(whole_fleet):
    fleet, host = whole_fleet, whole_fleet.hosts[2]
    node = fleet.node(host)["ID"]
    before = {job: fleet.allocations(job, host, "running") for job in ("web", "proxy", "plain")}
    # The containers are units, which systemd could stop by itself.
    for container in host.containers():
        assert host.show(f"docker-{container}.scope", "ActiveState") == "active"
    # A move takes a second to be healthy and then its shutdown_delay, so this is too short.
    host.override(AGENT, "TimeoutStopSec=5s")

    with Traffic(fleet.api, "web") as traffic:
        host.power_off()
        wait_at_rest(fleet, fleet.hosts[:2])
    assert traffic.failures == []
    assert traffic.fewest_listed == jobs.WEB_COUNT
    ends = {}
    for job, allocations in before.items():
        ended = [fleet.api.get(f"/v1/allocation/{alloc['ID']}") for alloc in allocations]
        assert {alloc["ClientStatus"] for alloc in ended} == {"complete"}
        ends[job] = [task_time(alloc, "FinishedAt") for alloc in ended]
    assert max(ends["web"]) <= min(ends["proxy"] + ends["plain"])

    with Traffic(fleet.api, "web") as traffic:
        host.power_on()
        fleet.wait_node(host, ID=node, Status="ready", SchedulingEligibility="eligible")
        wait_at_rest(fleet, fleet.hosts)
    assert traffic.failures == []
    assert_system_job_came_first(fleet, host)
    assert "timed out" not in host.journal(f"--unit={AGENT}", "_PID=1")


def test_a_host_that_loses_power_works_again_after_a_boot(whole_fleet):
    fleet, host = whole_fleet, whole_fleet.hosts[0]
    containers, address = host.containers(), host.address
    with Traffic(fleet.api, "web") as traffic:
        host.container.kill()
        host.container.wait()
        host.power_on()
        wait_for(lambda: len(host.containers() - containers) == 3, timeout=PATIENCE)
        wait_at_rest(fleet, fleet.hosts)
    assert {failure.host for failure in traffic.failures} <= {address}
    assert_system_job_came_first(fleet, host)
    assert len(host.pids(jobs.PLAIN_COMMAND)) == 1


def test_a_host_that_is_cut_off_is_replaced_and_stops_its_tasks_when_it_returns(
    whole_fleet, usual_grace
):
    fleet, host = whole_fleet, whole_fleet.hosts[1]
    extras = [alloc["ID"] for alloc in fleet.allocations("web", host, "running")]
    containers = host.containers()
    with Traffic(fleet.api, "web") as traffic:
        host.cut_off()
        try:
            fleet.wait_node(host, Status="down")
            fleet.wait_spread("web", [fleet.hosts[0], fleet.hosts[2]], 3)
            traffic.wait_all_answer()
            assert host.containers() == containers
        finally:
            host.heal()
    assert {failure.host for failure in traffic.failures} <= {host.address}

    with Traffic(fleet.api, "web") as traffic:
        fleet.wait_node(host, Status="ready")
        wait_at_rest(fleet, fleet.hosts)
    assert traffic.failures == []
    assert not {alloc["ID"] for alloc in fleet.allocations("web", status="running")} & set(extras)

    def is_tidy():
        fleet.api.put("/v1/system/gc")
        wanted = {
            alloc["ID"]
            for job in ("web", "proxy", "plain")
            for alloc in fleet.allocations(job, host, "running")
        }
        assert set(host.run("ls /var/lib/trimtab/alloc").split()) == wanted
        assert len(host.containers("--all")) == 3
        assert len(host.pids(jobs.PLAIN_COMMAND)) == 1
        assert host.run("pgrep -cx httpd") == "3"
        traces = host.run("cat /proc/mounts; find /var/lib/trimtab")
        return not any(extra in traces for extra in extras)

    wait_for(is_tidy, timeout=PATIENCE)


def test_systemd_finds_no_fault_in_the_units(fleet):
    # Without this option it ignores keys that it does not know.
    verify = f"systemd-analyze verify --recursive-errors=no {SERVER}.service {AGENT}.service"
    assert fleet.server.run(verify) == ""
    fleet.server.run(f"systemd-analyze security --threshold=15 {SERVER}")


def test_bash_completes_commands(fleet):
    script = """
        . /usr/share/bash-completion/completions/trimtab
        COMP_WORDS=(trimtab node dr) COMP_CWORD=2
        _trimtab_completion trimtab
        echo "${COMPREPLY[@]}"
    """
    assert fleet.operator.run(script) == "drain"


def test_the_package_holds_the_libraries_for_postgresql_and_aws(fleet):
    sources = "".join(p.read_text() for p in builds.ROOT.glob("*/trimtab_*/**/*.py"))
    services = set(re.findall(r'\bclient\("([a-z0-9-]+)"', sources))
    assert "sqs" in services
    # A model is read from disk. A client would look for credentials on the network.
    script = f"""
import boto3, botocore.session, psycopg
for service in {services}:
    botocore.session.Session().get_service_model(service)
"""
    fleet.server.run("/opt/trimtab/bin/python -", input=script.encode())


def test_the_package_holds_the_readme_and_the_changelog(fleet):
    assert "](install.md" in fleet.server.run("cat /usr/share/doc/trimtab/README.md")
    assert fleet.server.run("cat /usr/share/doc/trimtab/CHANGELOG.md").startswith("# ")


def test_the_cloud_init_example_holds_valid_config(fleet):
    """It is checked and never run: its agent would call a cloud's metadata service."""
    example = fleet.operator.run("cat /usr/share/doc/trimtab/examples/cloud-init.yaml")
    user_data = yaml.safe_load(example)
    files = {file["path"]: file["content"] for file in user_data["write_files"]}
    fleet.hosts[0].write("/root/group.hcl", files["/etc/trimtab.d/group.hcl"])
    said = fleet.hosts[0].run("trimtab config validate group.hcl /etc/trimtab.d/agent")
    assert said == "The configuration is valid."
    fleet.operator.run("sh -n", input="".join(user_data["runcmd"]).encode())


def test_the_servers_host_can_run_tasks_too_and_a_host_can_be_removed(whole_fleet):
    fleet, leaving = whole_fleet, whole_fleet.hosts[2]
    fleet.operator.write("/root/trimtab-cluster/agent/ports.hcl", "ports { http = 4656 }\n")
    with Traffic(fleet.api, "web") as traffic:
        fleet.add(fleet.server)
        fleet.follow("Sign in", "Remove a host", host=leaving)
        wait_at_rest(fleet, [fleet.server, *fleet.hosts[:2]])
    assert traffic.failures == []
    assert not leaving.containers()
    assert not leaving.run("find /opt /etc /usr -name '*trimtab*'; pgrep -a trimtab || true")
    assert leaving.name not in fleet.run("trimtab node status")
    assert leaving.run("ls /var/lib/trimtab/client")


def test_a_purge_keeps_an_edited_config_file(fleet):
    script = "echo '# mine' >> /etc/trimtab.d/trimtab.hcl; apt-get purge -y trimtab"
    fleet.operator.run(script)
    assert fleet.operator.run("tail -n 1 /etc/trimtab.d/trimtab.hcl") == "# mine"
