"""The demo's load: requests to a service, spread over the instances in the catalogue."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from random import choice

from local_cluster import LocalCluster

from trimtab_cli.errors import CliError

_CLIENTS = 4
_TIMEOUT_SECONDS = 10


class Traffic:
    """No request is retried, so each one that meets a missing or dying instance is a failure."""

    def __init__(self, cluster: LocalCluster, service: str) -> None:
        self.rate = 0.0  # requests a second
        self.answered: Counter[str] = Counter()  # by node ID
        self.failures: list[str] = []
        self._cluster = cluster
        self._service = service
        self._lock = threading.Lock()
        self._next_at = 0.0
        self._stopped = threading.Event()

    @contextmanager
    def running(self, rate: float) -> Iterator[None]:
        self.rate = rate
        clients = [threading.Thread(target=self._keep_sending) for _ in range(_CLIENTS)]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            self._stopped.set()
            for client in clients:
                client.join()

    def _keep_sending(self) -> None:
        while not self._stopped.wait(self._seconds_until_turn()):
            try:
                self._send()
            except (OSError, HTTPException, CliError) as error:
                self.failures.append(repr(error))

    def _seconds_until_turn(self) -> float:
        with self._lock:
            now = time.monotonic()
            self._next_at = max(self._next_at + 1 / self.rate, now)
            return self._next_at - now

    def _send(self) -> None:
        if not (instances := self._cluster.get(f"/service/{self._service}")):
            raise HTTPException("the service has no instance")
        instance = choice(instances)
        address = instance["Address"], instance["Port"]
        with closing(HTTPConnection(*address, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/")
            if (status := connection.getresponse().status) >= 300:
                raise HTTPException(f"status {status}")
        with self._lock:
            self.answered[instance["NodeID"]] += 1
