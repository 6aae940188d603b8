"""Runs a daemon: starts its roles, reloads on SIGHUP, and stops on a signal."""

import asyncio
import faulthandler
import logging
import os
import signal
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvloop

from trimtab_cli.daemon.logs import configure_logging
from trimtab_cli.daemon.roles import Role, agent_role, check_server_store, server_role
from trimtab_cli.daemon.sources import ConfigSources, FlagSetting, dev_defaults
from trimtab_cli.daemon.systemd import Systemd
from trimtab_cli.errors import CliError
from trimtab_shared import __version__
from trimtab_shared.config import Config, DrainOnShutdown
from trimtab_shared.config.loader import ConfigError, Loaded
from trimtab_shared.config.reloading import keep_fixed_keys
from trimtab_shared.listening import ListenError
from trimtab_shared.model.base import MINUTE

log = logging.getLogger(__name__)

# An allocation that fits on no other node delays the shutdown until the drain's deadline, so the
# usual hour is too long.
_HOST_SHUTDOWN_DRAIN = DrainOnShutdown(deadline=5 * MINUTE)


def run_daemon(
    paths: Sequence[Path], flags: Sequence[FlagSetting], *, dev: bool, check: bool
) -> int:
    """Run until stopped, and return the exit code. Raises CliError if a role cannot start.

    With `check`, it only loads the config, and compares it with a server's store.
    """
    # A watchdog ends a hung process with SIGABRT. This logs each thread's stack.
    faulthandler.enable()
    with ExitStack() as stack:
        scratch = ""
        if dev:
            directory = TemporaryDirectory(prefix="trimtab-dev-", ignore_cleanup_errors=True)
            scratch = stack.enter_context(directory)
        sources = ConfigSources(paths, flags, dev_defaults(scratch) if dev else None)
        try:
            daemon = _Daemon(sources, scratch)
            code = daemon.check() if check else uvloop.run(daemon.run())
        except* ListenError as errors:
            raise CliError(str(_first_cause(errors))) from None
        except* CliError as errors:
            raise _first_cause(errors) from None
        except* Exception as errors:
            log.critical("stopping on an unexpected error", exc_info=errors)
            code = 1
    return code


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class _Daemon:
    def __init__(self, sources: ConfigSources, dev_directory: str) -> None:
        self._sources = sources
        self._dev_directory = dev_directory
        self._systemd = Systemd(os.environ)
        self._config = self._apply_logging(sources.load())
        self._roles: list[Role] = []
        self._hangup = asyncio.Event()

    def check(self) -> int:
        if self._config.server.enabled:
            check_server_store(self._config)
        return 0

    async def run(self) -> int:
        """Run the roles until a signal comes or one of them ends, and return the exit code.

        Roles stop in reverse order, so that a server outlasts the agent beside it.
        """
        loop = asyncio.get_running_loop()
        stop: asyncio.Future[signal.Signals] = loop.create_future()
        loop.add_signal_handler(signal.SIGHUP, self._hangup.set)
        for signum in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signum, _on_stop_signal, stop, signum)
        log.info("trimtab %s starts, with its data in %s", __version__, self._config.data_dir)
        async with AsyncExitStack() as stack:
            ends: list[asyncio.Future[Any]] = [stop]

            def spawn(work: Coroutine[None, None, object]) -> asyncio.Task[object]:
                task = asyncio.create_task(work)
                stack.push_async_callback(_cancel_and_wait, task)
                return task

            spawn(self._systemd.feed_watchdog())
            self._roles = [stack.enter_context(role) for role in self._wanted_roles()]
            for role in self._roles:
                ends.append(spawn(role.run()))
                if role.ready:
                    await _wait_for_first(spawn(role.ready()), *ends)
                if any(end.done() for end in ends):
                    break
            else:
                self._systemd.notify("READY=1")
                await _wait_for_first(spawn(self._reload_on_hangup()), *ends)
                if stop.done():
                    await self._leave(stop.result())
        log.info("stopped")
        return 0 if stop.done() else 1

    def _wanted_roles(self) -> Iterator[AbstractContextManager[Role]]:
        config = self._config
        if config.server.enabled:
            yield server_role(config, self._node_id, durable=config.data_dir != self._dev_directory)
        if config.client.enabled:
            yield agent_role(config, dev=bool(self._dev_directory))

    def _node_id(self) -> str:
        return self._roles[-1].node_id()

    async def _leave(self, signum: signal.Signals) -> None:
        self._systemd.notify("STOPPING=1")
        async with self._systemd.extending_timeout():
            for role in reversed(self._roles):
                if role.depart:
                    await role.depart(await self._drain_policy(signum))
                if role.leave:
                    await role.leave()

    async def _drain_policy(self, signum: signal.Signals) -> DrainOnShutdown | None:
        """Return how to drain, or None to leave the tasks running as for a restart or upgrade."""
        config = self._config
        if await self._systemd.is_host_stopping():
            log.info("the host is shutting down")
            return config.client.drain_on_shutdown or _HOST_SHUTDOWN_DRAIN
        leaves = config.leave_on_interrupt if signum == signal.SIGINT else config.leave_on_terminate
        return config.client.drain_on_shutdown if leaves else None

    async def _reload_on_hangup(self) -> None:
        while await self._hangup.wait():
            self._hangup.clear()
            self._systemd.notify("RELOADING=1")
            try:
                self._config = self._apply_logging(
                    keep_fixed_keys(self._config, self._sources.load())
                )
                for role in self._roles:
                    await role.reload(self._config)
            except (CliError, ConfigError) as error:
                # The lines after the first quote the file, and could show a secret.
                log.error(
                    "reload failed, so the old settings stay: %s", str(error).partition("\n")[0]
                )
            except Exception:
                log.exception("the new settings were only partly applied; send SIGHUP again")
            else:
                log.info("reloaded the configuration")
            self._systemd.notify("READY=1")

    def _apply_logging(self, loaded: Loaded) -> Config:
        configure_logging(loaded.config, for_journal=self._systemd.logs_to_journal)
        for warning in loaded.warnings:
            log.warning("%s", warning)
        return loaded.config


def _on_stop_signal(stop: asyncio.Future[signal.Signals], signum: signal.Signals) -> None:
    if stop.done():
        log.warning("%s again: exiting at once", signum.name)
        signal.signal(signum, signal.SIG_DFL)
        signal.raise_signal(signum)
    log.info("stopping on %s", signum.name)
    stop.set_result(signum)


async def _wait_for_first(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _cancel_and_wait(task: asyncio.Task[object]) -> None:
    """Cancel a task, and raise what it failed with, if it did."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
