"""File access that cannot leave a directory, whatever a task does to it meanwhile.

The agent is root, and tasks own the directories that it works in. So a path is never handed to the
kernel whole: it is walked one name at a time from a directory descriptor, and a symbolic link is
read and walked in the same way. Nothing can be swapped between a check and its use.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from trimtab_agent.memory_dirs import memory_dir, open_memory_dir

Names = tuple[str, ...]
Owner = tuple[int, int]  # user ID and group ID; -1 leaves that ID unchanged

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LINKS = 40
_MAX_DEPTH = 128  # a walk holds one descriptor for each level


class ForbiddenPath(PermissionError):
    """The path leads out of the root directory, or into a private part of it."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(errno.EACCES, reason, path)


class ResolvedPath(NamedTuple):
    """A name in an open directory. Use it only with calls that do not follow symbolic links."""

    directory: int
    name: str


class Confined:
    """Access to the files under `root`. Tasks must not be able to replace `root` itself.

    Paths are relative to the root, with or without a leading slash. Symbolic links are followed if
    they stay inside it, or lead to their own `memory_dir`. `is_private` is called with each
    resolved location along a path, and access is refused if it returns True. Every method raises
    `OSError`.
    """

    def __init__(self, root: Path, is_private: Callable[[Names], bool] = lambda _: False) -> None:
        self.root = root
        self._is_private = is_private

    @contextmanager
    def locate(
        self, path: str, *, follow: bool = True, parents: bool = False, owner: Owner | None = None
    ) -> Iterator[ResolvedPath]:
        """Resolve `path`, whose last name need not exist.

        With `parents`, missing directories are created and given to `owner`.
        """
        if "\0" in path:
            raise OSError(errno.EINVAL, "a path cannot hold a NUL character", path)
        opened = [os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)]
        try:
            name = self._walk(path, opened, follow=follow, parents=parents, owner=owner)
            yield ResolvedPath(opened[-1], name)
        except OSError as error:
            if error.filename is not None:
                error.filename, error.filename2 = path, None  # report the whole path
            raise
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _walk(
        self, path: str, opened: list[int], *, follow: bool, parents: bool, owner: Owner | None
    ) -> str:
        ahead = _split(path)
        behind: list[str] = []
        links = 0
        while ahead:
            name = ahead.pop(0)
            if name == "..":
                if not behind:
                    raise ForbiddenPath(path, "the path leads out of its directory")
                behind.pop()
                os.close(opened.pop())
            elif self._is_private((*behind, name)):
                raise ForbiddenPath(path, "the path leads into a private directory")
            elif (ahead or follow) and (target := _read_link(opened[-1], name)):
                links += 1
                if links > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                if target.startswith("/"):
                    if Path(target) == memory_dir(link := self.root.joinpath(*behind, name)):
                        opened.append(open_memory_dir(link))  # it stands for a mount
                        behind.append(name)
                        continue
                    target = "../" * len(behind) + self._relative(target, path)
                ahead[:0] = _split(target)
            elif not ahead:
                return name
            elif len(behind) == _MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"nested deeper than {_MAX_DEPTH} levels", path)
            else:
                if parents:
                    _make_directory(ResolvedPath(opened[-1], name), 0o755, owner)
                opened.append(os.open(name, _DIRECTORY, dir_fd=opened[-1]))
                behind.append(name)
        return "."

    def _relative(self, target: str, path: str) -> str:
        for root in (self.root, self.root.resolve()):
            if PurePosixPath(target).is_relative_to(root):
                return str(PurePosixPath(target).relative_to(root))
        raise ForbiddenPath(path, "a symbolic link leads out of its directory")

    def stat(self, path: str, *, follow: bool = True) -> os.stat_result:
        with self.locate(path, follow=follow) as resolved:
            return os.stat(resolved.name, dir_fd=resolved.directory, follow_symlinks=False)

    def entries(self, path: str) -> dict[str, os.stat_result]:
        """Return a directory's entries, sorted by name. Symbolic links are not followed."""
        found = {}
        with self.directory(path) as descriptor, os.scandir(descriptor) as listing:
            for entry in listing:
                with suppress(FileNotFoundError):
                    found[entry.name] = entry.stat(follow_symlinks=False)
        return dict(sorted(found.items()))

    @contextmanager
    def directory(self, path: str) -> Iterator[int]:
        with self.locate(path) as resolved:
            descriptor = os.open(resolved.name, _DIRECTORY, dir_fd=resolved.directory)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading, unbuffered. A FIFO or a device is refused at once."""
        return os.fdopen(self._open_regular(path, os.O_RDONLY), "rb", buffering=0)

    def append(self, path: str, mode: int = 0o644) -> BinaryIO:
        """Open or create a regular file for appending, unbuffered."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return os.fdopen(self._open_regular(path, flags, mode), "ab", buffering=0)

    def _open_regular(self, path: str, flags: int, mode: int = 0) -> int:
        with self.locate(path) as (directory, name):
            # Merely opening a device can have effects, so the file's type is checked before it is
            # opened. It is checked again afterwards, in case the file was replaced.
            with suppress(FileNotFoundError):
                _require_regular(os.stat(name, dir_fd=directory, follow_symlinks=False), path)
            flags |= os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            descriptor = os.open(name, flags, mode, dir_fd=directory)
        try:
            _require_regular(os.fstat(descriptor), path)
        except OSError:
            os.close(descriptor)
            raise
        os.set_blocking(descriptor, True)
        return descriptor

    def read(self, path: str, limit: int) -> bytes:
        """Read a whole regular file. Raises `OSError` if it is larger than `limit` bytes."""
        with os.fdopen(self._open_regular(path, os.O_RDONLY), "rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise OSError(errno.EFBIG, f"the file is larger than {limit} bytes", path)
        return data

    @contextmanager
    def create(
        self, path: str, mode: int = 0o644, owner: Owner | None = None
    ) -> Iterator[BinaryIO]:
        """Write a file atomically, creating its parents. If the block raises, it is discarded."""
        with self.locate(path, parents=True, owner=owner) as (directory, name):
            if name == ".":
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            temporary = f".trimtab-{secrets.token_hex(8)}"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with os.fdopen(os.open(temporary, flags, 0o600, dir_fd=directory), "wb") as file:
                    yield file
                    file.flush()
                    if owner:
                        os.fchown(file.fileno(), *owner)
                    os.fchmod(file.fileno(), mode)
                os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary, dir_fd=directory)
                raise

    def write(self, path: str, data: bytes, mode: int = 0o644, owner: Owner | None = None) -> None:
        with self.create(path, mode, owner) as file:
            file.write(data)

    def make_directory(self, path: str, mode: int = 0o755, owner: Owner | None = None) -> None:
        """Make a directory, with its parents. One that exists is left as it is."""
        with self.locate(path, parents=True, owner=owner) as resolved:
            _make_directory(resolved, mode, owner)
            os.close(os.open(resolved.name, _DIRECTORY, dir_fd=resolved.directory))

    def make_link(self, path: str, target: str, owner: Owner | None = None) -> None:
        """Make a symbolic link, in place of any file or link of that name."""
        with self.locate(path, follow=False, parents=True, owner=owner) as (directory, name):
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=directory)
            os.symlink(target, name, dir_fd=directory)
            if owner:
                os.chown(name, *owner, dir_fd=directory, follow_symlinks=False)

    def remove(self, path: str) -> None:
        """Delete a file, a link or a whole tree, if it is there."""
        with suppress(FileNotFoundError), self.locate(path, follow=False) as (directory, name):
            if stat.S_ISDIR(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode):
                shutil.rmtree(name, dir_fd=directory)
            else:
                os.unlink(name, dir_fd=directory)

    def tree(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield every path below a directory, parents first, without following symbolic links."""
        for name, status in self.entries(path).items():
            below = str(PurePosixPath(path, name))
            yield below, status
            if stat.S_ISDIR(status.st_mode):
                yield from self.tree(below)

    def read_link(self, path: str) -> str:
        with self.locate(path, follow=False) as resolved:
            return os.readlink(resolved.name, dir_fd=resolved.directory)


def task_files(task_dir: Path) -> Confined:
    """Return access to what one task may use: its own directory and the shared `alloc`."""
    return Confined(task_dir.parent, lambda names: names[0] not in (task_dir.name, "alloc"))


def task_path(written: str, task_dir: Path, interpolate: Callable[[str], str]) -> str:
    """Turn a path from a job file into one for `task_files`.

    The path is relative to the task's directory, even if it is written as absolute. Variables such
    as `${NOMAD_TASK_DIR}` stand for the directories on the host, wherever the driver mounts them.
    """
    for variable, directory in (
        ("NOMAD_ALLOC_DIR", task_dir.parent / "alloc"),
        ("NOMAD_TASK_DIR", task_dir / "local"),
        ("NOMAD_SECRETS_DIR", task_dir / "secrets"),
    ):
        written = written.replace(f"${{{variable}}}", str(directory))
    path = PurePosixPath(interpolate(written))
    if path.is_relative_to(task_dir.parent):
        return str(path.relative_to(task_dir.parent))
    return str(PurePosixPath(task_dir.name, str(path).lstrip("/")))


def describe(error: OSError) -> str:
    """Format an error for users: the path and the cause, without the error number."""
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def _split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _read_link(directory: int, name: str) -> str:
    try:
        return os.readlink(name, dir_fd=directory)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return ""
        raise


def _make_directory(resolved: ResolvedPath, mode: int, owner: Owner | None) -> None:
    try:
        os.mkdir(resolved.name, 0o700, dir_fd=resolved.directory)
    except FileExistsError:
        return
    descriptor = os.open(resolved.name, _DIRECTORY, dir_fd=resolved.directory)
    try:
        if owner:
            os.fchown(descriptor, *owner)
        os.fchmod(descriptor, mode)  # mkdir's mode would be reduced by the umask
    finally:
        os.close(descriptor)


def _require_regular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path)
