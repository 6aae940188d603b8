"""Routes that describe this process and the servers of its cluster."""

from trimtab_server.api.access import AGENT_READ, ANY_TOKEN, NODE_READ, OPEN
from trimtab_server.api.call import Call
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.store.election import PeerServer
from trimtab_shared import __version__
from trimtab_shared.config import Config

routes = Routes()


@routes.get("/v1/status/leader", OPEN)
async def leader(call: Call) -> object:
    return call.api.config.advertised("rpc")


@routes.get("/v1/status/peers", ANY_TOKEN)
async def peers(call: Call) -> object:
    return call.api.link_addresses()


@routes.get("/v1/regions", ANY_TOKEN)
async def regions(call: Call) -> object:
    return [call.plane.settings.region]


@routes.get("/v1/agent/health", OPEN)
async def health(call: Call) -> object:
    """Anyone may ask, so the cause of a failure is left to the log."""
    problems = {"server": "changes cannot be stored" if call.plane.writer.failure else ""}
    if call.node_id:
        node = call.state.nodes.find(call.node_id)
        problems["client"] = "" if node and node.status == "ready" else "its node is not ready"
    asked = call.request.query.getall("type", None) or problems
    problems = {role: problems.get(role, f"{role} not enabled") for role in asked}
    answer = {role: {"ok": not text, "message": text or "ok"} for role, text in problems.items()}
    return call.reply(answer, status=503 if any(problems.values()) else 200)


@routes.get("/v1/agent/members", NODE_READ)
async def members(call: Call) -> object:
    config = call.api.config
    return {
        "ServerName": config.node_name,
        "ServerRegion": config.region,
        "ServerDC": config.datacenter,
        "Members": [_own_member(config), *(_peer_member(config, p) for p in call.api.peers())],
    }


@routes.get("/v1/agent/servers", AGENT_READ)
async def servers(call: Call) -> object:
    return call.api.config.server_addresses()


@routes.get("/v1/agent/self", AGENT_READ)
async def describe(call: Call) -> object:
    config = call.api.config
    server = {"server": "true", "leader": "true", "leader_addr": config.advertised("rpc")}
    stats = {"nomad": server}
    if node_id := call.node_id:
        stats["client"] = {"node_id": node_id, "known_servers": ",".join(config.server_addresses())}
    return {"config": _public_config(config), "member": _own_member(config), "stats": stats}


def _public_config(config: Config) -> Json:
    """Lists each key explicitly, so that a new secret in the config never shows here."""
    return {
        "Region": config.region,
        "Datacenter": config.datacenter,
        "NodeName": config.node_name,
        "DataDir": config.data_dir,
        "LogLevel": config.log_level,
        "BindAddr": config.bind_addr,
        "Ports": {"HTTP": config.ports.http, "RPC": config.ports.rpc},
        "AdvertiseAddrs": {"HTTP": config.advertised("http"), "RPC": config.advertised("rpc")},
        "Server": {"Enabled": config.server.enabled},
        "Client": {"Enabled": config.client.enabled},
        "ACL": {"Enabled": bool(config.acl.enabled)},
        "TLSConfig": {"EnableHTTP": config.tls.http, "EnableRPC": config.tls.rpc},
        "UI": {"Enabled": config.ui.enabled},
        "Version": {"Version": __version__},
    }


def _own_member(config: Config) -> Json:
    address = config.advertised("rpc")
    return _member(config, config.node_name, config.datacenter, __version__, address, "alive")


def _peer_member(config: Config, peer: PeerServer) -> Json:
    member, status = peer.member, "alive" if peer.alive else "failed"
    return _member(config, member.name, member.datacenter, member.version, member.rpc, status)


def _member(config: Config, name: str, dc: str, build: str, address: str, status: str) -> Json:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    return {
        "Name": f"{name}.{config.region}",
        "Addr": host,
        "Port": int(port),
        "Status": status,
        "Tags": {
            "role": "nomad",
            "region": config.region,
            "dc": dc,
            "build": build,
            "rpc_addr": host,
            "port": port,
        },
    }
