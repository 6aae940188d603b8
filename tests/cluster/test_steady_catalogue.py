"""A group's service follows its checks, and the restarts that it causes come to an end."""

import pytest

from tests.cluster.test_templates import template
from tests.support import holds_for, wait_for
from tests.support.jobs import HTTP_PORT, SERVE
from tests.support.terminal import job

CHECK = 'check {\n type = "tcp"\n interval = "1s"\n timeout = "5s"\n }'


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    return module_cluster


def service(name, check=""):
    return HTTP_PORT + f'service {{\n name = "{name}"\n port = "http"\n {check}\n }}\n'


def peers(name, more=""):
    return template(f'{{{{ range service "{name}" }}}}{{{{ .Port }}}}\n{{{{ end }}}}', more=more)


def other_task(script, more=""):
    config = f'config {{\n command = "/bin/sh"\n args = ["-c", "{script}"]\n }}'
    return f'task "other" {{\n driver = "raw_exec"\n {config}\n {more}\n }}\n'


def listed(cluster, name):
    return len(cluster.api.get(f"/v1/service/{name}"))


def states(cluster, name, task="main"):
    return [(alloc["TaskStates"] or {})[task] for alloc in cluster.allocations(name)]


def test_a_group_that_lists_itself_comes_to_rest(cluster):
    cluster.submit(job("ring", SERVE, count=3, group=service("ring", CHECK), task=peers("ring")))

    def at_rest():
        descriptions = [alloc["ClientDescription"] for alloc in cluster.allocations("ring")]
        return descriptions == ["Tasks are running"] * 3 and listed(cluster, "ring") == 3

    def stays_at_rest():
        holds_for(at_rest, 2)
        return True

    wait_for(stays_at_rest)
    for alloc in cluster.allocations("ring"):
        path = f"/v1/client/fs/cat/{alloc['ID']}?path=main/local/out"
        assert len(cluster.api.request("GET", path).text.split()) == 3


def test_prestart_tasks_find_their_peers(cluster):
    script = "until [ $(wc -l < local/out) = 2 ]; do sleep 0.1; done"
    more = 'lifecycle { hook = "prestart" }\n' + peers("pair", 'change_mode = "noop"')
    cluster.submit(job("pair", count=2, group=service("pair") + other_task(script, more)))
    wait_for(lambda: [state["State"] for state in states(cluster, "pair")] == ["running"] * 2)


def test_a_helper_that_crashes_leaves_the_service_listed(cluster):
    restart = 'restart {\n attempts = 5\n delay = "1m"\n }\n'
    group = service("site", CHECK) + other_task("exit 1", restart)
    cluster.submit(job("site", SERVE, group=group))
    wait_for(lambda: states(cluster, "site", "other")[0]["Restarts"] == 1)
    wait_for(lambda: listed(cluster, "site") == 1)
    assert states(cluster, "site", "other")[0]["State"] == "pending"


def test_with_the_server_away_a_task_restarts_after_its_splay(cluster):
    script = 'echo "$(cat local/out)." >> local/seen; exec sleep 600'
    writer = other_task("echo one > $NOMAD_ALLOC_DIR/in; exec sleep 600")
    cluster.submit(job("alone", script, group=writer, task=template('{{ file "../alloc/in" }}')))
    (alloc,) = cluster.wait_running("alone")
    agent = cluster.agents[0]
    directory = next(agent.directory.rglob(f"{alloc['ID']}/main")).parent
    seen = directory / "main/local/seen"
    wait_for(lambda: seen.read_text().endswith("one.\n"))
    wait_for(lambda: cluster.allocations("alone")[0]["ClientDescription"] == "Tasks are running")
    cluster.server.kill()
    (directory / "alloc/in").write_text("two")
    wait_for(lambda: seen.read_text().endswith("two.\n"))
    cluster.start(cluster.server)
