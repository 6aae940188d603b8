"""Looking at what a task was given, for the tests of identities and Vault."""

import os
import subprocess

from tests.support.waiting import wait_for

# A script for `shell_job`. It records its environment at each start, and each SIGHUP.
RECORD = (
    'env > "$NOMAD_SECRETS_DIR/.env" && mv "$NOMAD_SECRETS_DIR/.env" "$NOMAD_SECRETS_DIR/seen"; '
    "trap 'echo >> \"$NOMAD_TASK_DIR/signals\"' HUP; while :; do sleep 600 & wait; done"
)


class RunningTask:
    """The task of a `shell_job` that runs `RECORD`."""

    def __init__(self, cluster, alloc):
        self.alloc = alloc
        self.directory = cluster.agent_of(alloc).data_dir / "alloc" / alloc["ID"] / "main"
        self._cluster = cluster

    def read(self, path):
        return (self.directory / path).read_text()

    @property
    def env(self):
        return dict(line.partition("=")[::2] for line in self.read("secrets/seen").splitlines())

    @property
    def state(self):
        alloc = self._cluster.api.get(f"/v1/allocation/{self.alloc['ID']}")
        return (alloc["TaskStates"] or {})["main"]

    @property
    def events(self):
        return "\n".join(event["DisplayMessage"] for event in self.state["Events"])


def start(cluster, name, job):
    """Submit a job with one allocation, and wait until its task has recorded its environment."""
    cluster.submit(job)
    task = RunningTask(cluster, cluster.wait_running(name)[0])
    wait_for(lambda: task.env)
    return task


def files_on_disk_with(directory, secret):
    """The files under `directory` that hold the secret, without those of a tmpfs mounted there."""
    found = subprocess.run(
        ["find", directory, "-xdev", "-type", "f", "-print0"], capture_output=True
    ).stdout.split(b"\0")[:-1]
    assert found
    return [os.fsdecode(path) for path in found if secret.encode() in _content(path)]


def _content(path):
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except FileNotFoundError:  # a temporary file
        return b""
