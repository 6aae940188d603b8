"""Which of AWS's notices say that an instance will never return with its disks."""

import json

import pytest

from trimtab_agent.termination.aws import _spot_notice
from trimtab_agent.termination.aws_hook import TERMINATING
from trimtab_cli.lifecycle.messages import read_message


@pytest.mark.parametrize("action", ["terminate", "stop", "hibernate", None])
def test_a_spot_interruption_may_only_stop_the_instance(action):
    text = json.dumps({"action": action, "time": "2030-01-01T00:00:00Z"})
    assert _spot_notice(text).terminates == (action == "terminate")
    message = {
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "detail": {"instance-id": "i-1", "instance-action": action},
    }
    assert read_message(json.dumps(message)).permanent == (action == "terminate")


@pytest.mark.parametrize("destination", ["EC2", "WarmPool", None])
def test_a_scale_in_may_keep_the_instance_in_a_warm_pool(destination):
    message = {
        "LifecycleTransition": TERMINATING,
        "AutoScalingGroupName": "workers",
        "LifecycleHookName": "drain",
        "EC2InstanceId": "i-1",
        "Destination": destination,
    }
    assert read_message(json.dumps(message)).permanent == (destination == "EC2")
