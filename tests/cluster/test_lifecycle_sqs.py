"""`trimtab lifecycle aws-sqs`, against moto's queue and a fake of the two hook calls."""

import json
import uuid
from contextlib import closing

import pytest

from tests.support.clouds import FakeCloud
from tests.support.cluster import NO_REBALANCE
from tests.support.daemon import Daemon
from tests.support.scale_in import node_names, requests_to, start_service, start_slow_exit
from tests.support.waiting import wait_for

boto3 = pytest.importorskip("boto3")


def by_sns(notice):
    return {"Type": "Notification", "Message": json.dumps(notice)}


def by_eventbridge(notice):
    kind = "EC2 Instance-terminate Lifecycle Action"
    return {"source": "aws.autoscaling", "detail-type": kind, "detail": notice}


class HookQueue:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        self._sqs = boto3.client("sqs", "eu-west-1", endpoint_url=endpoint, **keys)
        self.url = self._sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]

    def send(self, *bodies):
        for body in bodies:
            self._sqs.send_message(QueueUrl=self.url, MessageBody=json.dumps(body))

    def size(self):
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self._sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=names)
        return sum(int(found["Attributes"][name]) for name in names)


@pytest.fixture(scope="module")
def cloud():
    with closing(FakeCloud()) as cloud, pytest.MonkeyPatch.context() as patch:
        for name, value in cloud.environment.items():
            patch.setenv(name, value)
        yield cloud


@pytest.fixture(scope="module")
def sqs(cloud):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_SQS", endpoint)
        yield endpoint
    server.stop()


@pytest.fixture
def queue(sqs):
    return HookQueue(sqs)


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agent()
    return module_cluster


@pytest.fixture
def listen(cluster, queue):
    """Starts the command."""
    name = f"lifecycle-{uuid.uuid4().hex[:8]}"
    daemon = Daemon(name, cluster.directory / name)
    cluster.simulations.append(daemon)  # so that a failure shows its log

    def listen(*flags):
        address = f"-address={cluster.api.url}"
        daemon.args = ["lifecycle", "aws-sqs", address, f"-queue-url={queue.url}", *flags]
        daemon.start()
        return daemon

    yield listen
    assert daemon.stop() == 0


def test_a_scale_in_answers_every_request_and_completes_after_the_last_exit(
    cluster, cloud, queue, listen
):
    listen()
    instance = cloud.launch()
    agent = cluster.add_agent(f'client {{\n meta {{ instance_id = "{instance.id}" }}\n }}')
    start_service(cluster, "web", agent)
    exited = start_slow_exit(cluster, "logs", agent)
    with requests_to(cluster, "web") as answered:
        instance.scale_in()
        queue.send(instance.notice, instance.notice)

        def deleted_last():
            left = queue.size()
            if left < 2 and not instance.completed_at:
                pytest.fail("a message was deleted before its hook was complete")
            return not left

        wait_for(deleted_last)
        wait_for(lambda: answered == {agent.node_id, cluster.agents[0].node_id})
    assert float(exited.read_text()) < instance.completed_at
    assert cluster.agents[0].name in node_names(cluster)

    agent.kill()
    with cluster.quick_liveness():
        wait_for(lambda: agent.name not in node_names(cluster))
    assert f"{agent.name} missed its heartbeats" not in cluster.server.log


def test_many_notices_of_every_shape_at_once(cluster, cloud, queue, listen):
    instances = [cloud.launch() for _ in range(14)]
    cluster.simulate(len(instances), f"-meta=instance_id={','.join(i.id for i in instances)}")
    kept, spot, *going = instances
    going.append(cloud.launch())  # it never joined
    for number, instance in enumerate(going):
        instance.scale_in()
        queue.send((dict, by_sns, by_eventbridge)[number % 3](instance.notice))
    warning = "EC2 Spot Instance Interruption Warning"
    queue.send(
        kept.notice,  # delivered again, long after its hook ended
        {"detail-type": warning, "detail": {"instance-id": spot.id}},
        {"Event": "autoscaling:TEST_NOTIFICATION"},
        by_sns({"Event": "autoscaling:TEST_NOTIFICATION"}),
    )
    others = [
        kept.notice | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"},
        kept.notice | {"EC2InstanceId": 'x" or Name != "'},
        kept.notice | {"LifecycleHookName": 7},
        {"Message": "not JSON"},
        [],
    ]
    queue.send(*others)
    daemon = listen()
    wait_for(lambda: all(instance.completed_at for instance in going))
    wait_for(lambda: queue.size() == len(others))
    wait_for(lambda: daemon.log.count("stays in the queue") >= len(others))
    nodes = [cluster.api.get(f"/v1/node/{node['ID']}") for node in cluster.api.get("/v1/nodes")]
    open_ = {
        n["Meta"].get("instance_id") for n in nodes if n["SchedulingEligibility"] == "eligible"
    }
    assert open_ == {None, kept.id}


def test_without_the_server_the_hook_is_released_at_the_deadline(cluster, cloud, queue, listen):
    cluster.server.kill()
    instance = cloud.launch()
    instance.scale_in()
    queue.send(instance.notice)
    listen("-deadline=1s")
    wait_for(lambda: instance.completed_at and not queue.size())
    assert instance.completed_at > instance.beats[0] + 1


def test_a_queue_that_does_not_exist_is_refused(cluster, queue):
    result = cluster.cli("lifecycle", "aws-sqs", f"-queue-url={queue.url}-typo", code=1)
    assert f"Cannot read the queue {queue.url}-typo" in result.stderr
