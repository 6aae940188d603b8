"""The data of allocations, and the checks of rule 5 on it. Neither reads a claim.

Each start of a stateful task writes one row, to its disk or to its host's volume. The next start of
that index must find every row, and no deletion may take a row's last copy.
"""

import asyncio
from collections import defaultdict

from tests.simulation.runtime import NoFiles


def keeps_disk(spec):
    return spec.group.ephemeral_disk.sticky or spec.group.ephemeral_disk.migrate


class WrittenData:
    def __init__(self, sim):
        self._sim = sim
        self.rows = defaultdict(set)  # by allocation name
        self.disks = defaultdict(dict)  # by host, then by allocation ID
        self._volumes = defaultdict(set)  # by host
        self._released = set()  # the names whose data an operator has given up
        self._of_earlier_server = set()  # allocation IDs

    def release(self, name):
        self._released.add(name)

    def server_was_replaced(self, allocs):
        """Agents protect the data then, in code that the simulation does not run."""
        self._released.update(self.rows)
        self._of_earlier_server |= allocs

    def task_starts(self, host, process):
        spec, name = process.spec, process.name
        group = spec.group
        says_otherwise = "trimtab_move" in group.meta or (
            group.disconnect and group.disconnect.replace
        )
        if spec.job.is_system_or_sysbatch or says_otherwise:
            return
        if keeps_disk(spec):
            storage = self.disks[host].setdefault(spec.id, set())
        elif any(not volume.read_only for volume in group.volumes.values()):
            storage = self._volumes[host]
        else:
            return
        if spec.id in self._of_earlier_server:  # it may start only after the replacement
            self.release(name)
        missing = self.rows[name] - storage
        self._require(name, not missing, f"{name} starts on {host} without {len(missing)} rows")
        row = name, len(self.rows[name])
        storage.add(row)
        self.rows[name].add(row)

    def delete(self, host, alloc):
        rows = self.disks[host].pop(alloc, set())
        others = [disk for disks in self.disks.values() for disk in disks.values()]
        for name in {name for name, _ in rows.difference(*others)}:
            self._require(name, False, f"{host} deletes the only copy of the data of {name}")

    def is_out_of_reach(self, alloc):
        """Whether its disk is on no host that can be reached."""
        return not any(alloc in disks and host.reachable for host, disks in self.disks.items())

    def _require(self, name, holds, message):
        self._sim.rules.require(5, holds or name in self._released, message)


class FakeDisks(NoFiles):
    """One agent process's access to its host's disks. Its collector runs as early as it may."""

    def __init__(self, host):
        self._host = host
        self._data = host.sim.data
        self._disks = self._data.disks[host]

    async def create(self, spec, note):
        source = spec.assignment.inherits
        while keeps_disk(spec) and spec.id not in self._disks:
            if not source:
                self._disks[spec.id] = set()
            elif source in self._disks and not self._is_written(self._host, source):
                self._disks[spec.id] = self._disks.pop(source)
            else:
                await asyncio.sleep(2)  # long enough for faults to strike on the way
                self._fetch(spec)

    async def delete(self, alloc):
        self._data.delete(self._host, alloc)

    def collect_released(self, runners):
        for runner in runners if self._disks else ():
            if runner.ended and runner.spec.assignment.keep_disk is False:
                self._data.delete(self._host, runner.spec.id)

    def _fetch(self, spec):
        sim, source = self._host.sim, spec.assignment.inherits
        if spec.group.ephemeral_disk.migrate and sim.server.listening and self._host.reachable:
            for host in sim.hosts:
                disk = self._data.disks[host].get(source) if host is not self._host else None
                if disk is not None and host.reachable and not self._is_written(host, source):
                    self._disks[spec.id] = set(disk)

    def _is_written(self, host, alloc):
        return any(process.spec.id == alloc for process in host.engine.live)
