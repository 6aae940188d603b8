"""One attempt of a gRPC check: the `Check` call of the standard health service.

Its two messages have one field each, so they are written by hand and need no protobuf library.
"""

import ssl
from typing import Any

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.config import Configuration
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from trimtab_agent.core.runtime import ProbeResult
from trimtab_shared.model.service import Check

_METHOD = "/grpc.health.v1.Health/Check"
_REPLIES = {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING", b"\x08\x03": "SERVICE_UNKNOWN"}


class _Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: Any, message_type: Any) -> bytes:
        return bytes(message)

    def decode(self, data: bytes, message_type: Any) -> bytes:
        return data


async def ask_health(check: Check, address: str, port: int) -> ProbeResult:
    """Call the health service once. Raises `OSError` if it cannot connect."""
    config = Configuration(ssl_target_name_override=check.tls_server_name or None)
    tls = _tls(check) if check.grpc_use_tls else None
    channel = Channel(address, port, codec=_Bytes(), ssl=tls, config=config)
    call: UnaryUnaryMethod[bytes, bytes] = UnaryUnaryMethod(channel, _METHOD, bytes, bytes)
    try:
        reply = await call(_request(check.grpc_service))
    except GRPCError as error:
        return ProbeResult(False, f"{error.status.name}: {error.message or 'no message'}")
    except (ProtocolError, StreamTerminatedError) as error:
        return ProbeResult(False, f"no gRPC answer: {error}")
    finally:
        channel.close()
    status = _REPLIES.get(reply[:2], "UNKNOWN")
    return ProbeResult(status == "SERVING", status)


def _request(service: str) -> bytes:
    """Encode the request. Field 1 is a string: its length as a varint, and then its bytes."""
    name, head = service.encode(), bytearray(b"\n")
    length = len(name)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + name


def _tls(check: Check) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    if check.tls_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
