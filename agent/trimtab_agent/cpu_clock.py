"""The CPU's base clock speed. A turbo or current speed would make identical hosts differ."""

import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import msgspec

from trimtab_shared.directories import write_private

ASSUMED_MHZ = 1_000  # where nothing reports a speed
_SMBIOS_CURRENT_SPEED = 0x16  # the offset in a processor's entry


def cpu_model(root: Path = Path("/")) -> str:
    return _cpuinfo(root, "model name")


def base_mhz(cores: Iterable[int], remembered: Path, root: Path = Path("/")) -> int:
    """Return the mean base clock of `cores` in MHz, from the best source that this host has.

    The last resort is the momentary clock. Its first reading is kept in the file `remembered`.
    """
    folders = [root / f"sys/devices/system/cpu/cpu{core}" for core in cores]
    rated = re.search(r"@ (\d+\.\d+) ?GHz", cpu_model(root))
    return round(
        _mean(folders, "cpufreq/base_frequency") / 1000
        or _mean(folders, "acpi_cppc/nominal_freq")
        or (float(rated[1]) * 1000 if rated else 0)
        or _mean(folders, "cpufreq/cpuinfo_max_freq") / 1000
        or _from_smbios(root)
        or _first_reading(root, remembered)
        or ASSUMED_MHZ
    )


def _mean(folders: list[Path], name: str) -> float:
    try:
        return fmean(int((folder / name).read_text()) for folder in folders)
    except (OSError, ValueError):
        return 0


def _from_smbios(root: Path) -> int:
    """Read the clock speed from SMBIOS, as dmidecode does. Return 0 if that fails.

    Most ARM servers offer no other source. Only root can read it.
    """
    try:
        entry = (root / "sys/firmware/dmi/entries/4-0/raw").read_bytes()
        return int(struct.unpack_from("<H", entry, _SMBIOS_CURRENT_SPEED)[0])
    except (OSError, struct.error):
        return 0


def _first_reading(root: Path, remembered: Path) -> int:
    model, mhz = cpu_model(root), 0
    with suppress(OSError, msgspec.DecodeError, KeyError):
        return msgspec.json.decode(remembered.read_bytes(), type=dict[str, int])[model]
    with suppress(OSError, ValueError):
        mhz = round(float(_cpuinfo(root, "cpu MHz")))
        write_private(remembered, msgspec.json.encode({model: mhz}))
    return mhz


def _cpuinfo(root: Path, key: str) -> str:
    with suppress(OSError), (root / "proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2] for line in lines if line.startswith(key)), "").strip()
    return ""
