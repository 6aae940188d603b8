"""The operator's own commands as a provider. A file records what has been asked for."""

import fcntl
import logging
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from trimtab_cli.autoscale.decide import GroupNode, GroupSettings, Inventory
from trimtab_cli.autoscale.stopping import stop_deferred
from trimtab_cli.errors import CliError
from trimtab_cli.units import count
from trimtab_shared.directories import file_failure, write_private

log = logging.getLogger(__name__)


class Commands(NamedTuple):
    add: str
    remove: str


class _Requests(msgspec.Struct):
    booting: list[float] = []  # when each node was asked for, oldest first
    late: int = 0  # hosts that were asked for, and have not joined within the boot timeout
    drained: list[GroupNode] = []  # those whose hosts are still to be removed
    removed: set[str] = set()  # node IDs
    known: set[str] = set()  # the nodes that were up when last seen: any other is a new one


class ExecGroup:
    def __init__(
        self,
        commands: Commands,
        settings: GroupSettings,
        fewest: int,
        most: int,
        state_file: Path,
        *,
        dry_run: bool = False,
    ) -> None:
        self._commands = commands
        self._settings = settings
        self._fewest, self._most = fewest, most
        self._file = state_file
        self._dry_run = dry_run
        self._reported_late = 0
        if not dry_run:
            self._lock()
        try:
            self._requests = msgspec.json.decode(state_file.read_bytes(), type=_Requests)
        except FileNotFoundError:
            self._requests = _Requests()
        except (OSError, msgspec.DecodeError) as error:
            raise CliError(f"Cannot read the state file {state_file}: {error}") from None

    def inventory(self, nodes: Sequence[GroupNode]) -> Inventory:
        before, listed = self._requests, {node.id for node in nodes}
        up = {node.id for node in nodes if node.state != "down"}
        in_time = [at for at in before.booting if time.time() - at <= self._settings.boot_timeout]
        # A new node is taken for a host that is booting, or else for one that is late.
        joined = len(up - before.known)
        booting = in_time[joined:]
        late = max(before.late + len(before.booting) - joined - len(booting), 0)
        # A node that is down for a while is not a new one when it returns.
        known = (before.known & listed) | up
        ready = {node.id for node in nodes if node.state == "ready"}
        removed = (before.removed & listed) - ready
        # A drained node is in no list once its agent has stopped, but its host may still be there.
        left = [node for node in before.drained if node.id not in listed]
        drained = [node for node in nodes if node.state == "drained" and node.id not in removed]
        self._requests = _Requests(booting, late, left + drained, removed, known)
        if self._requests != before:
            self._save()
        self._report_late(late)
        # Any host that may still cost money counts, whether its node is down or never joined.
        size = len(listed - removed) + len(booting) + late + len(left)
        return Inventory(size, len(booting), listed - removed, self._fewest, self._most, left)

    def add(self, datacenters: Sequence[str]) -> None:
        for datacenter in datacenters:
            self._add_one(datacenter)

    @stop_deferred()
    def _add_one(self, datacenter: str) -> None:
        # It is recorded first, so that a crash cannot make it ask twice.
        self._requests.booting.append(time.time())
        try:
            self._save()
        except CliError:
            self._requests.booting.pop()
            raise
        status = self._run(self._commands.add, {"DATACENTER": datacenter})
        if status is None:  # the host may yet come
            raise CliError("The -add command was killed at the boot timeout.")
        if status:
            self._requests.booting.pop()
            self._save()
            raise CliError(f"The -add command exited with {status}.")

    @stop_deferred()
    def remove(self, node: GroupNode) -> None:
        about = {
            "DATACENTER": node.datacenter,
            "NODE_ID": node.id,
            "NODE_NAME": node.name,
            "INSTANCE_ID": node.instance_id,
        }
        status = self._run(self._commands.remove, about)
        if status != 0:
            outcome = "timed out" if status is None else f"exited with {status}"
            raise CliError(f"The -remove command for {node.name} {outcome}.")
        self._requests.removed.add(node.id)
        self._requests.drained = [each for each in self._requests.drained if each.id != node.id]
        self._save()

    def _report_late(self, late: int) -> None:
        if late > self._reported_late:
            log.warning(
                "%s did not join within the boot timeout, and will count toward -max: check their"
                " agents and node_class. Once such hosts are gone, stop this command and delete %s",
                count(late, "host"),
                self._file,
            )
        self._reported_late = late

    def _lock(self) -> None:
        """Holds a lock until this process ends, since two would each ask for every host."""
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            lock = os.open(f"{self._file}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CliError(f"Another autoscaler is using the state file {self._file}.") from None
        except OSError as error:
            raise self._cannot_write(error) from None

    def _run(self, command: str, about: Mapping[str, str]) -> int | None:
        """Returns the exit code, or None after a timeout. Names are passed only as variables."""
        about = {"NODE_CLASS": self._settings.node_class, **about}
        environment = os.environ | {f"AUTOSCALE_{name}": value for name, value in about.items()}
        with subprocess.Popen(
            ["/bin/sh", "-c", command], env=environment, stdin=subprocess.DEVNULL, process_group=0
        ) as process:
            try:
                return process.wait(self._settings.boot_timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return None

    def _save(self) -> None:
        if self._dry_run:
            return
        try:
            write_private(self._file, msgspec.json.encode(self._requests))
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> CliError:
        return CliError(f"Cannot write the state file {self._file}: {file_failure(error)}")
