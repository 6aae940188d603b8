"""The state that the parts of one allocation share."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from trimtab_agent.core.changes import Changes
from trimtab_agent.core.driver import Sandboxes
from trimtab_agent.core.environment import Environment, group_environment, node_variables
from trimtab_agent.core.records import AllocRecord, AllocSpec
from trimtab_agent.core.runtime import Runtime
from trimtab_shared.model.drivers import bridge_owners


class AllocContext:
    def __init__(self, record: AllocRecord, runtime: Runtime, listener: Callable[[], None]) -> None:
        self.record = record
        self.runtime = runtime
        self.changes = Changes()
        self._listener = listener
        self._saved: AllocRecord | None = None

    @property
    def spec(self) -> AllocSpec:
        return self.record.spec

    @property
    def sandboxes(self) -> Sandboxes:
        """What makes and removes its bridge network."""
        owner, *_ = bridge_owners(task.driver for task in self.spec.group.tasks)
        return self.runtime.sandboxes[owner]

    def update(self, **fields: Any) -> None:
        self.record = replace(self.record, **fields)
        self.changed()

    def changed(self) -> None:
        self._listener()
        self.changes.notify()

    def save(self) -> None:
        """Save the record now. Call this before a step that cannot be undone.

        Otherwise the supervisor saves changes a little later, in batches.
        """
        if self._saved is not self.record:
            self.runtime.store.save(self.record)
            self._saved = self.record

    def node_variables(self) -> dict[str, str]:
        runtime = self.runtime
        meta = runtime.node.meta if runtime.meta is None else runtime.meta
        return node_variables(runtime.node, meta, runtime.settings.region)

    def environment(self) -> Environment:
        return group_environment(self.spec, self.node_variables())

    async def await_deregistration(self) -> None:
        """Wait until a registry outside trimtab has dropped the withdrawn services."""
        if self.runtime.registry:
            await self.runtime.registry.settle(self.spec)

    async def shutdown_delay(self, delay: int) -> None:
        """Wait for `delay`, so that load balancers stop sending traffic, unless it is skipped."""
        if delay > 0:
            await self.changes.until(lambda: self.spec.assignment.skip_shutdown_delay, delay)
