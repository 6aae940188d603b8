"""`make bench` still runs. What it measures is not judged here."""

from tests.support.nomad_peer import run_isolated


def test_a_workload_runs_on_both_programs_and_gives_its_row():
    _, _, row = run_isolated("tests.benchmarks", "--only", "W4").splitlines()
    work, nomad, trimtab, *_ = row.strip("| ").split(" | ")
    assert work.startswith("W4: ")
    assert all(float(cpu.removesuffix(" CPU s")) > 0 for cpu in (nomad, trimtab))
