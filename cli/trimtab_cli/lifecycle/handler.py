"""Handles each termination on its own thread. The SQS queue holds the only durable state."""

import logging
import threading
import time
from collections.abc import Iterable

from trimtab_agent.termination.aws_hook import (
    SHORTEST_HOOK_SECONDS,
    Action,
    AutoScaling,
    AwsError,
    NotWaiting,
)
from trimtab_cli.api import ApiClient
from trimtab_cli.errors import CliError
from trimtab_cli.lifecycle.drain import drain_instance
from trimtab_cli.lifecycle.messages import Termination, UnrelatedMessage, read_message
from trimtab_cli.lifecycle.queue import SqsMessage, SqsQueue

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = SHORTEST_HOOK_SECONDS / 4
RETRY_SECONDS = 2.0
SPOT_DRAIN_SECONDS = 80.0  # a Spot interruption gives 120 seconds of notice
# How long past the deadline to wait for tasks, while the server says that they are stopping.
STOPPING_SECONDS = 900.0


class TerminationHandler:
    def __init__(
        self, api: ApiClient, queue: SqsQueue, groups: AutoScaling, deadline: float
    ) -> None:
        self._api = api
        self._queue = queue
        self._groups = groups
        self._deadline = deadline
        self._lock = threading.Lock()
        self._messages: dict[Termination, dict[str, SqsMessage]] = {}  # for those in progress

    def take(self, message: SqsMessage) -> None:
        try:
            termination = read_message(message.body)
        except UnrelatedMessage as error:
            log.warning("message %s stays in the queue: %s", message.id, error)
            return
        if termination is None:
            log.info("received the group's test notification")
            self._delete([message])
            return
        with self._lock:
            is_new = termination not in self._messages
            self._messages.setdefault(termination, {})[message.id] = message
        if is_new:
            threading.Thread(target=self._handle, args=(termination,), daemon=True).start()

    def _handle(self, termination: Termination) -> None:
        """Handle one termination. If that fails, SQS redelivers its messages and it is retried."""
        finished = False
        try:
            self._drain_and_complete(termination)
            finished = True
        except NotWaiting:
            log.info("%s: its lifecycle hook has already ended", termination.instance)
            finished = True
        except AwsError as error:
            log.error("%s: %s", termination.instance, error)
        finally:
            with self._lock:
                messages = self._messages.pop(termination)
            self._delete(messages.values() if finished else ())

    def _drain_and_complete(self, termination: Termination) -> None:
        instance, action = termination.instance, termination.action
        # Check the hook before draining: a message can outlive its hook, and the instance may be
        # back in service.
        self._heartbeat(action)
        seconds = self._deadline if action else min(self._deadline, SPOT_DRAIN_SECONDS)
        deadline, ended = time.monotonic() + seconds, threading.Event()
        # Drain on another thread, so that a hung server cannot delay the hook's heartbeats.
        drain = threading.Thread(
            target=self._drain, args=(termination, deadline, ended), daemon=True
        )
        drain.start()
        try:
            while not ended.wait(HEARTBEAT_SECONDS):
                if time.monotonic() > deadline + STOPPING_SECONDS:
                    log.error("%s: giving up waiting for its tasks to exit", instance)
                    break
                self._heartbeat(action)
                self._extend_visibility_timeouts(termination)
        finally:
            ended.set()
        if action:
            self._groups.complete(action)
            log.info("%s: completed the lifecycle hook %s", instance, action.hook)

    def _drain(self, termination: Termination, deadline: float, ended: threading.Event) -> None:
        instance, problem = termination.instance, ""
        while not ended.is_set():
            try:
                drain_instance(self._api, termination, deadline, ended)
                break
            except CliError as error:
                last, problem = problem, error.message.partition("\n")[0]
                if problem != last:
                    log.warning("%s: cannot drain, and will keep trying: %s", instance, problem)
            if time.monotonic() > deadline:
                log.error("%s: the deadline has passed; giving up on the drain", instance)
                break
            ended.wait(RETRY_SECONDS)
        ended.set()

    def _heartbeat(self, action: Action | None) -> None:
        try:
            if action:
                self._groups.heartbeat(action)
        except NotWaiting:
            raise
        except AwsError as error:
            log.warning("cannot keep a lifecycle hook alive: %s", error)

    def _extend_visibility_timeouts(self, termination: Termination) -> None:
        with self._lock:
            messages = list(self._messages[termination].values())
        for message in messages:
            try:
                self._queue.extend_visibility_timeout(message)
            except AwsError as error:
                log.warning("message %s will be delivered again: %s", message.id, error)

    def _delete(self, messages: Iterable[SqsMessage]) -> None:
        for message in messages:
            try:
                self._queue.delete(message)
            except AwsError as error:
                log.warning("message %s will be delivered again: %s", message.id, error)
