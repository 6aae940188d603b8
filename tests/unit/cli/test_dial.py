"""The socket that requests and `alloc exec` are made on."""

import socket

from trimtab_cli.api import RESPONSE_SECONDS, ApiClient, ConnectionOptions


def test_the_limit_for_connecting_does_not_apply_to_the_answer():
    with socket.create_server(("127.0.0.1", 0)) as server:
        api = ApiClient(ConnectionOptions(f"http://127.0.0.1:{server.getsockname()[1]}"))
        with api.dial() as opened:
            assert opened.gettimeout() == RESPONSE_SECONDS
