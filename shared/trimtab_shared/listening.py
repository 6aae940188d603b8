"""Serves an aiohttp application where the config says."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from trimtab_shared.browsers import refusing_foreign_pages
from trimtab_shared.config.kinds import with_port
from trimtab_shared.config.root import Config, Listener
from trimtab_shared.connections import ConnectionLimit
from trimtab_shared.model.base import SECOND
from trimtab_shared.tls import Renewing, TlsError, accepting

log = logging.getLogger(__name__)

_BACKLOG = 4096  # After a restart, every agent dials at once.
_SHUTDOWN_SECONDS = 0.25  # Streams and blocking queries never end by themselves.
# Stands for no timeout, since the event loop would take None to mean its own default.
_NO_LIMIT_SECONDS = 1e9


class ListenError(Exception):
    """A port cannot be opened. The message names the address and the cause."""


@asynccontextmanager
async def listening(
    app: web.Application, config: Callable[[], Config], listener: Listener
) -> AsyncIterator[None]:
    """Serve `app` until the context exits, or raise `ListenError`.

    `config` returns the current settings. A handler is cancelled when its client disconnects.
    """
    app.middlewares.insert(0, refusing_foreign_pages(config, listener))
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=request_log,
        handler_cancellation=True,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server is not None
        key = f"{listener}_max_conns_per_client"
        limited = ConnectionLimit(runner.server, key, lambda: getattr(config().limits, key))
        tls = _tls_options(config, listener)
        hosts, port = config().bind(listener)
        for host in hosts:
            address = with_port(host, port)
            try:
                server = await asyncio.get_running_loop().create_server(
                    limited, host, port, backlog=_BACKLOG, **tls
                )
            except OSError as error:
                raise ListenError(
                    f"Cannot listen on {address}: {_cause(error)}. Choose another address "
                    f"with -bind, or another port with -{listener}-port or ports.{listener}."
                ) from None
            stack.callback(server.close)
            log.info("listening for %s on %s%s", listener, address, " with TLS" if tls else "")
        yield


def _cause(error: OSError) -> str | None:
    if error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)  # without the event loop's additions
    return error.strerror


def _tls_options(config: Callable[[], Config], listener: Listener) -> dict[str, Any]:
    loaded = config()
    if not getattr(loaded.tls, listener):
        return {}
    try:
        context = accepting(loaded.tls, listener)
    except TlsError as error:
        raise ListenError(str(error)) from None

    def current() -> ssl.SSLContext:
        nonlocal loaded, context
        # Each reload makes a new Config, also when only the certificates have changed.
        if config() is not loaded:
            loaded = config()
            try:
                context = accepting(loaded.tls, listener)
            except TlsError as error:
                log.error("the old certificates stay: %s", error)
        return context

    renewing = Renewing(ssl.PROTOCOL_TLS_SERVER)
    renewing.current = current
    limits = loaded.limits
    wait = limits.https_handshake_timeout if listener == "http" else limits.rpc_handshake_timeout
    return {"ssl": renewing, "ssl_handshake_timeout": wait / SECOND or _NO_LIMIT_SECONDS}


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """Whether a record may be logged: not if it is about a request that cannot be parsed.

    That error quotes the request's lines, which may hold a token.
    """
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


request_log = log.getChild("requests")
request_log.addFilter(_is_safe_to_log)
