"""What an isolated task sees: its own directory as the root, with parts of the host bound in.

setpriv runs inside this root before it drops its privileges. So all that it loads must come from
the host: the system directories are always read-only mounts, and no volume may replace any of it.
"""

import os
import posixpath
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from trimtab_agent.confine import Confined
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.exec.mounts import ROOT, Bind, Empty, Mounts, enclosing
from trimtab_agent.drivers.process.command import host_program
from trimtab_agent.drivers.process.shim import HELPER_PROGRAMS
from trimtab_shared.config import Config

_SYSTEM = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr")
_DEFAULT_CHROOT_ENV = {path: path for path in (*_SYSTEM, "/run/resolvconf", "/run/systemd/resolve")}
_KERNEL = ("/dev", "/proc", "/sys")
_NO_VOLUMES = (
    *_KERNEL,
    *(path for path in _SYSTEM if path not in ("/etc", "/usr")),
    *(f"/usr/{name}" for name in ("bin", "lib", "lib32", "lib64", "local/lib", "sbin")),
    *(f"/etc/{name}" for name in ("alternatives", "group", "nsswitch.conf", "passwd")),
    *(f"/etc/ld.so.{name}" for name in ("cache", "preload")),
)
_CONFIG_DIRECTORIES = ("/etc/trimtab.d", "/etc/nomad.d")  # they hold keys and tokens


def mounts_of(launch: Launch, config: Config, run_dir: Path, needed: Iterable[Path]) -> Mounts:
    """Plan a task's mounts. `needed` are more paths of the host. Raises `OSError`, `TaskError`."""
    mounts: Mounts = {ROOT: Bind(launch.task_dir, writable=True)}
    mounts |= {_inside(path): Empty() for path in _SYSTEM}
    for source, target in (config.client.chroot_env or _DEFAULT_CHROOT_ENV).items():
        if _inside(target) == ROOT:
            raise TaskError(f'This node\'s chroot_env cannot put "{source}" at "/"')
        if Path(source).exists():
            mounts[_inside(target)] = Bind(Path(source).resolve())
    _refuse_hidden_files(launch.task_dir, mounts)
    for path in (*needed, *(_helper_files() if config.client.chroot_env else ())):
        if not _is_bound(mounts, _inside(path)):
            mounts[_inside(path)] = Bind(path.resolve())
    mounts |= dict.fromkeys(list(_agent_directories(mounts, config)), Empty(0o700))
    mounts |= {_inside(path): Empty() for path in (*_KERNEL, "/private")}
    mounts[_inside("/sys")] = Bind(Path("/sys"))
    mounts[_inside("/alloc")] = Bind(launch.task_dir.parent / "alloc", writable=True)
    for name, content in _name_resolution(launch).items():
        (run_dir / name).write_bytes(content)
        (run_dir / name).chmod(0o644)
        mounts[_inside(f"/etc/{name}")] = Bind(run_dir / name)
    for volume in launch.mounts:
        bind = Bind(Path(volume.source).resolve(strict=True), not volume.read_only)
        mounts[_volume_target(volume.target)] = bind
    return mounts


def _volume_target(destination: str) -> PurePosixPath:
    target = _inside(destination)
    for path in map(PurePosixPath, _NO_VOLUMES):
        if target.is_relative_to(path) or path.is_relative_to(target):
            raise TaskError(f'A volume at "{target}" would change the system\'s "{path}"')
    return target


def _inside(path: str | Path) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + str(path).lstrip("/")))


def _is_bound(mounts: Mounts, path: PurePosixPath) -> bool:
    above, outer = (path, mounts[path]) if path in mounts else enclosing(mounts, path)
    return above != ROOT and isinstance(outer, Bind)


def _refuse_hidden_files(task_dir: Path, mounts: Mounts) -> None:
    """A template or an artifact in a directory that a mount covers would be lost on the task."""
    for target in mounts.keys() - {ROOT}:
        with suppress(OSError):
            for name in Confined(task_dir).entries(str(target)):
                raise TaskError(
                    f'The task would not see its file "{target / name}", because "{target}" is '
                    "the host's and read-only. Put the file in local/"
                )


def _agent_directories(mounts: Mounts, config: Config) -> Iterator[PurePosixPath]:
    """Where the task would see the agent's own files through a bind."""
    own = (config.data_dir, config.client_state_dir, config.server_dir, config.alloc_dir)
    private = [Path(path).resolve() for path in (*_CONFIG_DIRECTORIES, *own) if path]
    for target, mount in mounts.items():
        if target != ROOT and isinstance(mount, Bind):
            for path in private:
                if path.is_relative_to(mount.source) and path.is_dir():
                    yield target / path.relative_to(mount.source)


@cache
def _helper_files() -> tuple[Path, ...]:
    """The programs that run inside the root before the task does, and their libraries."""
    programs = [host_program("setpriv"), *HELPER_PROGRAMS]
    listing = subprocess.run([host_program("ldd"), *programs], capture_output=True, text=True)
    paths = [Path(path) for path in (*programs, *re.findall(r"(/\S+) \(0x", listing.stdout))]
    # A link may be bound with its directory, and lead to one that is not.
    targets = [path.parent / path.readlink() for path in paths if path.is_symlink()]
    return tuple(dict.fromkeys(Path(os.path.normpath(path)) for path in (*paths, *targets)))


def _name_resolution(launch: Launch) -> dict[str, bytes]:
    """The files of /etc that differ from the host's, by name."""
    if launch.sandbox:  # its group's other tasks have these, made for that network
        etc = Path(f"/proc/{launch.sandbox.pid}/root/etc")
        return {name: (etc / name).read_bytes() for name in ("hosts", "resolv.conf")}
    dns = launch.dns
    own = {
        "nameserver": [f"nameserver {server}" for server in dns.servers],
        "search": [" ".join(("search", *dns.searches))] if dns.searches else [],
        "options": [" ".join(("options", *dns.options))] if dns.options else [],
    }
    if not any(own.values()):
        return {}
    lines = []
    with suppress(FileNotFoundError):
        lines = Path("/etc/resolv.conf").read_text(errors="replace").splitlines()
    kept = [line for line in lines if line.strip() and not own.get(line.split()[0])]
    lines = [*kept, *(line for group in own.values() for line in group), ""]
    return {"resolv.conf": "\n".join(lines).encode()}
