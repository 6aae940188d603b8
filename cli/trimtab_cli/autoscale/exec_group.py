"""The operator's own commands as a provider. A file records what has been asked for."""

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
from trimtab_cli.errors import CliError
from trimtab_shared.directories import write_private

log = logging.getLogger(__name__)


class Commands(NamedTuple):
    add: str
    remove: str


class _Requests(msgspec.Struct):
    booting: list[float] = []  # when each node was asked for, oldest first
    removed: set[str] = set()  # node IDs
    known: set[str] = set()  # the nodes that were up when last seen: any other is a new one


class ExecGroup:
    def __init__(
        self, commands: Commands, settings: GroupSettings, fewest: int, most: int, state_file: Path
    ) -> None:
        self._commands = commands
        self._settings = settings
        self._fewest, self._most = fewest, most
        self._file = state_file
        try:
            self._requests = msgspec.json.decode(state_file.read_bytes(), type=_Requests)
        except FileNotFoundError:
            self._requests = _Requests()
        except (OSError, msgspec.DecodeError) as error:
            raise CliError(f"Cannot read the state file {state_file}: {error}") from None

    def inventory(self, nodes: Sequence[GroupNode]) -> Inventory:
        requests, listed = self._requests, {node.id for node in nodes}
        up = {node.id for node in nodes if node.state != "down"}
        waiting = requests.booting[len(up - requests.known) :]
        in_time = [at for at in waiting if time.time() - at <= self._settings.boot_timeout]
        if late := len(waiting) - len(in_time):
            log.warning("nodes that have not joined within the boot timeout: %d", late)
        # A node that is down for a while is not a new one when it returns.
        known = (requests.known & listed) | up
        ready = {node.id for node in nodes if node.state == "ready"}
        removed = (requests.removed & listed) - ready
        self._requests = _Requests(in_time, removed, known)
        # A node that is down may still cost money, so it counts until it is purged or collected.
        size = len(listed - removed) + len(in_time)
        return Inventory(size, len(in_time), listed - removed, self._fewest, self._most)

    def add(self, datacenters: Sequence[str]) -> None:
        for datacenter in datacenters:
            # It is recorded first, so that a crash cannot make it ask twice.
            self._requests.booting.append(time.time())
            self._save()
            status = self._run(self._commands.add, {"DATACENTER": datacenter})
            if status is None:  # the host may yet come
                raise CliError("The -add command was killed at the boot timeout.")
            if status:
                self._requests.booting.pop()
                self._save()
                raise CliError(f"The -add command exited with {status}.")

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
        self._save()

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
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_private(self._file, msgspec.json.encode(self._requests))
        except OSError as error:
            raise CliError(f"Cannot write the state file {self._file}: {error.strerror}") from None
