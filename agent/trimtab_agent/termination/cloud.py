"""The interface of a cloud provider's termination notices."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Protocol


class Notice(NamedTuple):
    """A cloud's announcement that this host will be stopped."""

    id: str  # stays the same while the notice is active
    reason: str
    seconds: float | None = None  # until the host is stopped, drained or not
    awaits_approval: bool = False  # whether the cloud waits for the agent's approval
    terminates: bool = False  # whether the host is certain never to return with its disks


class Cloud(Protocol):
    """A cloud provider. `instance_id` and `notices` raise `CloudError`."""

    async def instance_id(self) -> str: ...

    async def notices(self) -> list[Notice]: ...

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        """Delay the termination until `drained` is set, then approve it.

        If the delay turns out to be limited, call `limit_time` with the seconds that remain.
        """
