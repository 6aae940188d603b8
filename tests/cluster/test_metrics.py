"""`/v1/metrics` and `trimtab capacity`, read by Prometheus's own programs."""

import json
import re
import subprocess
from itertools import product
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import Cluster
from tests.support.http import Http
from tests.support.jobs import shell_job
from tests.support.programs import require_program
from tests.support.waiting import wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "autoscaling.md"


@pytest.fixture(scope="module")
def cluster(module_cluster):
    """One node of 1000 MB, and seven allocations of 450 MB."""
    module_cluster.add_server()
    module_cluster.add_agent(memory=1000)
    module_cluster.submit(shell_job("web", count=7, memory=450))
    module_cluster.wait_running("web", 2)
    # A scrape waits only a few seconds for the capacity advice.
    wait_for(lambda: values(scrape(module_cluster.server), "trimtab_nodes_needed"))
    return module_cluster


def scrape(daemon):
    return daemon.api.checked("GET", "/v1/metrics", format="prometheus").text


def values(text, name, **labels):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]


def promtool(*args, text):
    """Run promtool. It may complain only of the word "summary" in Nomad's metric names."""
    command = [require_program("promtool"), *args]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    remarks = result.stderr.splitlines()
    assert [line for line in remarks if not line.endswith("include type 'summary'")] == []
    assert result.returncode == (3 if remarks else 0), result.stdout


def test_the_server_says_what_waits_and_how_many_nodes_would_hold_it(cluster):
    text = scrape(cluster.server)
    promtool("check", "metrics", text=text)
    own = {"namespace": "default", "job": "web", "task_group": "main"}
    assert values(text, "trimtab_unplaced_allocations", reason="memory", **own) == [5]
    assert values(text, "trimtab_nodes_needed", node_class="", datacenter="dc1") == [3]
    assert values(text, "trimtab_placement_failures_total", reason="memory") == [5]
    for name, value in {
        "trimtab_nodes_removable": 0,
        "trimtab_preemptions_total": 0,
        "nomad_nomad_blocked_evals_total_blocked": 1,
        "nomad_nomad_blocked_evals_memory": 2250,
        "nomad_nomad_blocked_evals_cpu": 250,
        "nomad_nomad_job_status_pending": 1,
        "nomad_nomad_job_summary_queued": 5,
        "nomad_nomad_job_summary_running": 2,
    }.items():
        assert values(text, name) == [value], name
    assert cluster.cli("capacity").stdout.startswith("3 nodes needed, 0 removable\n")


def test_waiting_resources_count_under_the_kinds_of_node_that_could_take_them(cluster):
    cluster.submit(shell_job("elsewhere", memory=70, job='node_pool = "gpu"'))
    text, name = scrape(cluster.server), "nomad_nomad_blocked_evals_memory"
    cluster.api.delete("/v1/job/elsewhere", purge="true")
    assert values(text, name, datacenter="dc1", node_class="", node_pool="default") == [2250]
    assert values(text, name, datacenter="", node_class="", node_pool="") == [70]


def test_the_agent_says_what_its_tasks_have_and_use(cluster):
    text = scrape(cluster.agents[0])
    promtool("check", "metrics", text=text)
    assert values(text, "nomad_client_allocations_running") == [2]
    assert values(text, "nomad_client_allocated_memory") == [900]
    assert values(text, "nomad_client_unallocated_memory") == [100]
    assert values(text, "nomad_client_allocs_memory_allocated", job="web") == [450 << 20] * 2
    assert [0 < n < 450 << 20 for n in values(text, "nomad_client_allocs_memory_usage")] == [1, 1]
    assert len(values(text, "nomad_client_allocs_cpu_total_percent", task="main")) == 2
    size, used, free, percent = (
        values(text, f"nomad_client_host_disk_{name}")[0]
        for name in ("size", "used", "available", "used_percent")
    )
    assert (used, percent) == (size - free, pytest.approx(100 * used / size))


def test_a_task_that_waits_for_its_next_start_shows_its_restarts(cluster):
    slow = 'restart {\n attempts = 2\n delay = "10ms"\n interval = "1h"\n mode = "delay"\n }'
    cluster.submit(shell_job("crash", "exit 1", memory=20, group=slow))
    agent, name = cluster.agents[0], "nomad_client_allocs_restart"
    wait_for(lambda: values(scrape(agent), name, job="crash") == [3])
    assert values(scrape(agent), name, job="web") == [0, 0]
    cluster.api.delete("/v1/job/crash", purge="true")
    wait_for(lambda: 'job="crash"' not in scrape(agent))


def test_the_manual_lists_every_metric_and_no_other(cluster):
    listed = set()
    for first_cell in re.findall(r"^\| (`(?:trimtab|nomad)_.*?) \|", MANUAL.read_text(), re.M):
        for name in re.findall("`(.*?)`", first_cell):
            choices = [part.split(",") for part in re.split("[{}]", name)]
            listed.update(map("".join, product(*choices)))
    served = scrape(cluster.server) + scrape(cluster.agents[0])
    assert set(re.findall(r"^# TYPE (?!process_)(\w+)", served, re.M)) == listed


