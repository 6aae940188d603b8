"""`make bench` still runs. What it measures is not judged here."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.benchmarks.production import could_evict
from tests.benchmarks.trace import NODES_FILE, PODS_FILE, Pod, Size, read_trace
from tests.support.nomad_peer import run_isolated


def tiny(*args):
    return run_isolated("tests.benchmarks", "--quick", "--scale=0.002", "--rest=20", *args)


def test_a_workload_runs_on_both_programs_and_gives_its_row():
    _, _, row = run_isolated("tests.benchmarks", "--only", "W4").splitlines()
    work, nomad, trimtab, *_ = row.strip("| ").split(" | ")
    assert work.startswith("W4: ")
    assert all(float(cpu.removesuffix(" CPU s")) > 0 for cpu in (nomad, trimtab))


def test_the_workloads_under_load_run_and_give_their_rows():
    expected = {
        "--only overfull --runs full nomad": "| 16 of 16 taken; at rest",
        "--only jobs-first --runs full tenth": "then its nodes: scaling |",
        "--only queue --runs full": "CPU ms with 100 queued |",
        "--only pass --runs full": "after `settle` | the first move |",
        "--only queries streams --runs full": "A write with 1 streams, among 1 jobs |",
        "--only hot advice": "| Advised memory, on ",
    }
    with ThreadPoolExecutor() as pool:  # The runs mostly wait, so they can overlap.
        tables = list(pool.map(lambda args: tiny(*args.split()), expected))
    for table, row in zip(tables, expected.values(), strict=True):
        assert "a generated look-alike" in table
        assert row in table


@pytest.mark.usefixtures("postgres")  # only to skip where there is none
def test_a_probed_run_gives_its_rows():
    table = tiny("--only", "postgres")
    for row in ("| 20 queued, 2 ended |", "small reads |  | p99 ", "dead nodes |  | down "):
        assert row in table


def test_a_trace_is_read_as_nodes_and_jobs(tmp_path):
    (tmp_path / NODES_FILE).write_text("sn,cpu_milli,memory_mib,gpu\nn,32000,262144,2\n")
    (tmp_path / PODS_FILE).write_text("name,cpu_milli,memory_mib,qos\np,6000,0,BE\n")
    assert read_trace(tmp_path) == ([(32_000, 262_144)], [("p", (6_000, 10), 30)])


def test_the_check_finds_just_the_jobs_that_could_evict():
    def size(cpu, memory):
        return {"Cpu": {"CpuShares": cpu}, "Memory": {"MemoryMB": memory}}

    nodes = [
        {"ID": "up", "Status": "ready", "NodeResources": size(1000, 1000)},
        {"ID": "down", "Status": "down", "NodeResources": size(9000, 9000)},
    ]
    allocations = [
        {"JobID": job, "NodeID": "up", "AllocatedResources": {"Tasks": {"t": size(400, 400)}}}
        for job in ("low", "high")
    ]
    waiting = [
        Pod("evicts", Size(600, 600), 40),
        Pod("too close in priority", Size(600, 600), 39),
        Pod("too much CPU", Size(601, 600), 40),
        Pod("too much memory", Size(600, 601), 40),
        Pod("fits already", Size(200, 200), 1),
    ]
    found = could_evict(waiting, nodes, allocations, {"low": 30, "high": 70})
    assert [pod.name for pod in found] == ["evicts", "fits already"]
