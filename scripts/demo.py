"""`make demo`: load rises, a group grows and a node is added, and then all of it shrinks again."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from shlex import quote
from typing import Any

from demo_traffic import Traffic
from local_cluster import LocalCluster, local_cluster

_JOB = Path(__file__).with_name("demo.nomad.hcl")
# Use is sampled once in each heartbeat interval.
_SERVER = 'server {\n  min_heartbeat_ttl = "1s"\n  heartbeat_grace = "1m"\n}\n'
_NODE = (
    'client {\n  node_class = "worker"\n  cpu_total_compute = 4000\n  memory_total_mb = 1000\n}\n'
)
_LOW_RATE, _HIGH_RATE = 2, 40


class LocalProvider:
    """Plays the cloud. The autoscaler's commands each add a line to a file, which this acts on."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self._requests = cluster.directory / "requests"
        self._requests.touch()
        self._done = 0

    def start_autoscaler(self) -> None:
        file = quote(str(self._requests))
        self._cluster.start_command(
            "autoscaler",
            *("autoscale", "exec", "-node-class=worker", "-min=2", "-max=4"),
            *("-interval=1s", "-calm=2s", f"-state-file={self._cluster.directory}/autoscaler.json"),
            f"-add=echo add >> {file}",
            f'-remove=echo remove "$AUTOSCALE_NODE_NAME" "$AUTOSCALE_NODE_ID" >> {file}',
        )

    def serve_requests(self) -> None:
        for line in self._requests.read_text().splitlines()[self._done :]:
            self._done += 1
            match line.split():
                case ["add"]:
                    print("\n`trimtab autoscale exec` adds a node.", flush=True)
                    self._cluster.add_agents(1, _NODE)
                case ["remove", name, node_id]:
                    print(f"\n`trimtab autoscale exec` has drained {name}, and removes it.")
                    self._cluster.stop_process(name)
                    self._cluster.post(f"/node/{node_id}/purge", {})


class Watcher:
    """Prints the scaling events, and the layout whenever it has changed."""

    def __init__(self, cluster: LocalCluster, provider: LocalProvider) -> None:
        self._cluster = cluster
        self._provider = provider
        self._shown = ""
        self._last_event = 0

    def until(self, *, allocations: int, nodes: int, also: Callable[[], object] = object) -> None:
        def step() -> bool:
            self._provider.serve_requests()
            layout = self._layout()
            self._print_events()  # after the layout was read, so that its cause is printed first
            text = "\n".join(f"  {node}  {' '.join(names)}" for node, names in layout.items())
            if text != self._shown:
                self._shown = text
                print(f"\n{text}", flush=True)
            names = [name for names in layout.values() for name in names]
            is_settled = all(name.startswith("web") for name in names)
            return is_settled and (len(names), len(layout)) == (allocations, nodes) and bool(also())

        self._cluster.wait_until(step)

    def _print_events(self) -> None:
        events = self._cluster.get("/job/web/scale")["TaskGroups"]["main"]["Events"] or []
        for event in reversed(events):
            if event["Time"] > self._last_event:
                self._last_event = event["Time"]
                change = f"from {event['PreviousCount']} to {event['Count']}"
                print(f"\nThe policy scales the group {change}: {event['Message']}", flush=True)

    def _layout(self) -> dict[str, list[str]]:
        on_node: dict[str, list[str]] = defaultdict(list)
        for alloc in sorted(self._cluster.get("/allocations"), key=lambda alloc: alloc["Name"]):
            if alloc["ClientStatus"] in ("pending", "running"):
                on_node[alloc["NodeName"]].append(_label(alloc))
        nodes = sorted(node["Name"] for node in self._cluster.get("/nodes"))
        return {node: on_node[node] for node in nodes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=4646, help="the API's port")
    with local_cluster(parser.parse_args().port) as cluster:
        provider, traffic = LocalProvider(cluster), Traffic(cluster, "web")
        watcher = Watcher(cluster, provider)
        cluster.start_server(_SERVER)
        print(f"Watch it in a browser, too: {cluster.address}/ui")

        _say("Two nodes run a web service. +name is starting, and (name) is stopping.")
        cluster.add_agents(2, _NODE)
        provider.start_autoscaler()
        cluster.post("/jobs", {"Job": cluster.post("/jobs/parse", {"JobHCL": _JOB.read_text()})})
        watcher.until(allocations=2, nodes=2)

        _say(f"Load rises to {_HIGH_RATE} requests a second. A node has room for two allocations.")
        with traffic.running(_HIGH_RATE):
            watcher.until(allocations=6, nodes=3, also=lambda: len(traffic.answered) == 3)
            cluster.trimtab("top", "-once")

            _say(f"Load falls to {_LOW_RATE} requests a second.")
            traffic.rate = _LOW_RATE
            watcher.until(allocations=2, nodes=2)
        cluster.trimtab("job", "scaling-events", "web")

        answered, failed = traffic.answered.total(), len(traffic.failures)
        _say(f"{answered} requests were answered, and {failed} failed.")
        if traffic.failures:
            sys.exit("\n".join(traffic.failures))


def _label(alloc: dict[str, Any]) -> str:
    name: str = alloc["Name"].replace(".main", "")
    if alloc["DesiredStatus"] != "run":
        return f"({name})"
    return name if (alloc["DeploymentStatus"] or {}).get("Healthy") else f"+{name}"


def _say(text: str) -> None:
    print(f"\n== {text}", flush=True)


if __name__ == "__main__":
    main()
