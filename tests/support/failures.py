"""Ordinary failures, made on real agents, for the tests of `why` and of the web page."""

from typing import NamedTuple

from tests.support.jobs import NO_RESTART, shell_job, web_job
from tests.support.waiting import wait_for


class Failure(NamedTuple):
    kind: str
    status: str
    words: tuple[str, ...]  # that its cause holds


# By the ID of the job that has it.
FAILURES = {
    "failing-check": Failure("check", "down", ('check "alive"', "status 404", "Not Found")),
    "crashing": Failure("crash", "down", ('task "main" exited with code 3',)),
    "out-of-memory": Failure("oom", "down", ("ran out of memory",)),
    "no-image": Failure("start", "down", ("cannot start", "shop/missing")),
    "no-variable": Failure("start", "waiting", ("Waiting for variable", "nomad/jobs/no-variable")),
    "no-artifact": Failure("start", "down", ("app.tar.gz",)),
    "too-large": Failure("placement", "waiting", ("1 cannot be placed", "memory")),
    "unpromoted": Failure("deployment", "deploying", ("trimtab deployment promote",)),
    "nightly": Failure("crash", "degraded", ("its last run", "exited with code 7")),
    "database": Failure("claim", "down", ("doomed", "volume claim delete")),
}
LOST_NODE = "doomed"
HEALTHY_JOB = "well"
LAST_WORDS = "no connection to the database"  # on the stderr of "crashing"

QUICK = 'update {\n min_healthy_time = "10ms"\n %s\n }\n'
_SLOW_RESTART = 'restart {\n delay = "10m"\n interval = "1h"\n }\n'
_NO_RESCHEDULE = "reschedule {\n attempts = 0\n unlimited = false\n }\n"
_VARIABLE = """template {
  destination = "local/config"
  data        = "{{ with nomadVar \\"nomad/jobs/no-variable\\" }}{{ .password }}{{ end }}"
}
"""


def checked_job(name, image, path, update="", **parts):
    """A web server whose service has an HTTP check of `path`."""
    check = f'name = "alive"\n type = "http"\n path = "{path}"\n interval = "1s"\n timeout = "1s"'
    service = f'name = "{name}"\n provider = "nomad"\n port = "http"\n check {{\n {check}\n }}'
    return web_job(name, image, group=f"service {{\n {service}\n }}\n{QUICK % update}", **parts)


def make_failures(cluster, image, agent_hcl=""):
    """Adds two agents to a cluster that has a server, and returns once all `FAILURES` show.

    One agent, `LOST_NODE`, is then dead. `HEALTHY_JOB` runs well on the other.
    """
    worker = cluster.add_agent(agent_hcl, name="worker", start=False)
    doomed = cluster.add_agent(agent_hcl + '\ndatacenter = "far"', name=LOST_NODE, start=False)
    cluster.start(worker, doomed)
    near = {"job": 'datacenters = ["dc1"]'}
    closed = f"127.0.0.1:{doomed.dynamic_ports[-1]}"  # nothing listens there
    canary = {"group": QUICK % "canary = 1", **near}
    for job in (
        shell_job(
            "database",
            job='datacenters = ["far"]',
            group="ephemeral_disk { sticky = true }\n" + QUICK % "",
        ),
        shell_job("unpromoted", **canary),
        checked_job(HEALTHY_JOB, image, "/", count=2, **near),
        checked_job("failing-check", image, "/health", count=2, **near),
        shell_job("crashing", f"echo {LAST_WORDS} >&2; exit 3", group=_SLOW_RESTART, **near),
        shell_job(
            "out-of-memory",
            'x=$(head -c 5000000 /dev/zero | tr "\\0" x); sleep 4; while :; do x=$x$x; done',
            image=image,
            group=_SLOW_RESTART,
            **near,
        ),
        shell_job("no-image", image=f"{closed}/shop/missing:1", group=_SLOW_RESTART, **near),
        shell_job("no-variable", task=_VARIABLE, **near),
        shell_job(
            "no-artifact",
            task=f'artifact {{ source = "http://{closed}/app.tar.gz" }}',
            group=_SLOW_RESTART,
            **near,
        ),
        shell_job("too-large", memory=1_000_000),
        shell_job(
            "nightly",
            "echo backing up; exit 7",
            type="batch",
            job=near["job"] + '\nperiodic { crons = ["0 0 29 2 *"] }',
            group=NO_RESTART + _NO_RESCHEDULE,
        ),
    ):
        cluster.submit(job)
    cluster.api.post("/v1/job/nightly/periodic/force")
    for name in ("unpromoted", "database"):
        wait_for(lambda name=name: health(cluster, name)["Status"] == "healthy")
    cluster.submit(shell_job("unpromoted", "exec sleep 3601", **canary))
    with cluster.quick_liveness():
        doomed.kill()
        wait_for(lambda: cluster.node(doomed)["Status"] == "down")

    def all_show():
        problems = cluster.api.get("/v1/why")["Problems"]
        found = {(each["JobID"], each["Kind"], each["Status"]) for each in problems}
        missing = {(job, each.kind, each.status) for job, each in FAILURES.items()} - found
        assert not missing, (missing, problems)
        checks = health(cluster, "failing-check")["Problems"][0]
        return checks["Count"] == 2 and health(cluster, HEALTHY_JOB)["Status"] == "healthy"

    wait_for(all_show)


def health(cluster, job):
    return cluster.api.get(f"/v1/job/{job}/health")
