"""Seeing each termination through, on a thread of its own. Nothing is kept but in the queue."""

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
from trimtab_cli.api import Api
from trimtab_cli.errors import CliError
from trimtab_cli.lifecycle.drain import empty_instance
from trimtab_cli.lifecycle.messages import NotOurs, Termination, read_message
from trimtab_cli.lifecycle.queue import Message, Queue

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = SHORTEST_HOOK_SECONDS / 4
RETRY_SECONDS = 2.0
SPOT_DRAIN_SECONDS = 80.0  # of a notice of 120
# How long past the deadline tasks are waited for, while the server says that they are stopping.
STOPPING_SECONDS = 900.0


class Handler:
    def __init__(self, api: Api, queue: Queue, groups: AutoScaling, deadline: float) -> None:
        self._api = api
        self._queue = queue
        self._groups = groups
        self._deadline = deadline
        self._lock = threading.Lock()
        self._messages: dict[Termination, dict[str, Message]] = {}  # of those under way

    def take(self, message: Message) -> None:
        try:
            termination = read_message(message.body)
        except NotOurs as error:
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
        """On a failure its messages come again, and it starts over."""
        finished = False
        try:
            self._see_through(termination)
            finished = True
        except NotWaiting:
            log.info("%s: its hook is over already", termination.instance)
            finished = True
        except AwsError as error:
            log.error("%s: %s", termination.instance, error)
        finally:
            with self._lock:
                messages = self._messages.pop(termination)
            self._delete(messages.values() if finished else ())

    def _see_through(self, termination: Termination) -> None:
        instance, action = termination
        # First, for a message may outlive its hook, and the instance be in service again.
        self._heartbeat(action)
        seconds = self._deadline if action else min(self._deadline, SPOT_DRAIN_SECONDS)
        deadline, over = time.monotonic() + seconds, threading.Event()
        # Apart from this thread, so that a server that hangs costs no heartbeat.
        drain = threading.Thread(target=self._drain, args=(instance, deadline, over), daemon=True)
        drain.start()
        try:
            while not over.wait(HEARTBEAT_SECONDS):
                if time.monotonic() > deadline + STOPPING_SECONDS:
                    log.error("%s: its tasks do not exit, and are given up", instance)
                    break
                self._heartbeat(action)
                self._keep_hidden(termination)
        finally:
            over.set()
        if action:
            self._groups.complete(action)
            log.info("%s: completed the lifecycle hook %s", instance, action.hook)

    def _drain(self, instance: str, deadline: float, over: threading.Event) -> None:
        problem = ""
        while not over.is_set():
            try:
                empty_instance(self._api, instance, deadline, over)
                break
            except CliError as error:
                last, problem = problem, error.message.partition("\n")[0]
                if problem != last:
                    log.warning("%s: cannot drain, and will keep trying: %s", instance, problem)
            if time.monotonic() > deadline:
                log.error("%s: the deadline has passed, so it goes without a drain", instance)
                break
            over.wait(RETRY_SECONDS)
        over.set()

    def _heartbeat(self, action: Action | None) -> None:
        try:
            if action:
                self._groups.heartbeat(action)
        except NotWaiting:
            raise
        except AwsError as error:
            log.warning("cannot keep a lifecycle hook alive: %s", error)

    def _keep_hidden(self, termination: Termination) -> None:
        with self._lock:
            messages = list(self._messages[termination].values())
        for message in messages:
            try:
                self._queue.keep_hidden(message)
            except AwsError as error:
                log.warning("message %s will be delivered again: %s", message.id, error)

    def _delete(self, messages: Iterable[Message]) -> None:
        for message in messages:
            try:
                self._queue.delete(message)
            except AwsError as error:
                log.warning("message %s will be delivered again: %s", message.id, error)
