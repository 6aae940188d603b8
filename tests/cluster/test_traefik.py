"""Traefik's Nomad provider, in each of its modes, in front of a service that moves."""

import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from tests.support import NO_REBALANCE, fetch, require_program, wait_for
from tests.support.daemon import clean_environment
from tests.support.jobs import HTTP_PORT, SERVE
from tests.support.terminal import job

MODES = {
    "polling": ["refreshInterval=250ms"],
    "watching": ["watch=true", "refreshInterval=1h"],
    "by-job": ["refreshInterval=250ms", "allowEmptyServices", "stale", "exposedByDefault=false"],
}
SERVICE = """
shutdown_delay = "4s"
service {
  name     = "web"
  provider = "nomad"
  port     = "http"
  tags     = ["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"]
  check {
    type     = "http"
    path     = "/"
    interval = "1s"
    timeout  = "10s"
  }
}
"""


def give_certificate(directory):
    """Without one, Traefik makes an RSA key at each change: seconds, on a busy machine."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command = [require_program("openssl"), *request.split(), "-keyout", "key", "-out", "cert"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    (directory / "tls.toml").write_text(
        '[tls.stores.default.defaultCertificate]\ncertFile = "cert"\nkeyFile = "key"\n'
    )


@contextmanager
def traefik(cluster, mode, port):
    settings = [f"endpoint.address={cluster.api.url}", *MODES[mode]]
    command = [
        require_program("traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        "--providers.file.filename=tls.toml",
        "--providers.file.watch=false",
        "--providers.providersThrottleDuration=100ms",
        *(f"--providers.nomad.{setting}" for setting in settings),
    ]
    with subprocess.Popen(command, env=clean_environment(), cwd=cluster.directory) as process:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@contextmanager
def steady_load(address):
    """Counts the allocations that answered, and lists the requests that failed."""
    answers, failures, done = Counter(), [], threading.Event()

    def ask():
        while not done.is_set():
            try:
                answers[fetch(address, timeout=30).strip()] += 1
            except OSError as error:
                failures.append(f"{datetime.now(UTC):%T.%f} {error}")
            time.sleep(0.02)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield answers, failures
    finally:
        done.set()
        thread.join()


def test_no_request_is_lost_through_a_rebalance_and_a_drain(cluster, free_ports):
    cluster.add_server(NO_REBALANCE)
    first = cluster.add_agent()
    script = f'echo $NOMAD_ALLOC_ID > "$NOMAD_TASK_DIR/index.html"; {SERVE}'
    cluster.cli("run", cluster.job_file(job("web", script, count=2, group=HTTP_PORT + SERVICE)))

    give_certificate(cluster.directory)
    with ExitStack() as stack:
        loads = {}
        for mode, port in zip(MODES, free_ports, strict=False):
            address = stack.enter_context(traefik(cluster, mode, port))
            wait_for(lambda address=address: fetch(address))
            loads[mode] = stack.enter_context(steady_load(address))

        def wait_until_each_allocation_is_reached():
            alloc_ids = [alloc["ID"] for alloc in cluster.wait_running("web", 2)]
            wait_for(
                lambda: all(seen[alloc_id] for seen, _ in loads.values() for alloc_id in alloc_ids)
            )

        wait_until_each_allocation_is_reached()
        cluster.add_agent()
        assert "Rebalanced in 1 move" in cluster.cli("rebalance").stdout
        wait_until_each_allocation_is_reached()
        cluster.cli("node", "drain", "-enable", first.name)
        wait_until_each_allocation_is_reached()

    assert not cluster.task_pids(first)
    print({mode: answers.total() for mode, (answers, _) in loads.items()})
    seen = {mode: (len(answers), failures) for mode, (answers, failures) in loads.items()}
    assert seen == dict.fromkeys(MODES, (4, []))
