"""Alibaba's production trace, or a generated look-alike, as nodes and jobs."""

import csv
import random
from typing import NamedTuple

NODES_FILE, PODS_FILE = "alibaba-2023-nodes.csv", "alibaba-2023-pods.csv"
PRIORITIES = {"Guaranteed": 80, "LS": 70, "Burstable": 50, "BE": 30}
LEAST_MEMORY = 10


class Size(NamedTuple):
    cpu: int  # MHz
    memory: int  # MB


class Pod(NamedTuple):
    name: str
    shape: Size
    priority: int


class Trace(NamedTuple):
    nodes: list[Size]
    pods: list[Pod]


def read_trace(directory):
    def rows(name):
        with (directory / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def shape(row):
        return Size(int(row["cpu_milli"]), max(int(row["memory_mib"]), LEAST_MEMORY))

    pods = [Pod(row["name"], shape(row), PRIORITIES[row["qos"]]) for row in rows(PODS_FILE)]
    return Trace([shape(row) for row in rows(NODES_FILE)], pods)


def look_alike():
    """As many nodes and pods as the trace, in 100 sizes that reserve two thirds of the CPU."""
    chance = random.Random(0)
    machines = [Size(1000 * cores, 5120 * cores) for cores in (16, 32, 64, 96, 104, 128)]
    nodes = chance.choices(machines, (8, 12, 5, 45, 27, 3), k=1_523)
    cpus = [round(1000 + 31_000 * (step / 99) ** 2.3) for step in range(100)]
    sizes = [Size(cpu, cpu * chance.randint(2, 5)) for cpu in cpus]
    priorities = chance.choices(list(PRIORITIES.values()), (0.1, 57, 1.2, 41.7), k=8_152)
    pods = [Pod(f"pod-{n}", chance.choice(sizes), each) for n, each in enumerate(priorities)]
    return Trace(nodes, pods)


def sample(items, count):
    """A sample of the given size, evenly spaced and in order."""
    return [items[step * len(items) // count] for step in range(count)]
