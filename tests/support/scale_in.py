"""Work that shows whether its node was emptied with care."""

import threading
from contextlib import contextmanager

from tests.support.http import fetch
from tests.support.jobs import SERVE, shell_job
from tests.support.waiting import wait_for

_SERVICE = """
network {{
  port "http" {{}}
}}
shutdown_delay = "{delay}"
migrate {{ min_healthy_time = "200ms" }}
update {{ min_healthy_time = "200ms" }}
service {{
  name     = "{name}"
  provider = "nomad"
  port     = "http"
  check {{
    type     = "tcp"
    interval = "1s"
    timeout  = "1s"
  }}
}}
"""


def prefer(agent):
    return f'affinity {{\n attribute = "${{node.unique.name}}"\n value = "{agent.name}"\n }}\n'


def only_on(agent):
    return prefer(agent).replace("affinity", "constraint")


def start_service(cluster, name, agent, delay="1s"):
    """One copy of a web server, on this agent, in the catalogue."""
    group = _SERVICE.format(name=name, delay=delay)
    cluster.submit(shell_job(name, SERVE, job=prefer(agent), group=group))
    (alloc,) = cluster.wait_running(name)
    assert alloc["NodeID"] == agent.node_id
    wait_for(lambda: cluster.api.get(f"/v1/job/{name}/deployment")["Status"] == "successful")


def start_slow_exit(cluster, name, agent, seconds=1, type="system"):
    """A task that takes its time to exit, and then writes that time in the file returned."""
    mark = cluster.directory / f"{name}.exited"
    leave = f"sleep {seconds}; date +%s.%N > {mark}; exit 0"
    script = f"trap '{leave}' INT TERM; touch {mark}; while :; do sleep 0.1; done"
    task = 'kill_timeout = "30s"'
    cluster.submit(shell_job(name, script, type=type, job=only_on(agent), task=task))
    cluster.wait_running(name)
    wait_for(mark.exists)
    return mark


@contextmanager
def requests_to(cluster, name):
    """Keeps asking whatever the catalogue lists. Every request must be answered."""
    answered, failures, over = set(), [], threading.Event()

    def ask():
        while not over.wait(0.05):
            try:
                listed = cluster.api.get(f"/v1/service/{name}")
                assert listed, "the catalogue is empty"
                for each in listed:
                    fetch(f"{each['Address']}:{each['Port']}", timeout=20)
                    answered.add(each["NodeID"])
            except (AssertionError, OSError) as error:
                failures.append(error)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        wait_for(lambda: answered or failures)
        yield answered
    finally:
        over.set()
        thread.join()
    assert not failures


def node_names(cluster):
    return {node["Name"] for node in cluster.api.get("/v1/nodes")}
