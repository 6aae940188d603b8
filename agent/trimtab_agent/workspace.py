"""The directories of allocations, and what is put into them before a task starts."""

import asyncio
import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from trimtab_agent.accounts import find_account
from trimtab_agent.confine import Confined, Owner, describe, task_files, task_path
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.records import AllocSpec
from trimtab_agent.core.runtime import MountedSecrets, TemplateOwner, Templates
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.files.disk_ledger import DiskLedger
from trimtab_agent.host_mounts import unmount_below
from trimtab_agent.inheritance import DiskInheritance
from trimtab_agent.link import Link
from trimtab_agent.memory_dirs import links_to_memory, remove_memory_dir
from trimtab_agent.secrets_dirs import mount_secrets, remove_secrets
from trimtab_agent.templates import Renderer, TaskTemplates, TemplateError, Waiting
from trimtab_shared.config import ClientConfig
from trimtab_shared.model.drivers import describe_driver
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)

# The mode of the directories that tasks write to, since a container may run as any user. The modes
# of their parent directories keep the host's users out.
_SHARED = 0o777


class AllocDirectories:
    def __init__(
        self, root: Path, settings: ClientConfig, link: Link, supervisor: Callable[[], Supervisor]
    ) -> None:
        self.root = root
        self.settings = settings
        self.ledger = DiskLedger(root)
        self.disks = DiskInheritance(self.ledger, link, supervisor)
        self.renderer = Renderer(lambda: self.settings.template)
        self._deleting = asyncio.Semaphore(settings.gc_parallel_destroys)

    async def close(self) -> None:
        await self.renderer.close()

    def alloc_dir(self, alloc: str) -> Path:
        return self.root / alloc

    def task_dir(self, alloc: str, task: str) -> Path:
        return self.root / alloc / task

    async def create(self, spec: AllocSpec, note: Callable[[str], None]) -> None:
        with _as_setup_failure("make the allocation's directory"):
            self._make(spec)
            await self.disks.bring_in(spec, note)

    async def provision(
        self, spec: AllocSpec, task: Task, interpolate: Callable[[str], str]
    ) -> None:
        task_dir, owner = self.task_dir(spec.id, task.name), file_owner(task, interpolate)
        driver = describe_driver(task.driver)
        with _as_setup_failure("prepare the task's directory"):
            if owner and driver.uses_host_accounts:
                os.chown(task_dir, *owner)
            if task.dispatch_payload and spec.job.payload is not None:
                path = task_path(f"local/{task.dispatch_payload.file}", task_dir, interpolate)
                task_files(task_dir).write(path, spec.job.payload, owner=owner)
        for artifact in task.artifacts:
            from trimtab_agent.artifacts import ArtifactError, fetch  # few agents need it

            # Such a task has no capabilities with which to change or chmod files of root's.
            artifact = replace(artifact, chown=artifact.chown or bool(driver.default_user))
            try:
                limits, aws = self.settings.artifact, self.settings.cloud.get("aws")
                await fetch(artifact, task_dir, task_dir.parent, interpolate, limits, owner, aws)
            except ArtifactError as error:
                event = "Failed Artifact Download"
                raise TaskError(str(error), retryable=error.retryable, event=event) from error

    def mount_secrets(self, spec: AllocSpec, tasks: Iterable[Task]) -> MountedSecrets:
        with _as_setup_failure("make a directory in memory for secrets"):
            return mount_secrets(self.alloc_dir(spec.id), tasks)

    async def remove_secrets(self, spec: AllocSpec) -> None:
        await asyncio.to_thread(remove_secrets, self.alloc_dir(spec.id), spec.group.tasks)

    def templates(self, spec: AllocSpec, task: Task, owner: TemplateOwner) -> Templates:
        task_dir, user = self.task_dir(spec.id, task.name), file_owner(task, owner.interpolate)
        return _Templates(
            TaskTemplates(task.templates, spec.id, task_dir, owner, self.renderer, user)
        )

    async def delete(self, alloc: str) -> None:
        async with self._deleting:
            try:
                await self.ledger.release(alloc)
                await asyncio.to_thread(_delete_tree, self.alloc_dir(alloc))
            except (OSError, RecursionError) as error:
                log.warning("cannot delete all of %s: %s", self.alloc_dir(alloc), error)

    def _make(self, spec: AllocSpec) -> None:
        tasks = spec.group.tasks
        # A task with a root of its own never has to pass through this directory.
        other_users = any(
            task.user and not describe_driver(task.driver).isolates_files for task in tasks
        )
        Confined(self.root).make_directory(spec.id, 0o711 if other_users else 0o700)
        files = Confined(self.alloc_dir(spec.id))
        for path in ("alloc", "alloc/data", "alloc/logs", "alloc/tmp"):
            files.make_directory(path, _SHARED)
        for task in tasks:
            files.make_directory(task.name, 0o700)
            if not links_to_memory(files.root / task.name / "private"):
                files.make_directory(f"{task.name}/private", 0o700)
            for name in ("local", "secrets", "tmp"):
                if not links_to_memory(files.root / task.name / name):
                    files.make_directory(f"{task.name}/{name}", _SHARED)


class _Templates:
    """Adapts `TaskTemplates` to the core's `Templates` protocol."""

    def __init__(self, templates: TaskTemplates) -> None:
        self._templates = templates

    async def render(self, awaits_service: Callable[[], None]) -> None:
        def on_wait(waiting: Waiting) -> None:
            if waiting.for_service:
                awaits_service()

        with _as_template_failure():
            await self._templates.render(on_wait)

    def variables(self) -> Mapping[str, str]:
        with _as_template_failure():
            return self._templates.variables()

    async def watch(self) -> None:
        with _as_template_failure():
            await self._templates.watch()

    def environment_changed(self) -> None:
        self._templates.environment_changed()

    async def close(self) -> None:
        await self._templates.close()


@contextmanager
def _as_template_failure() -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise TaskError(str(error), event="Template") from error


@contextmanager
def _as_setup_failure(step: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TaskError(f"Cannot {step}: {describe(error)}", event="Setup Failure") from error


def file_owner(task: Task, interpolate: Callable[[str], str]) -> Owner | None:
    """The owner for a task's files. None unless the agent is root, as only root can chown."""
    user = interpolate(task.user) or describe_driver(task.driver).default_user
    account = find_account(user) if user and os.geteuid() == 0 else None
    return (account.uid, account.gid) if account else None


def _delete_tree(path: Path) -> None:
    unmount_below(path)  # also a task's own mounts, whose files are not ours to delete
    with suppress(FileNotFoundError):
        for task_dir in path.iterdir():
            remove_memory_dir(task_dir / "secrets")
            remove_memory_dir(task_dir / "private")
            remove_memory_dir(task_dir / "private")
        try:
            shutil.rmtree(path)
        except PermissionError:
            if os.geteuid() == 0:
                raise
            # Some tools, Go's among them, leave directories that their owner may not write to.
            for parent, names, _ in os.walk(path):
                for directory in (Path(parent, name) for name in names):
                    if not directory.is_symlink():
                        directory.chmod(stat.S_IRWXU)
            shutil.rmtree(path)
