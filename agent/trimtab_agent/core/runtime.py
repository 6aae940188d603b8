"""The interfaces through which the core does all its input and output."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Protocol

from trimtab_agent.core.cores import CorePool
from trimtab_agent.core.driver import Driver, Launch, Sandboxes
from trimtab_agent.core.offers import OfferedService
from trimtab_agent.core.records import AllocRecord, AllocSpec, UnreadableAlloc
from trimtab_shared.link.requests import Request
from trimtab_shared.link.streams import Stream
from trimtab_shared.model.allocation import ServiceRead
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.service import Check
from trimtab_shared.model.task import ChangeScript, Task


class RecordStore(Protocol):
    """Stores allocation records. No method raises: tasks must survive a full or damaged disk."""

    def load(self) -> list[AllocRecord | UnreadableAlloc]: ...

    def save(self, record: AllocRecord) -> None: ...

    async def sync(self, alloc: str) -> None:
        """Return once the saved record would survive a power cut."""

    def delete(self, alloc: str) -> None: ...


class TemplateOwner(Protocol):
    """What templates need from their task. `templates.TemplateHost` describes the methods."""

    def environment(self) -> Mapping[str, str]: ...

    def interpolate(self, text: str) -> str: ...

    def open(self, request: Request) -> AbstractContextManager[Stream]: ...

    def event(self, type: str, message: str) -> None: ...

    def request_restart(self, reason: str) -> bool: ...

    def note_reads(self, reads: tuple[ServiceRead, ...]) -> None: ...

    async def restart(self, reason: str) -> None: ...

    async def signal(self, name: str, reason: str) -> None: ...

    async def run_script(self, script: ChangeScript) -> int: ...

    def follow_secret(self, name: str) -> AsyncIterator[bytes] | None: ...


class CredentialsOwner(TemplateOwner, Protocol):
    def note_credentials(self, values: Mapping[str, str]) -> None:
        """Record the variables that hold tokens, and the value of each `secret.NAME.KEY`."""


class Credentials(Protocol):
    """The workload identities, the Vault token and the `secret` blocks of one task."""

    async def prepare(self) -> None:
        """Obtain them, and from then on keep them current. Raises `TaskError`."""

    def resume(self) -> None:
        """Keep current those that an earlier agent process gave to the task, which still runs."""

    def follow_secret(self, name: str) -> AsyncIterator[bytes] | None: ...

    async def close(self, *, task_ended: bool) -> None: ...


class Templates(Protocol):
    """The templates of one task. `render` and `watch` raise `TaskError`."""

    async def render(self, awaits_service: Callable[[], None]) -> None: ...

    def variables(self) -> Mapping[str, str]: ...

    async def watch(self) -> None: ...

    def environment_changed(self) -> None: ...

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class MountedSecrets:
    tasks: tuple[str, ...] = ()  # the tasks that were given a new, empty directory in memory


class Workspace(Protocol):
    """The files of allocations. `create` and `provision` raise `TaskError`."""

    def task_dir(self, alloc: str, task: str) -> Path: ...

    async def create(self, spec: AllocSpec, note: Callable[[str], None]) -> None:
        """Create the allocation's directories, and move in any disk that it inherits."""

    async def provision(
        self, spec: AllocSpec, task: Task, interpolate: Callable[[str], str]
    ) -> None:
        """Put a task's dispatch payload and artifacts in place."""

    def mount_secrets(self, spec: AllocSpec, tasks: Iterable[Task]) -> MountedSecrets:
        """Mount a tmpfs for the secrets of each of these idle tasks, or raise `TaskError`."""

    async def remove_secrets(self, spec: AllocSpec) -> None:
        """Delete the secrets and the mounts of an allocation whose tasks have all ended."""

    def templates(self, spec: AllocSpec, task: Task, owner: TemplateOwner) -> Templates: ...

    async def delete(self, alloc: str) -> None: ...


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The result of one try of a check."""

    passed: bool
    output: str = ""
    status_code: int = 0
    warning: bool = False  # a failure that `ignore_warnings` ignores


class Prober(Protocol):
    async def probe(self, check: Check, address: str, port: int) -> ProbeResult:
        """Try a network check once. The caller applies the timeout, by cancelling."""


class ServiceRegistry(Protocol):
    """A registry outside trimtab, which follows the services that allocations offer."""

    def changed(self) -> None:
        """Called when the services of some allocation, or their checks' results, have changed."""

    def blocking_health(self, spec: AllocSpec, services: Iterable[OfferedService]) -> list[str]:
        """Name what the registry does not yet list as passing."""

    async def settle(self, spec: AllocSpec) -> None:
        """Wait, for a bounded time, until it has dropped what the allocation no longer offers."""


@dataclass(frozen=True, slots=True)
class RuntimeSettings:
    region: str = "global"
    max_kill_timeout: int = 0  # 0 for no cap
    system_first_timeout: int = 2 * MINUTE
    # Raises `TaskError` for a task that the agent's config forbids.
    check_launch: Callable[[Launch], None] = lambda launch: None


@dataclass(kw_only=True, slots=True)
class Runtime:
    node: NodeInfo  # replaced whenever the host changes
    drivers: Mapping[str, Driver]
    sandboxes: Mapping[str, Sandboxes]  # by driver
    store: RecordStore
    workspace: Workspace
    prober: Prober
    # Opens a stream to the server, or raises `StreamError` while the link is down.
    ask_server: Callable[[Request], AbstractContextManager[Stream]]
    now: Callable[[], int]  # the wall clock, for what is shown and stored
    credentials: Callable[[AllocSpec, Task, CredentialsOwner], Credentials] | None = None
    boot: str = ""  # an ID that changes whenever the host boots
    settings: RuntimeSettings = field(default_factory=RuntimeSettings)
    registry: ServiceRegistry | None = None
    cores: CorePool = field(default_factory=CorePool)
    random: Random = field(default_factory=Random)
    meta: Mapping[str, str] | None = None  # the node's, as the server has it
    connected: bool = False  # whether the link to the server is up
