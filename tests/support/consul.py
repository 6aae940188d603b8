"""The real Consul, as one server on loopback that keeps its data across restarts."""

import json
import os
import subprocess

from tests.support.http import Http
from tests.support.ports import PortBlock
from tests.support.programs import require_program
from tests.support.waiting import wait_for

MANAGEMENT_TOKEN = "5e4c0a0e-9d0b-4c53-8f0e-000000000001"


class Consul:
    """With `certificates`, a directory from `trimtab init`, it also serves mutual TLS."""

    def __init__(self, directory, *, acls=False, certificates=None):
        self._program = require_program("consul")
        self._block = PortBlock()
        http, https, server, serf = self._block.ports[:4]
        self.address, self.tls_address = f"127.0.0.1:{http}", f"127.0.0.1:{https}"
        self.api = Http(f"http://{self.address}")
        self._directory, self._process = directory, None
        config = {
            "server": True,
            "bootstrap": True,
            "node_name": "consul-1",
            "data_dir": str(directory / "data"),
            "bind_addr": "127.0.0.1",
            "disable_update_check": True,
            "performance": {"raft_multiplier": 1},
            "ports": {"http": http, "server": server, "serf_lan": serf, "serf_wan": -1, "dns": -1},
        }
        if acls:
            tokens = dict.fromkeys(("master", "agent"), MANAGEMENT_TOKEN)
            config["acl"] = {"enabled": True, "default_policy": "deny", "tokens": tokens}
            config["primary_datacenter"] = "dc1"
        if certificates:
            config["ports"]["https"] = https
            config |= {
                "ca_file": str(certificates / "server" / "ca.pem"),
                "cert_file": str(certificates / "server" / "server.pem"),
                "key_file": str(certificates / "server" / "server-key.pem"),
                "verify_incoming_https": True,
            }
        directory.mkdir()
        (directory / "config.json").write_text(json.dumps(config))

    def start(self):
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "agent", f"-config-file={self._directory / 'config.json'}"],
                env=os.environ | {"CHECKPOINT_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self.put("kv/ready", b"") and self.get("catalog/nodes"), "Consul")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.kill()
        self._block.close()

    def get(self, path, **query):
        return self.api.get(f"/v1/{path}", token=MANAGEMENT_TOKEN, **query)

    def put(self, path, body=None):
        return self.api.put(f"/v1/{path}", body, token=MANAGEMENT_TOKEN)

    def token(self, name, rules):
        self.put("acl/policy", {"Name": name, "Rules": rules})
        return self.put("acl/token", {"Policies": [{"Name": name}]})["SecretID"]

    def passing(self, name):
        """The instances of a service whose checks pass."""
        return [each["Service"] for each in self.get(f"health/service/{name}", passing="1")]
