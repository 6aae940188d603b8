"""The calls on an Auto Scaling group's lifecycle hook. They block. boto3 is loaded on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
NEEDS_BOTO3 = "boto3 is not installed: it comes with `pip install 'trimtab[aws]'`"
SHORTEST_HOOK_SECONDS = 30


class AwsError(Exception):
    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class NotWaiting(AwsError):
    """The instance has no active lifecycle action for the hook: not yet, or no longer."""


class Action(NamedTuple):
    """A lifecycle action: one instance that is waiting on one hook."""

    group: str
    hook: str
    instance: str
    token: str = ""

    @property
    def parameters(self) -> dict[str, str]:
        which = {"LifecycleActionToken": self.token} if self.token else {}
        names = {"AutoScalingGroupName": self.group, "LifecycleHookName": self.hook}
        return names | {"InstanceId": self.instance} | which


class Hook(NamedTuple):
    name: str
    timeout: float  # seconds allowed between heartbeats
    longest: float  # seconds allowed in total, even with heartbeats


def client(service: str, region: str | None, metadata_url: str | None = None) -> Any:
    """Create a boto3 client with boto3's usual credentials and endpoints. Raises `AwsError`."""
    try:
        import botocore.session
        from boto3 import Session
        from botocore.config import Config
    except ImportError:
        raise AwsError(NEEDS_BOTO3) from None
    core = botocore.session.get_session()
    if metadata_url:
        core.set_config_variable("ec2_metadata_service_endpoint", metadata_url)
    # Short timeouts and few attempts: callers retry, and must do so before the hook times out.
    config = Config(
        connect_timeout=3,
        read_timeout=30 if service == "sqs" else 5,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=50,
    )
    with aws_errors():
        return Session(botocore_session=core).client(service, region, config=config)


@contextmanager
def aws_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        over = code == "ValidationError" and "no active lifecycle action" in str(error).lower()
        raise (NotWaiting if over else AwsError)(str(error), code) from error
    except (BotoCoreError, ValueError) as error:
        raise AwsError(str(error)) from error


class AutoScaling:
    """Every method raises `AwsError`."""

    def __init__(self, region: str | None, metadata_url: str | None = None) -> None:
        self._client = client("autoscaling", region, metadata_url)

    def group_of(self, instance: str) -> str:
        """Return the name of the instance's Auto Scaling group, or "" if it is in none."""
        with aws_errors():
            found = self._client.describe_auto_scaling_instances(InstanceIds=[instance])
        return next((one["AutoScalingGroupName"] for one in found["AutoScalingInstances"]), "")

    def termination_hooks(self, group: str) -> list[Hook]:
        with aws_errors():
            found = self._client.describe_lifecycle_hooks(AutoScalingGroupName=group)
        return [
            Hook(hook["LifecycleHookName"], hook["HeartbeatTimeout"], hook["GlobalTimeout"])
            for hook in found["LifecycleHooks"]
            if hook["LifecycleTransition"] == TERMINATING
        ]

    def heartbeat(self, action: Action) -> None:
        with aws_errors():
            self._client.record_lifecycle_action_heartbeat(**action.parameters)

    def complete(self, action: Action) -> None:
        with aws_errors():
            self._client.complete_lifecycle_action(
                LifecycleActionResult="CONTINUE", **action.parameters
            )
