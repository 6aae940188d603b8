"""`trimtab lifecycle aws-sqs`."""

import logging
import signal
import sys
import time

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.errors import CliError, ServerUnreachable
from trimtab_cli.flags import Duration, flag

log = logging.getLogger(__name__)

_LONG_POLL_SECONDS = 20
_RETRY_SECONDS = 5


@command(
    "trimtab lifecycle aws-sqs -queue-url=https://sqs.eu-west-1.amazonaws.com/123456789012/hooks"
)
@flag("-queue-url", metavar="URL", required=True, help="The queue that the hooks post to.")
@flag(
    "-deadline",
    metavar="DURATION",
    type=Duration(),
    default="10m",
    help="Stop the allocations that remain after this long; 10m by default.",
)
def aws_sqs(api: ApiClient, queue_url: str, deadline: int) -> None:
    """Drain the nodes that an AWS Auto Scaling group terminates.

    It runs until it is stopped. A node is found by its instance_id meta key.
    """
    from trimtab_agent.termination.aws_hook import AutoScaling, AwsError
    from trimtab_cli.daemon.logs import configure_logging
    from trimtab_cli.lifecycle.handler import TerminationHandler
    from trimtab_cli.lifecycle.queue import SqsQueue, region_of
    from trimtab_shared.config import Config
    from trimtab_shared.model.base import SECOND

    if deadline <= 0:
        raise CliError("-deadline must be more than 0.")
    configure_logging(Config())
    # Exiting at once is safe: the queue and the server hold all state, and a restart resumes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        api.get("/nodes", per_page=1)  # fail on a wrong token now, not at the first scale-in
    except ServerUnreachable as error:
        log.warning("%s", error.message.partition("\n")[0])
    try:
        queue = SqsQueue(queue_url)
        handler = TerminationHandler(
            api, queue, AutoScaling(region_of(queue_url)), deadline / SECOND
        )
        messages = queue.receive(wait=0)
    except AwsError as error:
        raise CliError(f"Cannot read the queue {queue_url}: {error}") from None
    log.info("waiting for lifecycle notices on %s", queue_url)
    while True:
        for message in messages:
            handler.take(message)
        try:
            messages = queue.receive(_LONG_POLL_SECONDS)
        except AwsError as error:
            log.warning("cannot read the queue, and will keep trying: %s", error)
            messages = []
            time.sleep(_RETRY_SECONDS)
