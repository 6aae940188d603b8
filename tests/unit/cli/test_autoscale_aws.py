"""An Auto Scaling group in a state that moto cannot get into."""

from types import SimpleNamespace

import pytest

from trimtab_cli.autoscale import aws_group


def test_a_group_that_cannot_launch_is_reported_and_not_asked_again(monkeypatch, caplog):
    pytest.importorskip("boto3")
    group = {"DesiredCapacity": 2, "Instances": [], "MinSize": 0, "MaxSize": 9}
    aws = SimpleNamespace(describe_auto_scaling_groups=lambda **_: {"AutoScalingGroups": [group]})
    monkeypatch.setattr(aws_group, "client", lambda *_: aws)
    provider = aws_group.AwsGroup("workers", None, 0, None, boot_timeout=900)
    for now, warnings in [(0, 0), (899, 0), (900, 1), (915, 1), (1800, 2)]:
        monkeypatch.setattr(aws_group, "time", SimpleNamespace(monotonic=lambda now=now: now))
        assert provider.inventory([]).booting == 2
        assert caplog.text.count("workers is still 2 instances short") == warnings
