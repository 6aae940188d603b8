"""The parts of the Consul integration, put together for the agent."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from trimtab_agent.consul.attributes import ConsulAttributes
from trimtab_agent.consul.client import ConsulClient
from trimtab_agent.consul.inputs import ConsulInputs
from trimtab_agent.consul.registry import ConsulRegistry
from trimtab_agent.core.supervisor import Supervisor
from trimtab_shared.config import Config

FIRST_ANSWER_SECONDS = 1


class ConsulIntegration(NamedTuple):
    registry: ConsulRegistry
    attributes: ConsulAttributes
    inputs: ConsulInputs


async def open_consul(
    config: Callable[[], Config], supervisor: Supervisor, stack: AsyncExitStack
) -> ConsulIntegration:
    """Call it before the supervisor starts. It succeeds whether Consul answers or not."""
    client = ConsulClient(lambda: config().consul)
    stack.push_async_callback(client.close)
    # Not the node's ID: an agent that has lost its state must still remove its old services.
    owner = f"{config().node_name}:{config().ports.http}"
    registry = supervisor.runtime.registry = ConsulRegistry(client, supervisor, owner)
    attributes = ConsulAttributes(client, config().client_state_dir / "consul.json")
    with suppress(TimeoutError):
        await asyncio.wait_for(attributes.refresh(), FIRST_ANSWER_SECONDS)
    inputs = ConsulInputs(client, lambda: config().client.template.use_client_consul_token)
    return ConsulIntegration(registry, attributes, inputs)
