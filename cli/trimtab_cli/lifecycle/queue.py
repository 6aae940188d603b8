"""The SQS queue that an Auto Scaling group's lifecycle hooks post to."""

import re
from typing import NamedTuple

from trimtab_agent.termination.aws_hook import SHORTEST_HOOK_SECONDS, aws_errors, client

# Should this process die, another gets the message after this long.
VISIBILITY_TIMEOUT_SECONDS = SHORTEST_HOOK_SECONDS * 2 // 3
_REGION = re.compile(r"//sqs\.([a-z0-9-]+)\.|//([a-z0-9-]+)\.queue\.amazonaws\.")


class SqsMessage(NamedTuple):
    id: str
    receipt: str  # only the receipt handle of the latest delivery is valid
    body: str


def region_of(url: str) -> str | None:
    found = _REGION.search(url)
    return found and (found[1] or found[2])


class SqsQueue:
    """A client for one queue. Every method may raise `AwsError`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._client = client("sqs", region_of(url))

    def receive(self, wait: int) -> list[SqsMessage]:
        with aws_errors():
            reply = self._client.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=10,
                WaitTimeSeconds=wait,
                VisibilityTimeout=VISIBILITY_TIMEOUT_SECONDS,
            )
        found = reply.get("Messages", ())
        return [
            SqsMessage(each["MessageId"], each["ReceiptHandle"], each["Body"]) for each in found
        ]

    def extend_visibility_timeout(self, message: SqsMessage) -> None:
        with aws_errors():
            self._client.change_message_visibility(
                QueueUrl=self._url,
                ReceiptHandle=message.receipt,
                VisibilityTimeout=VISIBILITY_TIMEOUT_SECONDS,
            )

    def delete(self, message: SqsMessage) -> None:
        with aws_errors():
            self._client.delete_message(QueueUrl=self._url, ReceiptHandle=message.receipt)