def test_without_a_format_it_is_json_as_in_nomad(cluster):
    gauges = {each["Name"]: each["Value"] for each in cluster.api.get("/v1/metrics")["Gauges"]}
    assert gauges["trimtab_nodes_needed"] == 3
    for daemon in cluster.daemons:
        assert daemon.api.request("GET", "/v1/metrics", format="xml").status == 400
        assert '\n    "Gauges": [' in daemon.api.checked("GET", "/v1/metrics?pretty").text


def test_prometheus_scrapes_both_and_loads_the_manuals_rules(cluster, tmp_path, free_ports):
    config, rules = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "trimtab.rules.yml").write_text(rules)
    promtool("check", "rules", tmp_path / "trimtab.rules.yml", text="")
    targets = json.dumps([f"127.0.0.1:{daemon.http_port}" for daemon in cluster.daemons])
    config, replaced = re.subn(r"targets: .*", f"targets: {targets}", config)
    assert replaced == 1
    (tmp_path / "prometheus.yml").write_text("global: {scrape_interval: 2s}\n" + config)
    address = f"127.0.0.1:{free_ports[0]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [require_program("prometheus"), *flags, f"--web.listen-address={address}"]

    def query(expression):
        found = Http(f"http://{address}").get("/api/v1/query", query=expression)
        return [each["value"][1] for each in found["data"]["result"]]

    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            wait_for(lambda: query('trimtab_unplaced_allocations{job="web"}') == ["5"])
            wait_for(lambda: query("nomad_client_allocations_running") == ["2"])
        finally:
            prometheus.kill()
    served = scrape(cluster.server) + scrape(cluster.agents[0])
    for name in re.findall(r"\b(?:trimtab|nomad)_\w+", rules):
        assert f"# TYPE {name} " in served


def test_evictions_and_moves_are_counted_and_a_removed_job_leaves_no_series(cluster):
    cluster.submit(shell_job('say\\"hi\\"', memory=450, job="priority = 90"))
    assert values(scrape(cluster.server), "trimtab_preemptions_total") == [1]
    assert values(scrape(cluster.server), "nomad_nomad_job_summary_queued", job='say"hi"') == [0]
    for job in ("web", "say%22hi%22"):
        cluster.api.delete(f"/v1/job/{job}", purge="true")
    text = scrape(cluster.server)
    assert "job=" not in text
    for name in ("trimtab_unplaced_allocations", "nomad_nomad_blocked_evals_memory"):
        assert values(text, name) == [0]
    wait_for(lambda: "job=" not in scrape(cluster.agents[0]))

    cluster.simulate(3, "-memory=1000")
    quick = 'migrate { min_healthy_time = "10ms" }\nupdate { min_healthy_time = "10ms" }'
    cluster.submit(shell_job("four", count=4, memory=450, group=quick))
    cluster.wait_running("four", 4)
    wait_for(lambda: cluster.api.get("/v1/job/four/deployment")["Status"] == "successful")
    wait_for(lambda: values(scrape(cluster.server), "trimtab_nodes_removable") == [1])
    (node,) = json.loads(cluster.cli("capacity", "-json").stdout)["Removable"]
    cluster.api.put(f"/v1/node/{node['ID']}/drain", {"DrainSpec": {}})
    done = {"reason": "drain", "outcome": "done"}
    wait_for(lambda: values(scrape(cluster.server), "trimtab_moves_total", **done) == [1])


def test_a_launch_is_labelled_with_its_parent(cluster):
    for node in cluster.api.get("/v1/nodes"):
        eligibility = "eligible" if node["Name"] == cluster.agents[0].name else "ineligible"
        cluster.api.put(f"/v1/node/{node['ID']}/eligibility", {"Eligibility": eligibility})
    cluster.submit(shell_job("re-port", memory=20, type="batch", job="parameterized {}"))
    child = cluster.api.put("/v1/job/re-port/dispatch", {})["DispatchedJobID"]
    own = {"parent_id": "re-port", "dispatch_id": child.removeprefix("re-port/dispatch-")}
    wait_for(lambda: values(scrape(cluster.agents[0]), "nomad_client_allocs_memory_rss", **own))
    assert values(scrape(cluster.server), "nomad_nomad_job_summary_queued", **own) == [0]


def test_with_acls_a_token_is_needed_and_it_bridges_a_restart_of_the_server(tmp_path):
    with Cluster(tmp_path) as cluster:
        both = cluster.add_server("acl { enabled = true }", client=True, start=False)
        agent = cluster.add_agent(start=False)
        both.start()
        agent.start()
        token = wait_for(lambda: both.api.post("/v1/acl/bootstrap"))["SecretID"]
        wait_for(lambda: agent.api.get("/v1/agent/health"))
        for daemon in (both, agent):
            assert daemon.api.request("GET", "/v1/metrics").status == 403
            daemon.api.token = token
            wait_for(lambda d=daemon: values(scrape(d), "nomad_client_uptime", host=d.name))
        assert values(scrape(both), "trimtab_nodes", status="ready") == [2]
        both.kill()
        wait_for(lambda: values(scrape(agent), "nomad_client_uptime", node_status="disconnected"))
        agent.api.token = "another"
        assert agent.api.request("GET", "/v1/metrics").status == 503
