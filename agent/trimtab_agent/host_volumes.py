"""The node's dynamic host volumes.

Their record is kept beside their directories. The server learns of them from the node's
fingerprint, so they outlive a restart of either side, and a restore of the server.
"""

import asyncio
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trimtab_agent.confine import describe
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.host_mounts import unmount_below
from trimtab_shared import __version__
from trimtab_shared.directories import write_private
from trimtab_shared.link.requests import DeleteVolume, PutVolume
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.node import HostVolume, NodeInfo
from trimtab_shared.model.storage import is_under
from trimtab_shared.model.volumes import MKDIR_ATTRIBUTE, DynamicVolume, parse_mkdir_parameters

log = logging.getLogger(__name__)


class DynamicVolumes:
    def __init__(
        self, root: Path, supervisor: Callable[[], Supervisor], on_change: Callable[[], None]
    ) -> None:
        """Raises `OSError` if the record cannot be read: a start without it would lose volumes."""
        self._root = root
        self._file = root / "volumes.json"
        self._supervisor = supervisor
        self._on_change = on_change
        self._changing = asyncio.Lock()
        self._volumes: dict[str, DynamicVolume] = {}  # by ID
        self._deleting = ""  # the ID of the volume whose files are being deleted
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=list[DynamicVolume])
            self._volumes = {volume.id: volume for volume in stored}
        except FileNotFoundError:
            pass
        except msgspec.DecodeError as error:
            raise OSError(f"{self._file} is damaged: {error}") from None

    def added_to(self, node: NodeInfo) -> NodeInfo:
        """Return `node` with the volumes. Each hides a `host_volume` block of the same name."""
        offered = dict(node.host_volumes)
        for volume in self._volumes.values():
            offered.pop(volume.name, None)
            if volume.id != self._deleting and os.path.exists(volume.path):  # noqa: PTH110
                real = os.path.realpath(volume.path)
                shared = not volume.plugin and is_under(real, node.network_mounts)
                offered[volume.name] = HostVolume(
                    volume.path, volume.read_only, shared, volume.namespace
                )
        return replace(
            node,
            attributes=node.attributes | {MKDIR_ATTRIBUTE: __version__},
            host_volumes=offered,
            dynamic_volumes=tuple(self._volumes.values()),
        )

    async def answer(self, request: PutVolume | DeleteVolume, configured: Iterable[str]) -> None:
        """`configured` has the names of the `host_volume` blocks. Raises `StreamError`."""
        async with self._changing:
            try:
                if isinstance(request, PutVolume):
                    self._put(request.volume, configured)
                elif volume := self._volumes.get(request.id):
                    await self._delete(volume)
            except OSError as error:
                raise StreamError(400, f"on its node: {describe(error)}") from None
            except (ValueError, RecursionError) as error:
                raise StreamError(400, str(error)) from None
            finally:
                self._deleting = ""
                self._on_change()

    def _put(self, volume: DynamicVolume, configured: Iterable[str]) -> None:
        is_new = volume.id not in self._volumes
        if is_new and volume.name in (*configured, *(v.name for v in self._volumes.values())):
            raise StreamError(409, f'its node already has a host volume "{volume.name}"')
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not volume.plugin:
            Path(volume.path).stat()
            self._save(self._volumes | {volume.id: volume})
            return
        path = self._root / str(uuid.UUID(volume.id))
        parameters = parse_mkdir_parameters(volume.parameters)
        if is_new:
            if (free := shutil.disk_usage(self._root).free) < volume.min_bytes:
                raise ValueError(f"capacity_min is more than the {free} bytes free on its node")
            path.mkdir(0o700)
        try:
            os.chown(path, parameters.uid, parameters.gid)
            if is_new or "mode" in volume.parameters:
                path.chmod(parameters.mode)
            self._save(self._volumes | {volume.id: replace(volume, path=str(path))})
        except OSError:
            if is_new:
                path.rmdir()
            raise

    async def _delete(self, volume: DynamicVolume) -> None:
        # The server has checked too, but it does not know orphans' volumes, or what it sent since.
        supervisor = self._supervisor()
        for runner in supervisor.runners():
            spec = runner.spec
            sources = (v.source_for(spec.assignment.index) for v in spec.group.volumes.values())
            if not runner.ended and volume.name in sources:
                raise StreamError(409, f"allocation {spec.id[:8]} uses the volume")
        self._deleting = volume.id
        node = supervisor.runtime.node  # at once, so that no task starts on it from here on
        rest = {name: each for name, each in node.host_volumes.items() if name != volume.name}
        supervisor.runtime.node = replace(node, host_volumes=rest)
        if volume.plugin:
            # A deletion that is interrupted leaves the volume unavailable, and never half empty.
            path, deleted = Path(volume.path), Path(f"{volume.path}.deleted")
            with suppress(FileNotFoundError):
                unmount_below(path)
                path.rename(deleted)
            with suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.rmtree, deleted)
        self._save({id: each for id, each in self._volumes.items() if id != volume.id})
        log.info('deleted the host volume "%s" at %s', volume.name, volume.path)

    def _save(self, volumes: dict[str, DynamicVolume]) -> None:
        write_private(self._file, msgspec.json.encode(list(volumes.values())))
        self._volumes = volumes
