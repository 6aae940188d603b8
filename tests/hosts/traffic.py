"""A client that follows the service catalogue as a load balancer would, but never retries."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from tests.support import fetch, wait_for

_PAUSE = 0.05
_TIMEOUT = 10


class FailedRequest(NamedTuple):
    host: str
    error: str


class Traffic:
    """Sends requests to each instance of a service in turn, while used as a context manager."""

    def __init__(self, api, service):
        self._api = replace(api, timeout=_TIMEOUT)
        self._service = service
        self._stop = threading.Event()
        self._index = 0
        self._listed = []
        self._answered = []
        self.failures = []

    def __enter__(self):
        self._read_catalogue()
        self.fewest_listed = len(self._listed)
        self._threads = [threading.Thread(target=work) for work in (self._follow, self._send)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error, *_):
        try:
            if error is None:
                self.wait_all_answer()
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()

    def wait_all_answer(self):
        """Wait until every listed instance has answered a new request."""
        seen = len(self._answered)
        wait_for(lambda: self._listed and set(self._listed) <= set(self._answered[seen:]))

    def _read_catalogue(self):
        path = f"/v1/service/{self._service}"
        response = self._api.checked("GET", path, index=self._index, wait="1s")
        self._index = response.headers["X-Nomad-Index"]
        self._listed = [(instance["Address"], instance["Port"]) for instance in response.json()]

    def _follow(self):
        while not self._stop.is_set():
            try:
                self._read_catalogue()
            except OSError:
                self._stop.wait(0.2)  # While the server is unreachable, keep using the last list.
            self.fewest_listed = min(self.fewest_listed, len(self._listed))

    def _send(self):
        # With threads to spare, an instance that hangs holds up no request to the others.
        with ThreadPoolExecutor(int(_TIMEOUT / _PAUSE)) as pool:
            for turn in itertools.count():
                if self._stop.wait(_PAUSE):
                    return
                if listed := self._listed:
                    pool.submit(self._request, *listed[turn % len(listed)])
                else:
                    self.failures.append(FailedRequest("", "no instance is listed"))

    def _request(self, host, port):
        try:
            fetch(f"{host}:{port}", timeout=_TIMEOUT)
        except OSError as error:
            self.failures.append(FailedRequest(host, f"port {port}: {error!r}"))
        else:
            self._answered.append((host, port))
