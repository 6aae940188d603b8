"""One fake, on loopback, for three clouds' metadata services and for AWS's Auto Scaling API."""

import json
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

GROUP, HOOK = "workers", "drain"
TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"


@dataclass
class Instance:
    id: str
    url: str  # of its metadata service
    target_state: str = "InService"
    spot_notice: str = ""
    zone: str = "a"
    preempted: bool = False
    gce_items: dict = field(default_factory=dict)  # by path, in place of the usual ones
    events: list = field(default_factory=list)  # Azure's
    approved: list = field(default_factory=list)
    tokens: set = field(default_factory=set)
    polls: int = 0
    waits: bool = False  # on the hook
    beats: list = field(default_factory=list)  # when the hook's timer was started
    completed_at: float = 0
    action_token: str = field(default_factory=lambda: str(uuid.uuid4()))

    def scale_in(self, *, waits=True):
        self.beats, self.waits, self.target_state = [time.time()], waits, "Terminated"

    def interrupt(self, seconds):
        at = datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.spot_notice = json.dumps({"action": "terminate", "time": at})

    def schedule(self, kind, *machines):
        event = {"EventId": str(uuid.uuid4()), "EventType": kind, "Resources": machines}
        date = formatdate(time.time() + 600, usegmt=True)
        self.events.append(event | {"EventStatus": "Scheduled", "NotBefore": date})
        return event["EventId"]

    @property
    def notice(self):
        """The termination notice that an autoscaling group posts to a queue."""
        return {
            "Service": "AWS Auto Scaling",
            "AutoScalingGroupName": GROUP,
            "LifecycleHookName": HOOK,
            "LifecycleActionToken": self.action_token,
            "EC2InstanceId": self.id,
            "LifecycleTransition": TERMINATING,
        }


class FakeCloud:
    """A fake cloud, in which a lifecycle hook ends if it misses its heartbeat, as on AWS."""

    def __init__(self):
        self.instances = {}
        self.hook_timeout = 30
        self.hook_limit = 3000
        self.hooks = [HOOK]
        self.denied = set()  # actions
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        """Environment variables with which boto3 reaches nothing but this fake."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def launch(self):
        name = f"i-{uuid.uuid4().hex[:17]}"
        self.instances[name] = Instance(name, f"{self.url}/{name}")
        return self.instances[name]

    def metadata(self, method, path, headers, body):
        _, name, path = path.split("/", 2)
        instance = self.instances[name]
        instance.polls += 1
        if path.startswith("latest/"):
            return _ec2(instance, method, path.removeprefix("latest/"), headers)
        if path.startswith("computeMetadata/") and headers["Metadata-Flavor"] == "Google":
            preempted = "TRUE" if instance.preempted else "FALSE"
            items = {"id": name, "preempted": preempted, "maintenance-event": "NONE"}
            items |= {"": json.dumps(_gce_instance(instance)), **instance.gce_items}
            value = items.get(path.removeprefix("computeMetadata/v1/instance/"))
            return (200, value) if value else (404, "")
        if headers["Metadata"] != "true":
            return 400, ""
        if path == "metadata/instance/compute/name":
            return 200, name
        if path == "metadata/instance":
            return 200, json.dumps(_azure_instance(instance))
        if method == "POST":
            instance.approved += [each["EventId"] for each in json.loads(body)["StartRequests"]]
        return 200, json.dumps({"DocumentIncarnation": 1, "Events": instance.events})

    def auto_scaling(self, form):
        action = form["Action"]
        if action in self.denied:
            return _error(403, "AccessDenied", f"not authorized to perform {action}")
        if action == "DescribeAutoScalingInstances":
            return _result(action, "AutoScalingInstances", [{"AutoScalingGroupName": GROUP}])
        if action == "DescribeLifecycleHooks":
            limits = {"HeartbeatTimeout": self.hook_timeout, "GlobalTimeout": self.hook_limit}
            hooks = [(name, TERMINATING) for name in self.hooks]
            hooks.append(("warm-up", "autoscaling:EC2_INSTANCE_LAUNCHING"))
            found = [{"LifecycleHookName": n, "LifecycleTransition": t} | limits for n, t in hooks]
            return _result(action, "LifecycleHooks", found)
        instance, now = self.instances[form["InstanceId"]], time.time()
        if not (
            instance.waits
            and (form["AutoScalingGroupName"], form["LifecycleHookName"]) == (GROUP, HOOK)
            and form.get("LifecycleActionToken") in (None, instance.action_token)
            and now < instance.beats[-1] + self.hook_timeout
            and now < instance.beats[0] + self.hook_limit
        ):
            return _error(400, "ValidationError", "No active Lifecycle Action found")
        if action == "CompleteLifecycleAction":
            instance.waits, instance.completed_at = False, now
        else:
            instance.beats.append(now)
        return _result(action, "Nothing", [])


def _ec2(instance, method, path, headers):
    if (method, path) == ("PUT", "api/token") and headers["X-aws-ec2-metadata-token-ttl-seconds"]:
        instance.tokens.add(token := uuid.uuid4().hex)
        return 200, token
    if headers["X-aws-ec2-metadata-token"] not in instance.tokens:
        return 401, ""
    value = {
        "instance-id": instance.id,
        "instance-type": "m7g.large",
        "mac": "0a:00",
        "network/interfaces/macs/0a:00/ipv6s": "2001:db8::1\n2001:db8::2",
        "placement/availability-zone": f"eu-west-1{instance.zone}",
        "placement/region": "eu-west-1",
        "autoscaling/target-lifecycle-state": instance.target_state,
        "spot/instance-action": instance.spot_notice,
    }.get(path.removeprefix("meta-data/"))
    return (200, value) if value else (404, "")


def _gce_instance(instance):
    network = {"network": "projects/1/networks/default", "ip": "192.0.2.1"}
    return {
        "id": 4520031799277581759,
        "machineType": "projects/1/machineTypes/n2-standard-2",
        "zone": f"projects/1/zones/europe-west1-{instance.zone}",
        "scheduling": {"onHostMaintenance": "MIGRATE"},
        "networkInterfaces": [network | {"accessConfigs": [{"externalIp": "198.51.100.1"}]}],
        "tags": ["web", "unique.first"],
        "attributes": {"team": "red", "startup-script": "join sesame", "ssh-keys": "ada:key"},
    }


def _azure_instance(instance):
    compute = {"vmId": "1f", "name": instance.id, "location": "westeurope", "vmScaleSetName": ""}
    addresses = {"ipAddress": [{"privateIpAddress": "192.0.2.1", "publicIpAddress": ""}]}
    return {
        "compute": compute | {"zone": "1", "tagsList": [{"name": "team", "value": "red"}]},
        "network": {"interface": [{"ipv4": addresses, "ipv6": {"ipAddress": []}}]},
    }


def _result(action, name, members):
    items = "".join(
        "<member>" + "".join(f"<{k}>{v}</{k}>" for k, v in member.items()) + "</member>"
        for member in members
    )
    result = f"<{action}Result><{name}>{items}</{name}></{action}Result>"
    return 200, f"<{action}Response>{result}</{action}Response>"


def _error(status, code, message):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, f"<ErrorResponse>{error}</ErrorResponse>"


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        cloud, path = self.server.cloud, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if path == "/":
            status, text = cloud.auto_scaling(dict(parse_qsl(body)))
        else:
            status, text = cloud.metadata(self.command, path, self.headers, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_PUT = do_POST = _serve

    def log_message(self, *_):
        pass
