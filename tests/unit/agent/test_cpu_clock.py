"""The base clock, from files as different kinds of host have them."""

import pytest

from trimtab_agent.cpu_clock import base_mhz

CPU = "sys/devices/system/cpu/cpu0/"
TURBO = {CPU + "cpufreq/cpuinfo_max_freq": b"4800000\n", "proc/cpuinfo": b"cpu MHz\t: 3911.2\n"}


def clock(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return base_mhz([0], root / "cpu.json", root)


@pytest.mark.parametrize(
    ("files", "mhz"),
    [
        (TURBO | {CPU + "cpufreq/base_frequency": b"2100000\n"}, 2100),
        (TURBO | {CPU + "acpi_cppc/nominal_freq": b"2450\n"}, 2450),
        ({"proc/cpuinfo": b"model name\t: Xeon(R) 8259CL CPU @ 2.50GHz\ncpu MHz\t: 3100\n"}, 2500),
        ({"sys/firmware/dmi/entries/4-0/raw": bytes(0x16) + (2600).to_bytes(2, "little")}, 2600),
        (TURBO | {CPU + "acpi_cppc/nominal_freq": b"0\n"}, 4800),
        ({}, 1000),
    ],
)
def test_the_best_source_is_used(tmp_path, files, mhz):
    assert clock(tmp_path, files) == mhz


def test_a_momentary_clock_is_read_once_for_each_model(tmp_path):
    def reading(model, mhz):
        return clock(tmp_path, {"proc/cpuinfo": f"model name: {model}\ncpu MHz: {mhz}\n".encode()})

    assert [reading("A", 2650.1), reading("A", 3400), reading("B", 3000)] == [2650, 2650, 3000]
