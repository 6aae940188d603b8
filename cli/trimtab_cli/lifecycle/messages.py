"""Parses termination notices, whether sent to SQS directly, through SNS or by EventBridge."""

import json
import re
from typing import Any, NamedTuple

from trimtab_agent.termination.aws_hook import TERMINATING, Action

_TEST = "autoscaling:TEST_NOTIFICATION"
_SPOT = "EC2 Spot Instance Interruption Warning"
_INSTANCE_ID = re.compile(r"[\w.-]+", re.ASCII)


class Termination(NamedTuple):
    instance: str
    action: Action | None  # None for a spot interruption, which has no hook to complete
    permanent: bool  # False if the instance may be only stopped, or kept in a warm pool


class UnrelatedMessage(ValueError):
    """The message is not a termination notice. It may be meant for another reader of the queue."""


def read_message(body: str) -> Termination | None:
    """Parse a notice, or raise UnrelatedMessage. Returns None for AWS's test notification."""
    fields = _object(body)
    if isinstance(fields.get("Message"), str):
        fields = _object(fields["Message"])
    is_spot = fields.get("detail-type") == _SPOT
    if isinstance(fields.get("detail"), dict):
        fields = fields["detail"]
    if is_spot:
        permanent = fields.get("instance-action") == "terminate"
        return Termination(_instance(fields, "instance-id"), None, permanent)
    transition = fields.get("LifecycleTransition")
    if _TEST in (fields.get("Event"), transition):
        return None
    if transition != TERMINATING:
        raise UnrelatedMessage("it is not a termination notice")
    instance = _instance(fields, "EC2InstanceId")
    group, hook = _text(fields, "AutoScalingGroupName"), _text(fields, "LifecycleHookName")
    token = _text(fields, "LifecycleActionToken") if fields.get("LifecycleActionToken") else ""
    permanent = fields.get("Destination") == "EC2"
    return Termination(instance, Action(group, hook, instance, token), permanent)


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise UnrelatedMessage("it is not JSON") from None
    if not isinstance(value, dict):
        raise UnrelatedMessage("it is not a JSON object")
    return value


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if not value or not isinstance(value, str):
        raise UnrelatedMessage(f"it has no {name}")
    return value


def _instance(fields: dict[str, Any], name: str) -> str:
    if not _INSTANCE_ID.fullmatch(value := _text(fields, name)):
        raise UnrelatedMessage(f"its {name} is not an instance's ID")
    return value
