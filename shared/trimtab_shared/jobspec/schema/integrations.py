"""Blocks for identities, Vault, and Consul. Its service mesh is parsed so that errors name it."""

from trimtab_shared.jobspec.schema.keys import (
    DURATION,
    FLAG,
    FREE,
    NUMBER,
    NUMBERS,
    TEXT,
    TEXT_MAP,
    TEXTS,
    BlockSchema,
    block,
    block_map,
    blocks,
)
from trimtab_shared.jobspec.schema.resources import LOGS, RESOURCES, VOLUME_MOUNT

VAULT = BlockSchema(
    {
        "policies": TEXTS,
        "role": TEXT,
        "namespace": TEXT.optional,
        "cluster": TEXT,
        "env": FLAG.default(True),
        "disable_file": FLAG,
        "change_mode": TEXT.default("restart"),
        "change_signal": TEXT.optional,
        "allow_token_expiration": FLAG.optional,
    }
)

SECRET = BlockSchema(
    {"name": TEXT.json_only, "provider": TEXT, "path": TEXT, "config": FREE, "env": TEXT_MAP},
    label="Name",
)

CONSUL = BlockSchema({"namespace": TEXT, "cluster": TEXT, "partition": TEXT})

IDENTITY = BlockSchema(
    {
        "name": TEXT,
        "aud": TEXTS("Audience"),
        "change_mode": TEXT,
        "change_signal": TEXT,
        "env": FLAG,
        "file": FLAG,
        "filepath": TEXT,
        "service_name": TEXT,
        "ttl": DURATION("TTL"),
    }
)

_EXPOSE_PATH = BlockSchema(
    {"path": TEXT, "protocol": TEXT, "local_path_port": NUMBER, "listener_port": TEXT}
)

_EXPOSE = BlockSchema(
    {"path": blocks(_EXPOSE_PATH)("Paths"), "old_path": blocks(_EXPOSE_PATH)("Path").json_only}
)

_MESH_GATEWAY = BlockSchema({"mode": TEXT})

_UPSTREAM = BlockSchema(
    {
        "destination_name": TEXT,
        "destination_namespace": TEXT,
        "destination_peer": TEXT,
        "destination_partition": TEXT,
        "destination_type": TEXT,
        "local_bind_port": NUMBER,
        "datacenter": TEXT,
        "local_bind_address": TEXT,
        "local_bind_socket_path": TEXT,
        "local_bind_socket_mode": TEXT,
        "mesh_gateway": block(_MESH_GATEWAY),
        "config": FREE,
    }
)

_TRANSPARENT_PROXY = BlockSchema(
    {
        "uid": TEXT("UID"),
        "outbound_port": NUMBER,
        "exclude_inbound_ports": TEXTS,
        "exclude_outbound_ports": NUMBERS,
        "exclude_outbound_cidrs": TEXTS("ExcludeOutboundCIDRs"),
        "exclude_uids": TEXTS("ExcludeUIDs"),
        "no_dns": FLAG,
    }
)

_PROXY = BlockSchema(
    {
        "local_service_address": TEXT,
        "local_service_port": NUMBER,
        "expose": block(_EXPOSE),
        "expose_config": block(_EXPOSE).json_only,
        "upstreams": blocks(_UPSTREAM),
        "transparent_proxy": block(_TRANSPARENT_PROXY),
        "config": FREE,
    }
)

_SIDECAR_SERVICE = BlockSchema(
    {
        "tags": TEXTS,
        "port": TEXT,
        "proxy": block(_PROXY),
        "disable_default_tcp_check": FLAG("DisableDefaultTCPCheck"),
        "meta": TEXT_MAP,
    }
)

_SIDECAR_TASK = BlockSchema(
    {
        "name": TEXT,
        "driver": TEXT,
        "user": TEXT,
        "config": FREE,
        "env": TEXT_MAP,
        "resources": block(RESOURCES),
        "meta": TEXT_MAP,
        "kill_timeout": DURATION.optional,
        "logs": block(LOGS)("LogConfig"),
        "shutdown_delay": DURATION.optional,
        "kill_signal": TEXT,
        "volume_mount": blocks(VOLUME_MOUNT)("VolumeMounts"),
        "identity": blocks(IDENTITY)("Identities"),
    }
)

_BIND_ADDRESS = BlockSchema({"name": TEXT.json_only, "address": TEXT, "port": NUMBER}, label="Name")

_GATEWAY_PROXY = BlockSchema(
    {
        "connect_timeout": DURATION.optional,
        "envoy_gateway_bind_tagged_addresses": FLAG,
        "envoy_gateway_bind_addresses": block_map(_BIND_ADDRESS),
        "envoy_gateway_no_default_bind": FLAG,
        "envoy_dns_discovery_type": TEXT,
        "config": FREE,
    }
)

_SDS = BlockSchema({"cluster_name": TEXT, "cert_resource": TEXT})

_TLS = BlockSchema(
    {
        "enabled": FLAG,
        "tls_min_version": TEXT,
        "tls_max_version": TEXT,
        "cipher_suites": TEXTS,
        "sds": block(_SDS)("SDS"),
    }
)

_HEADERS = BlockSchema({"add": TEXT_MAP, "set": TEXT_MAP, "remove": TEXTS})

_INGRESS_SERVICE = BlockSchema(
    {
        "name": TEXT,
        "hosts": TEXTS,
        "tls": block(_TLS),
        "request_headers": block(_HEADERS),
        "response_headers": block(_HEADERS),
        "max_connections": NUMBER.optional,
        "max_pending_requests": NUMBER.optional,
        "max_concurrent_requests": NUMBER.optional,
    }
)

_LISTENER = BlockSchema(
    {"port": NUMBER, "protocol": TEXT, "service": blocks(_INGRESS_SERVICE)("Services")}
)

_INGRESS = BlockSchema({"tls": block(_TLS), "listener": blocks(_LISTENER)("Listeners")})

_LINKED_SERVICE = BlockSchema(
    {
        "name": TEXT,
        "ca_file": TEXT("CAFile"),
        "cert_file": TEXT,
        "key_file": TEXT,
        "sni": TEXT("SNI"),
    }
)

_TERMINATING = BlockSchema({"service": blocks(_LINKED_SERVICE)("Services")})

_MESH = BlockSchema({})

_GATEWAY = BlockSchema(
    {
        "proxy": block(_GATEWAY_PROXY),
        "ingress": block(_INGRESS),
        "terminating": block(_TERMINATING),
        "mesh": block(_MESH),
    }
)

CONNECT = BlockSchema(
    {
        "native": FLAG,
        "gateway": block(_GATEWAY),
        "sidecar_service": block(_SIDECAR_SERVICE),
        "sidecar_task": block(_SIDECAR_TASK),
    }
)
