"""The `consul` block."""

from typing import Annotated
from urllib.parse import urlsplit

from trimtab_shared.config.kinds import ConfigBlock, Interval, ParsedText, with_port
from trimtab_shared.config.sockaddr import expand
from trimtab_shared.model.base import SECOND

_DEFAULT_PORT = 8500


def _address(text: str) -> str:
    if not text or text.startswith("unix:///"):
        return text
    scheme, separator, rest = expand(text).rpartition("://")
    address = with_port(rest.rstrip("/"), _DEFAULT_PORT)
    parts = urlsplit(f"//{address}")
    is_plain = parts.netloc == address and "@" not in address and parts.hostname and parts.port
    if scheme not in ("", "http", "https") or not is_plain:
        raise ValueError("expected HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH")
    return scheme + separator + address


class ConsulConfig(ConfigBlock, frozen=True, kw_only=True):
    address: Annotated[str, ParsedText(_address)] = ""  # empty for no Consul
    token: str = ""  # empty for the variable CONSUL_HTTP_TOKEN
    auth: str = ""  # USER:PASSWORD
    ssl: bool = False
    verify_ssl: bool = True
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    timeout: Interval = 5 * SECOND

    NO_EFFECT = """
        allow_unauthenticated auto_advertise checks_use_advertise client_auto_join
        client_failures_before_critical client_failures_before_warning client_http_check_name
        client_service_name grpc_address grpc_ca_file name namespace server_auto_join
        server_failures_before_critical server_failures_before_warning server_http_check_name
        server_rpc_check_name server_serf_check_name server_service_name service_auth_method
        service_identity share_ssl tags task_auth_method task_identity
    """

    @property
    def uses_tls(self) -> bool:
        return self.ssl or self.address.startswith("https://")
