"""`trimtab autoscale`, on real agents. The test starts and ends the hosts that it asks for."""

from contextlib import closing

import pytest

from tests.support.clouds import FakeCloud
from tests.support.cluster import NO_REBALANCE
from tests.support.daemon import Daemon, run_cli
from tests.support.jobs import shell_job
from tests.support.scale_in import only_on, requests_to, start_service
from tests.support.waiting import wait_for

QUICK = ["-node-class=worker", "-interval=200ms", "-calm=1s"]


def add_worker(cluster, instance_id, **options):
    hcl = f'client {{\n node_class = "worker"\n meta {{ instance_id = "{instance_id}" }}\n}}'
    return cluster.add_agent(hcl, memory=1000, **options)


def large_job(count):
    """Each allocation takes most of a worker."""
    return shell_job("large", count=count, memory=600)


def start_autoscaler(cluster, *arguments):
    daemon = Daemon("autoscaler", cluster.directory / "autoscaler")
    cluster.simulations.append(daemon)  # so that a failure shows its log
    daemon.args = ["autoscale", *arguments, f"-address={cluster.api.url}"]
    daemon.start()
    return daemon


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_exec_asks_once_over_a_restart_and_removes_a_node_only_once_it_is_drained(cluster):
    cluster.add_server(NO_REBALANCE)
    first = add_worker(cluster, "first")
    added, removed, allowed = (cluster.directory / name for name in ("added", "removed", "allowed"))
    arguments = [
        "exec",
        *QUICK,
        "-max=2",
        f"-state-file={cluster.directory / 'state.json'}",
        f'-add=echo "$AUTOSCALE_NODE_CLASS $AUTOSCALE_DATACENTER" >> {added}',
        f'-remove=test -e {allowed} && echo "$AUTOSCALE_INSTANCE_ID" >> {removed}',
    ]
    cluster.submit(large_job(3))
    said = cluster.cli("autoscale", *arguments, "-dry-run").stdout
    assert "Would add 1 node.\nWould not add 1 more: the maximum is 2." in said
    assert not added.exists()

    autoscaler = start_autoscaler(cluster, *arguments)
    wait_for(lambda: "1 node needed above the maximum" in autoscaler.log)
    autoscaler.kill()
    autoscaler.start()
    wait_for(lambda: "1 node needed above the maximum" in autoscaler.log_since_start)
    assert lines(added) == ["worker dc1"]

    second = add_worker(cluster, "second; $(exit 1)")
    cluster.wait_running("large", 2)
    cluster.submit(shell_job("pinned", job=only_on(first)))
    cluster.wait_running("pinned")
    start_service(cluster, "web", second)
    with requests_to(cluster, "web") as answered:
        cluster.cli("job", "stop", "-detach", "large")
        # With this node of another class, which stays, the last worker may be lost.
        cluster.add_agent()
        wait_for(lambda: f"The -remove command for {second.name} exited with 1" in autoscaler.log)
        assert second.node_id not in {a["NodeID"] for a in cluster.wait_running("web")}
        assert not cluster.task_pids(second)
        wait_for(lambda: len(answered) == 2)
    # As if the command had stopped the agent, and then failed to destroy the host.
    with cluster.quick_liveness():
        second.kill()
        wait_for(lambda: second.node_id not in {n["ID"] for n in cluster.api.get("/v1/nodes")})
    allowed.touch()
    wait_for(lambda: lines(removed))
    assert "Nothing to do." in cluster.cli("autoscale", *arguments, "-dry-run").stdout
    assert autoscaler.stop() == 0
    assert (lines(added), lines(removed)) == (["worker dc1"], ["second; $(exit 1)"])


@pytest.fixture
def autoscaling(monkeypatch):
    """A client of moto, which has a group of one instance that may grow to three."""
    boto3 = pytest.importorskip("boto3")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with closing(FakeCloud()) as cloud:
        settings = cloud.environment | {"AWS_ENDPOINT_URL_AUTO_SCALING": endpoint}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        client = boto3.client("autoscaling", "eu-west-1")
        client.create_launch_configuration(
            LaunchConfigurationName="worker", ImageId="ami-12c6146b", InstanceType="t3.small"
        )
        client.create_auto_scaling_group(
            AutoScalingGroupName="workers",
            LaunchConfigurationName="worker",
            AvailabilityZones=["eu-west-1a"],
            MinSize=1,
            MaxSize=3,
        )
        yield client
    server.stop()


def test_aws_grows_a_group_once_and_terminates_the_instance_that_it_drained(cluster, autoscaling):
    def instances():
        (group,) = autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
        assert group["DesiredCapacity"] == len(group["Instances"])
        return {each["InstanceId"] for each in group["Instances"]}

    cluster.add_server(NO_REBALANCE)
    arguments = ["aws", *QUICK, "-aws-region=eu-west-1"]
    wrong = cluster.cli("autoscale", *arguments, "-group=typo", code=1)
    assert "There is no Auto Scaling group typo in eu-west-1." in wrong.stderr

    (first,) = instances()
    add_worker(cluster, first)
    autoscaler = start_autoscaler(cluster, *arguments, "-group=workers")
    cluster.submit(large_job(2))
    (new,) = wait_for(lambda: instances() - {first})
    said = cluster.cli("autoscale", *arguments, "-group=workers", "-dry-run").stdout
    assert said == "1 node ready, 1 booting\nNothing to do.\n"
    add_worker(cluster, new)
    cluster.wait_running("large", 2)
    assert instances() == {first, new}

    # Without this, the newest of two empty nodes would go.
    autoscaling.set_instance_protection(
        AutoScalingGroupName="workers", InstanceIds=[new], ProtectedFromScaleIn=True
    )
    cluster.cli("job", "stop", "-detach", "large")
    wait_for(lambda: instances() == {new})
    assert cluster.node(cluster.agents[0])["LastDrain"]["Status"] == "complete"
    assert not cluster.task_pids(cluster.agents[0])
    assert autoscaler.stop() == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-min=3", "-max=2"], "-min is 3, which is more than -max."),
        (["-max=2", "-interval=0s"], "-interval must be more than 0."),
        (["-max=2", "-state-file=broken.json"], "Cannot read the state file broken.json"),
    ],
)
def test_a_mistake_is_named_before_anything_is_done(tmp_path, flags, message):
    (tmp_path / "broken.json").write_text("{")
    arguments = ["autoscale", "exec", "-node-class=worker", "-add=touch ran", "-remove=touch ran"]
    assert message in run_cli(*arguments, *flags, code=1, cwd=tmp_path).stderr
    assert not (tmp_path / "ran").exists()
