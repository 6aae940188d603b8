"""Starts each role. A process imports the code of only the roles that it runs."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from trimtab_cli.errors import CliError
from trimtab_shared.config import Config, DrainOnShutdown
from trimtab_shared.directories import DirectoryInUse, file_failure, lock_directory


class Role(NamedTuple):
    run: Callable[[], Coroutine[None, None, None]]  # runs until it is cancelled
    reload: Callable[[Config], Awaitable[None]]
    # This is awaited before the next role runs.
    ready: Callable[[], Coroutine[None, None, object]] | None = None
    leave: Callable[[], Awaitable[None]] | None = None  # awaited before `run` is cancelled
    node_id: Callable[[], str] = str
    # Drains the node and leaves the cluster, while `run` continues. Given None, it drains only if
    # the cloud has sent a termination notice.
    depart: Callable[[DrainOnShutdown | None], Awaitable[None]] | None = None


@contextmanager
def server_role(config: Config, node_id: Callable[[], str], *, durable: bool) -> Iterator[Role]:
    from trimtab_server.server import open_server
    from trimtab_server.store import StoreError

    try:
        with open_server(config, os.environ, node_id, durable=durable) as server:
            yield Role(server.run, server.reload, ready=server.ready.wait)
    except StoreError as error:
        raise CliError(str(error)) from None


def check_server_store(config: Config) -> None:
    from trimtab_server.preflight import check_store
    from trimtab_server.store import StoreError

    try:
        check_store(config)
    except StoreError as error:
        raise CliError(str(error)) from None


@contextmanager
def agent_role(config: Config, *, dev: bool) -> Iterator[Role]:
    from trimtab_agent.agent import Agent
    from trimtab_agent.fingerprint import FingerprintError

    with ExitStack() as stack:
        try:
            stack.enter_context(lock_directory(config.client_state_dir))
            agent = Agent(config)
        except (DirectoryInUse, FingerprintError) as error:
            raise CliError(str(error)) from None
        except OSError as error:
            raise CliError(f"Cannot open {error.filename}: {file_failure(error)}.") from None

        async def reload(config: Config) -> None:
            agent.reload(config)

        yield Role(
            agent.run,
            reload,
            ready=agent.ready.wait,
            leave=agent.stop_all_tasks if dev else None,
            node_id=lambda: agent.node_id,
            depart=agent.depart,
        )
