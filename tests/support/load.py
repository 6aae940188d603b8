"""Clients that register jobs without pause, and remember which ones were acknowledged."""

import itertools
import threading
import time

from tests.support.jobs import shell_job


class WriteLoad:
    """A context manager. Each client uses one of `apis`; the jobs have no allocations."""

    _numbers = itertools.count()

    def __init__(self, apis, pause=0.0):
        self.acknowledged = []
        self.refusals = set()  # every status but 200
        self._job = apis[0].post("/v1/jobs/parse", {"JobHCL": shell_job("load", count=0)})
        self._pause = pause
        self._stop = threading.Event()
        self._clients = [threading.Thread(target=self._write, args=(api,)) for api in apis]

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for client in self._clients:
            client.join()

    def lost(self, api):
        """The acknowledged jobs that a server does not have."""
        acknowledged = set(self.acknowledged)
        return acknowledged - {job["ID"] for job in api.get("/v1/jobs")}

    def _write(self, api):
        while not self._stop.wait(self._pause):
            name = f"load-{next(self._numbers)}"
            try:
                status = api.request("PUT", "/v1/jobs", {"Job": self._job | {"ID": name}}).status
            except OSError:
                time.sleep(0.05)
                continue
            if status == 200:
                self.acknowledged.append(name)
            else:
                self.refusals.add(status)
