"""Jobs that show whether a node was drained without losing a request or killing a task."""

import threading
import time
from contextlib import contextmanager

from tests.support.http import fetch
from tests.support.jobs import SERVE, SLOW_TO_KILL, shell_job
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
    timeout  = "10s"
  }}
}}
"""


def prefer(agent):
    return f'affinity {{\n attribute = "${{node.unique.name}}"\n value = "{agent.name}"\n }}\n'


def only_on(agent):
    return prefer(agent).replace("affinity", "constraint")


def start_service(cluster, name, agent, delay="1s"):
    """Run a web service with one allocation on this agent, and wait until it is healthy."""
    group = _SERVICE.format(name=name, delay=delay)
    cluster.submit(shell_job(name, SERVE, job=prefer(agent), group=group))
    (alloc,) = cluster.wait_running(name)
    assert alloc["NodeID"] == agent.node_id
    wait_for(lambda: cluster.api.get(f"/v1/job/{name}/deployment")["Status"] == "successful")


def start_slow_exit(cluster, name, agent, seconds=1, type="system"):
    """Run a task that is slow to exit. Returns the file to which it writes its exit time."""
    mark = cluster.directory / f"{name}.exited"
    leave = f"sleep {seconds}; date +%s.%N > {mark}; exit 0"
    script = f"trap '{leave}' INT TERM; touch {mark}; while :; do sleep 0.1; done"
    cluster.submit(shell_job(name, script, type=type, job=only_on(agent), task=SLOW_TO_KILL))
    cluster.wait_running(name)
    wait_for(mark.exists)
    return mark


@contextmanager
def requests_to(cluster, name, delay=1):
    """Keep sending requests to every instance in the catalogue, and fail if one goes unanswered.

    `delay` is the group's shutdown_delay in seconds. A request that was held up for longer may fail
    if its instance has left the catalogue. Yields the IDs of the nodes that have answered.
    """
    answered, failures, over = set(), [], threading.Event()

    def catalogue():
        listed = cluster.api.get(f"/v1/service/{name}")
        return {f"{each['Address']}:{each['Port']}": each["NodeID"] for each in listed}

    def ask_each():
        began, listed = time.monotonic(), catalogue()
        assert listed, "the catalogue is empty"
        for address, node in listed.items():
            try:
                fetch(address)
            except OSError:
                if time.monotonic() - began < delay or address in catalogue():
                    raise
            else:
                answered.add(node)

    def ask():
        while not over.wait(0.05):
            try:
                ask_each()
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
