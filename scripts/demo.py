"""`make demo`: one node runs some jobs, two more join, and the first is drained."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from local_cluster import LocalCluster, local_cluster

# Quicker than the defaults, so that there is less to wait for.
_SERVER = 'server {\n  rebalance { settle = "2s" }\n}\n'
_NODE = "client {\n  cpu_total_compute = 4000\n  memory_total_mb = 4096\n}\n"
_JOB = """
job "{name}" {{
  type = "{type}"
  group "main" {{
    count = {count}
    update {{ min_healthy_time = "1s" }}
    {migrate}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sleep"
        args    = ["3600"]
      }}
    }}
  }}
}}
"""
_JOBS = (("logs", "system", 1), ("web", "service", 6), ("api", "service", 3), ("db", "service", 1))


class LayoutPrinter:
    """Prints the layout whenever it has changed."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self._shown = ""

    def print_until(self, done: Callable[[], bool]) -> None:
        def step() -> bool:
            finished, layout = done(), self._layout()
            if layout != self._shown:
                self._shown = layout
                print(f"\n{layout}", flush=True)
            return finished and "+" not in layout and "(" not in layout

        self._cluster.wait_until(step)

    def _layout(self) -> str:
        on_node: dict[str, list[str]] = defaultdict(list)
        allocs = self._cluster.get("/allocations")
        for alloc in sorted(
            allocs, key=lambda alloc: (alloc["JobType"] != "system", alloc["Name"])
        ):
            if alloc["ClientStatus"] in ("pending", "running"):
                name = alloc["Name"].replace(".main", "")
                if alloc["DesiredStatus"] != "run":
                    name = f"({name})"
                elif not _is_up(alloc):
                    name = f"+{name}"
                on_node[alloc["NodeName"]].append(name)
        nodes = sorted(node["Name"] for node in self._cluster.get("/nodes"))
        return "\n".join(f"  {node}  {' '.join(on_node[node])}" for node in nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=4646, help="the API's port")
    with local_cluster(parser.parse_args().port) as cluster:
        printer = LayoutPrinter(cluster)
        cluster.start_server(_SERVER)
        print(f"Watch it in a browser, too: {cluster.address}/ui")

        _say("One node runs every allocation. +name is starting, and (name) is stopping.")
        cluster.add_agents(1, _NODE)
        for name, kind, count in _JOBS:
            migrate = 'migrate { min_healthy_time = "1s" }' * (kind == "service")
            hcl = _JOB.format(name=name, type=kind, count=count, migrate=migrate)
            cluster.post("/jobs", {"Job": cluster.post("/jobs/parse", {"JobHCL": hcl})})
        printer.print_until(lambda: True)

        _say("Two nodes join. System jobs start on them first, and then allocations move there.")
        cluster.add_agents(2, _NODE)
        printer.print_until(
            lambda: not cluster.post("/operator/rebalance", {"DryRun": True})["Moves"]
        )

        _say("The first node is drained. Its system job stops last.")
        (first,) = (node["ID"] for node in cluster.get("/nodes") if node["Name"] == "node-1")
        cluster.post(f"/node/{first}/drain", {"DrainSpec": {"Deadline": 0}})
        printer.print_until(lambda: not cluster.get(f"/node/{first}")["Drain"])
        cluster.trimtab("rebalance", "-dry-run")


def _is_up(alloc: dict[str, Any]) -> bool:
    if alloc["JobType"] == "system":
        return bool(alloc["ClientStatus"] == "running")
    return bool((alloc["DeploymentStatus"] or {}).get("Healthy"))


def _say(text: str) -> None:
    print(f"\n== {text}", flush=True)


if __name__ == "__main__":
    main()
