"""Keeping the sources of a container's bind mounts inside its allocation.

Docker follows symbolic links in a source, some time after the agent has checked it. So the agent
gives Docker only paths that no running task can change. Any other source is opened without leaving
the allocation, and bind-mounted in the task's `private` directory, which no other task may mount.
"""

import errno
import os
import stat
from pathlib import Path

from trimtab_agent.confine import Confined, Names, describe
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.docker.allow_list import not_allowed
from trimtab_agent.host_mounts import bind_mount, unmount_below
from trimtab_agent.memory_dirs import links_to_memory, memory_dir
from trimtab_shared.config.plugins import DockerVolumes
from trimtab_shared.model.drivers.docker import VOLUMES_SETTING


def host_path(written: str, launch: Launch, settings: DockerVolumes) -> Path:
    """Resolve a path from a task's config, relative to the task's directory.

    Unless volumes are enabled, raises `TaskError` if the path or its symbolic links lead out of the
    allocation.
    """
    task_dir = launch.task_dir
    path = task_dir.absolute() / written
    if "\0" in written:
        raise TaskError(f"The path {written!r} holds a NUL character")
    if settings.enabled:
        return Path(os.path.normpath(path))
    real = Path(os.path.realpath(path))
    secrets = task_dir.resolve() / "secrets"
    if links_to_memory(secrets) and real.is_relative_to(in_memory := memory_dir(secrets)):
        return secrets / real.relative_to(in_memory)
    if not real.is_relative_to(task_dir.parent.resolve()):
        raise not_allowed(
            launch, f'the path "{written}", which is outside the allocation', VOLUMES_SETTING
        )
    return real


class MountSources:
    """The sources for one start of a task. Its previous container must have exited."""

    def __init__(self, launch: Launch, settings: DockerVolumes) -> None:
        self._settings = settings
        self._launch = launch
        self._task = launch.task_dir.name
        self._alone = len(launch.spec.group.tasks) == 1
        self._files = Confined(launch.task_dir.parent.resolve())
        self._mounted = 0

    def resolve(self, written: str, *, read_only: bool, create: bool = False) -> str:
        """Return the host path to give to Docker for a mount's source, or raise `TaskError`.

        `create` says that a missing source is to become a directory, as in `volumes`.
        """
        path = host_path(written, self._launch, self._settings)
        if self._settings.enabled:
            return str(path)
        names = path.relative_to(self._files.root).parts
        self._check_allowed(written, names, read_only)
        if self._is_safe_from_other_tasks(names):
            return str(path)
        try:
            return str(self._mount_privately("/".join(names), create))
        except OSError as error:
            if os.geteuid() == 0 and error.errno != errno.EPERM:
                raise TaskError(f'Cannot mount "{written}": {describe(error)}') from error
            # An agent that cannot mount refuses every source that another task could change. So no
            # other task can reach this task's own directory, and a source in it is safe.
            if names[0] == self._task:
                return str(path)
            raise TaskError(
                f'Cannot mount "{written}": another task could replace it with a link, and only '
                "an agent that runs as root can prevent that. Use it through /alloc, or set "
                f'{VOLUMES_SETTING} in the agent\'s plugin "{self._launch.task.driver}" block'
            ) from error

    def _check_allowed(self, written: str, names: Names, read_only: bool) -> None:
        if names[1:2] == ("private",) and names[0] != "alloc":
            raise not_allowed(
                self._launch, f'the path "{written}", which is the agent\'s own', VOLUMES_SETTING
            )
        if not read_only and len(names) < 2 and names not in (("alloc",), (self._task,)):
            raise not_allowed(
                self._launch,
                f'writing to "{written}", where other tasks\' directories could be replaced '
                "(mount it read-only, or mount a directory inside it)",
                VOLUMES_SETTING,
            )

    def _is_safe_from_other_tasks(self, names: Names) -> bool:
        """Whether no other task can write to a directory on the way to the source."""
        return self._alone or len(names) < 2 or (len(names) == 2 and names[0] == self._task)

    def _mount_privately(self, path: str, create: bool) -> Path:
        """Bind-mount a source in the task's `private` directory, and return the mount point.

        The mount lasts until the task's next start, or the allocation's end.
        """
        target = self._next_mount_point()
        with self._files.locate(path, parents=create) as (directory, name):
            if create and not os.access(name, os.F_OK, dir_fd=directory, follow_symlinks=False):
                self._files.make_directory(path)
            descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
        try:
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISLNK(mode):
                raise TaskError(f'Cannot mount "{path}": it has just been replaced with a link')
            if stat.S_ISDIR(mode):
                target.mkdir()
            else:
                target.touch(exist_ok=False)
            bind_mount(descriptor, target)
        finally:
            os.close(descriptor)
        return target

    def _next_mount_point(self) -> Path:
        private = self._files.root / self._task / "private"
        if links_to_memory(private):  # which it does only if the agent may not mount
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        if not self._mounted:
            if private.is_symlink():  # a task that mounts its own directory can do this
                raise TaskError("The task has replaced its `private` directory with a link")
            unmount_below(private)
            self._files.remove(f"{self._task}/private/mounts")
            self._files.make_directory(f"{self._task}/private/mounts", 0o700)
        self._mounted += 1
        return private / "mounts" / str(self._mounted)
