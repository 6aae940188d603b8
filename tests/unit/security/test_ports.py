"""What a config may listen on, and whom an open port refuses. All binds are on loopback."""

import asyncio
import ssl

import aiohttp
import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.unit.api.conftest import Served
from trimtab_cli.daemon.sources import ConfigSources
from trimtab_cli.errors import CliError
from trimtab_cli.main import run
from trimtab_shared.config import AclConfig, Config, Ports
from trimtab_shared.config.exposure import find_exposures
from trimtab_shared.config.loader import ConfigError, load_config
from trimtab_shared.config.reloading import keep_fixed_keys
from trimtab_shared.listening import listening
from trimtab_shared.proxy import forward, proxy_session
from trimtab_shared.tls import dialling

PUBLIC = 'bind_addr = "0.0.0.0"\n'
SERVER = "server { enabled = true }\n"
ACL = "acl { enabled = true }\n"
JOIN = 'server { join_token = "secret" }\n'
FILES = 'tls { ca_file = "ca" cert_file = "cert" key_file = "key" }\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.hcl").write_text(text)
        return load_config([tmp_path / "config.hcl"])

    return load


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        (SERVER, []),
        (SERVER + 'bind_addr = "localhost ::1 127.0.0.2"', []),
        (SERVER + 'addresses { rpc = "127.0.0.1 10.0.0.1" }', ["rpc"]),
        (SERVER + 'bind_addr = "::"', ["http", "rpc"]),
        (SERVER + PUBLIC + ACL, ["rpc"]),
        (SERVER + PUBLIC + JOIN, ["http"]),
        (SERVER + PUBLIC + ACL + JOIN, []),
        (SERVER + PUBLIC + FILES + "tls { http = true rpc = true }", ["http"]),
        (SERVER + PUBLIC + FILES + "tls { http = true verify_https_client = true }", ["rpc"]),
        (SERVER + PUBLIC + "allow_unauthenticated = true", []),
        (PUBLIC + "client { enabled = true }", ["http"]),
    ],
)
def test_a_port_faces_a_network_only_with_authentication(load, text, refused):
    said = " ".join(find_exposures(load(text).config))
    assert [port for port in ("http", "rpc") if f"listen for {port}" in said] == refused
    assert ("allow_unauthenticated = true" in said) == bool(refused)


def test_a_daemon_gets_no_config_with_an_unprotected_port():
    flags = [("-server", "server.enabled", True), ("-bind", "bind_addr", "0.0.0.0")]
    with pytest.raises(CliError, match=r"Refusing to listen for http on 0\.0\.0\.0:4646"):
        ConfigSources([], flags).load()


def test_a_reload_removes_no_authentication_from_a_port_that_stays_open(load):
    running = load(SERVER + PUBLIC + ACL + JOIN).config
    assert keep_fixed_keys(running, load(SERVER + JOIN)).config.acl.enabled
    with pytest.raises(ConfigError, match="Refusing to listen for rpc"):
        keep_fixed_keys(running, load(SERVER + ACL))


@pytest.mark.parametrize(
    "text", ["tls { http = true }", FILES + "tls { verify_https_client = true }"]
)
def test_half_a_tls_block_is_a_mistake(load, text):
    with pytest.raises(ConfigError, match="need"):
        load(text)


def test_a_mistake_beside_a_secret_does_not_quote_it_to_a_log(tmp_path, capsys):
    (tmp_path / "a.hcl").write_text('server { join_tokn = "hunter2" }')
    assert run(["config", "validate", str(tmp_path)]) == 1
    said = capsys.readouterr().err
    assert ("a.hcl:1:10" in said, "hunter2" in said) == (True, False)


async def accept_socket(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    return socket


def status_at(config, port, headers=(), handler=accept_socket, **options):
    """How a port that listens by this config answers a WebSocket's handshake."""
    config = replace(config, ports=Ports(http=port))
    url = f"{'https' if config.tls.http else 'http'}://127.0.0.1:{port}/v1/jobs"

    async def ask():
        app = web.Application()
        app.router.add_get("/v1/jobs", handler)
        async with listening(app, lambda: config, "http"), aiohttp.ClientSession() as http:
            try:
                async with http.ws_connect(url, headers=dict(headers), **options):
                    return 101
            except aiohttp.WSServerHandshakeError as error:
                return error.status

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("text", "host", "origin", "status"),
    [
        ("", "localhost:4646", None, 101),
        ("", "[::1]:4646", "http://[::1]:4646", 101),
        ("", "localhost:4646", "http://localhost:3000", 403),
        ("", "localhost:4646", "null", 403),
        ("", "page.example:4646", "http://page.example:4646", 403),
        ("", "127.0.0.1.page.example", None, 403),
        ("", "[", None, 403),
        (ACL, "trimtab.example", "https://trimtab.example", 101),
        (ACL, "trimtab.example", "https://page.example", 403),
        ("allow_unauthenticated = true", "trimtab.example", "https://page.example", 403),
        ('http_api_response_headers { Access-Control-Allow-Origin = "*" }', "[::1]", "a://b", 403),
        (
            'http_api_response_headers { Access-Control-Allow-Origin = "a://b" }',
            "[::1]",
            "a://b",
            101,
        ),
    ],
)
def test_a_web_page_of_another_origin_is_refused(load, free_ports, text, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    assert status_at(load(text).config, free_ports[0], headers) == status


def test_an_agent_cannot_pose_as_a_server_nor_lend_its_certificate(tmp_path, free_ports):
    run(["init", "-server=127.0.0.1", f"-config-dir={tmp_path}", str(tmp_path)])
    agent = load_config([tmp_path / "agent"]).config
    server = replace(load_config([tmp_path / "server"]).config, bind_addr="127.0.0.1")

    def dial(listener, dialler):
        how = dialling(dialler, "http")
        return status_at(listener, free_ports[0], ssl=how.ssl, server_hostname=how.server_hostname)

    assert dial(server, agent) == 101
    with pytest.raises(ssl.SSLCertVerificationError):
        dial(agent, agent)
    with pytest.raises(aiohttp.ClientError):
        dial(server, replace(agent, tls=replace(agent.tls, verify_https_client=False)))


def test_a_port_with_acls_on_does_not_forward_to_a_server_with_them_off(free_ports):
    server = Served()

    def status(config):
        async def pass_on(request):
            async with proxy_session() as session:
                plain = request.clone(headers={})
                return await forward(plain, session, server.url, dialling(config, "http"))

        return status_at(config, free_ports[0], handler=pass_on)

    try:
        assert (status(Config()), status(Config(acl=AclConfig(enabled=True)))) == (200, 403)
    finally:
        server.close()
