"""Serves an aiohttp application where the config says."""

import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from trimtab_shared.config.kinds import with_port
from trimtab_shared.config.root import Config, Listener

log = logging.getLogger(__name__)

_BACKLOG = 4096  # After a restart, every agent dials at once.
_SHUTDOWN_SECONDS = 0.25  # Streams and blocking queries never end by themselves.


class ListenError(Exception):
    """The message names the address and the cause."""


@asynccontextmanager
async def listening(
    app: web.Application, config: Config, listener: Listener
) -> AsyncIterator[None]:
    """A handler is cancelled when its caller hangs up."""
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
    )
    await runner.setup()
    try:
        hosts, port = config.bind(listener)
        for host in hosts:
            try:
                await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
            except OSError as error:
                cause = error.strerror
                if error.errno and not isinstance(error, socket.gaierror):
                    cause = os.strerror(error.errno)  # without the event loop's additions
                raise ListenError(
                    f"Cannot listen on {with_port(host, port)}: {cause}. Choose another address "
                    f"with -bind, or another port with -{listener}-port or ports.{listener}."
                ) from None
            log.info("listening for %s on %s", listener, with_port(host, port))
        yield
    finally:
        await runner.cleanup()
