"""An AWS Auto Scaling group as a provider. The group itself records what has been asked for."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trimtab_agent.termination.aws_hook import AwsError, aws_errors, client
from trimtab_cli.autoscale.decide import GroupNode, Inventory
from trimtab_cli.errors import CliError
from trimtab_cli.units import count

log = logging.getLogger(__name__)


class AwsGroup:
    def __init__(
        self, name: str, region: str | None, fewest: int, most: int | None, boot_timeout: float
    ) -> None:
        self._name = name
        self._fewest, self._most = fewest, most
        self._boot_timeout = boot_timeout
        self._desired = 0  # at the last inventory
        self._unjoined_since: dict[str, float] = {}  # by instance ID
        self._late: set[str] = set()
        self._warn_of_launch_at: float | None = None
        with self._errors():
            self._client = client("autoscaling", region)

    def inventory(self, nodes: Sequence[GroupNode]) -> Inventory:
        with self._errors(), aws_errors():
            found = self._client.describe_auto_scaling_groups(AutoScalingGroupNames=[self._name])
        if not found["AutoScalingGroups"]:
            region = self._client.meta.region_name
            raise CliError(f"There is no Auto Scaling group {self._name} in {region}.")
        (group,) = found["AutoScalingGroups"]
        self._desired = group["DesiredCapacity"]
        instances = {
            each["InstanceId"]: each
            for each in group["Instances"]
            if each["LifecycleState"].startswith(("Pending", "InService"))
        }
        unjoined = instances.keys() - {node.instance_id for node in nodes}
        not_launched = max(self._desired - len(instances), 0)
        self._watch_launches(not_launched)
        return Inventory(
            size=self._desired,
            booting=not_launched + self._count_booting(unjoined),
            may_remove={
                node.id
                for node in nodes
                if node.instance_id in instances
                and not instances[node.instance_id].get("ProtectedFromScaleIn")
            },
            fewest=max(self._fewest, group["MinSize"]),
            most=group["MaxSize"] if self._most is None else min(self._most, group["MaxSize"]),
        )

    def add(self, datacenters: Sequence[str]) -> None:
        """The group chooses the zones."""
        with self._errors(), aws_errors():
            self._client.set_desired_capacity(
                AutoScalingGroupName=self._name, DesiredCapacity=self._desired + len(datacenters)
            )

    def remove(self, node: GroupNode) -> None:
        with self._errors(), aws_errors():
            self._client.terminate_instance_in_auto_scaling_group(
                InstanceId=node.instance_id, ShouldDecrementDesiredCapacity=True
            )

    def _watch_launches(self, not_launched: int) -> None:
        """They still count as booting: the group keeps trying, and asking again would not help."""
        now = time.monotonic()
        if not_launched and self._warn_of_launch_at is not None:
            if now < self._warn_of_launch_at:
                return
            log.warning(
                "%s is still %s short of its desired capacity, and does not shrink meanwhile: see"
                " its scaling activities",
                self._name,
                count(not_launched, "instance"),
            )
        self._warn_of_launch_at = now + self._boot_timeout if not_launched else None

    def _count_booting(self, unjoined: set[str]) -> int:
        now = time.monotonic()
        self._unjoined_since = {each: self._unjoined_since.get(each, now) for each in unjoined}
        late = {i for i, since in self._unjoined_since.items() if now - since > self._boot_timeout}
        for instance in sorted(late - self._late):
            log.warning(
                "%s has not joined within the boot timeout: check its agent, its node_class and"
                " its instance_id meta",
                instance,
            )
        self._late = late
        return len(unjoined) - len(late)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except AwsError as error:
            raise CliError(f"Auto Scaling group {self._name}: {error}") from None
