"""The `update` block and the deployment commands, on real agents."""

import threading
from contextlib import contextmanager

import pytest

from tests.support import NO_REBALANCE, fetch, holds_for, require_program, wait_for
from tests.support.jobs import HTTP_PORT, shell_job

SERVICE = """
service {
  name        = "${JOB}"
  provider    = "nomad"
  port        = "http"
  tags        = ["live"]
  canary_tags = ["canary"]
  check {
    type     = "http"
    path     = "/healthy"
    interval = "1s"
    timeout  = "10s"
  }
}
"""


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server(NO_REBALANCE)
    module_cluster.add_agents(2)
    return module_cluster


class Site:
    """A job whose allocations serve their release's name. Their check passes after `mend`."""

    def __init__(self, cluster, directory, name):
        self.cluster = cluster
        self.directory = directory
        self.name = name
        self.parts = {}

    def hcl(self, release, update="", **parts):
        self.parts |= parts
        root = self.directory / release
        root.mkdir(exist_ok=True)
        (root / "index.html").write_text(release)
        script = f'exec {require_program("busybox")} httpd -f -h {root} -p "$NOMAD_ADDR_http"'
        policy = f'update {{\n min_healthy_time = "100ms"\n {update.replace(";", chr(10))}\n }}\n'
        return shell_job(self.name, script, group=HTTP_PORT + SERVICE + policy, **self.parts)

    def release(self, release, update="", *, healthy=True, **parts):
        """Submit a version, and give its deployment's ID."""
        hcl = self.hcl(release, update, **parts)
        if healthy:
            self.mend(release)
        self.cluster.submit(hcl)
        version = self.get("")["Version"]
        wait_for(lambda: self.deployment()["JobVersion"] == version)
        return self.deployment()["ID"]

    def establish(self, release, update="", **parts):
        self.await_status(self.release(release, update, **parts), "successful")

    def mend(self, release):
        (self.directory / release / "healthy").touch()

    def get(self, path):
        return self.cluster.api.get(f"/v1/job/{self.name}{path}")

    def deployment(self, id=None):
        found = self.cluster.api.get(f"/v1/deployment/{id}") if id else self.get("/deployment")
        assert found
        return found

    def progress(self, id):
        return self.deployment(id)["TaskGroups"]["main"]

    def await_status(self, id, status):
        wait_for(lambda: self.deployment(id)["Status"] == status, f"the deployment to be {status}")
        return self.deployment(id)["StatusDescription"]

    def catalogue(self):
        listed = self.cluster.api.get(f"/v1/service/{self.name}")
        return {f"{one['Address']}:{one['Port']}": one["Tags"] for one in listed}

    def answers(self):
        """What each listed instance serves, with its tag."""
        return sorted(f"{fetch(address)} {tag}" for address, (tag,) in self.catalogue().items())

    def await_answers(self, *expected):
        def answered():
            assert self.answers() == list(expected)
            return True

        wait_for(answered, f"the answers {expected}")

    def wanted(self):
        """The job version of each allocation that should run."""
        allocations = self.cluster.allocations(self.name)
        return sorted(one["JobVersion"] for one in allocations if one["DesiredStatus"] == "run")

    @contextmanager
    def traffic(self):
        """Keep sending requests to every listed instance. Yields the answers of each round."""
        rounds, done = [], threading.Event()

        def ask(address):
            try:
                return fetch(address, timeout=30)
            except OSError as error:
                # On a loaded machine, it may have left since we looked.
                return repr(error) if address in self.catalogue() else None

        def keep_asking():
            while not done.wait(0.05):
                rounds.append([ask(address) for address in self.catalogue()])

        thread = threading.Thread(target=keep_asking)
        thread.start()
        try:
            yield rounds
            assert thread.is_alive()
        finally:
            done.set()
            thread.join()


@pytest.fixture
def site(cluster, tmp_path, request):
    name = request.node.name.removeprefix("test_").replace("_", "-")[:40].strip("-")
    yield Site(cluster, tmp_path, name)
    cluster.api.delete(f"/v1/job/{name}", purge="true")


def test_a_rolling_update_waits_for_health_and_can_be_paused(cluster, site):
    site.establish("one", count=3, task='shutdown_delay = "500ms"')
    with site.traffic() as rounds:
        id = site.release("two", healthy=False)
        site.await_answers("one live", "one live")
        cluster.cli("deployment", "pause", id)
        site.mend("two")
        site.await_answers("one live", "one live", "two live")
        wait_for(lambda: site.progress(id)["HealthyAllocs"] == 1)
        holds_for(lambda: site.wanted() == [0, 0, 1], 0.5)
        cluster.cli("deployment", "resume", id)
    assert site.deployment(id)["Status"] == "successful"
    assert site.answers() == ["two live"] * 3
    assert min(map(len, rounds)) == 2
    assert set().union(*rounds) <= {"one", "two", None}
    assert [version["Stable"] for version in site.get("/versions")["Versions"]] == [True, True]


def test_a_broken_update_reverts_by_itself_while_the_service_answers(cluster, site):
    site.establish("one", "auto_revert = true", count=2, task='shutdown_delay = "500ms"')
    with site.traffic() as rounds:
        deadlines = 'auto_revert = true; healthy_deadline = "1s"; progress_deadline = "2s"'
        id = site.release("broken", deadlines, healthy=False)
        why = site.await_status(id, "failed")
        assert why == "No progress was made before the deadline; reverting to version 0"
        wait_for(lambda: site.deployment()["JobVersion"] == 2)
        site.await_status(site.deployment()["ID"], "successful")
    assert site.answers() == ["one live"] * 2
    assert site.wanted() == [2, 2]
    assert all("one" in answers and set(answers) <= {"one", None} for answers in rounds)


def test_a_failed_update_stays_until_the_job_is_reverted(cluster, site):
    site.establish("one", count=2)
    id = site.release("broken", 'healthy_deadline = "1s"; progress_deadline = "0s"', healthy=False)
    assert site.await_status(id, "failed") == "Allocations were unhealthy"
    assert (site.wanted(), site.answers()) == ([0, 1], ["one live"])
    cluster.cli("job", "revert", site.name, 0)
    assert (site.wanted(), site.answers()) == ([2, 2], ["one live"] * 2)


def test_canaries_wait_to_be_promoted_or_failed(cluster, site):
    site.establish("one", count=2)
    originals = {one["ID"] for one in cluster.wait_running(site.name, 2)}
    id = site.release("two", "canary = 1; auto_revert = true", healthy=False)
    wait_for(lambda: site.progress(id)["PlacedCanaries"])
    assert "healthy" in cluster.cli("deployment", "promote", id, code=1).stderr
    site.mend("two")
    site.await_answers("one live", "one live", "two canary")
    assert "goes back to version 0" in cluster.cli("deployment", "fail", id).stdout
    assert {one["ID"] for one in cluster.wait_running(site.name, 2)} == originals

    id = site.release("three", "canary = 1")
    wait_for(lambda: site.progress(id)["HealthyAllocs"] == 1)
    (canary,) = site.progress(id)["PlacedCanaries"]
    assert "awaits manual promotion" in cluster.cli("deployment", "status", id[:8]).stdout
    cluster.cli("deployment", "promote", id)
    site.await_answers("three live", "three live")
    assert canary in {one["ID"] for one in cluster.wait_running(site.name, 2)}
    assert id[:8] in cluster.cli("deployment", "list").stdout


def test_blue_green_with_auto_promote(site):
    site.establish("blue", count=2, task='shutdown_delay = "500ms"')
    with site.traffic() as rounds:
        site.establish("green", "canary = 2; auto_promote = true")
        site.await_answers("green live", "green live")
    assert min(map(len, rounds)) >= 2
    assert set().union(*rounds) <= {"blue", "green", None}


def test_an_update_in_place_restarts_nothing_and_job_restart_does(cluster, site):
    def starts():
        running = cluster.wait_running(site.name, 2)
        return {one["ID"]: one["TaskStates"]["main"]["StartedAt"] for one in running}

    site.establish("one", count=2)
    before = starts()
    cluster.submit(site.hcl("one", job="priority = 60").replace('"live"', '"renamed"'))
    site.await_answers("one renamed", "one renamed")
    site.await_status(site.deployment()["ID"], "successful")
    assert (site.wanted(), starts()) == ([1, 1], before)

    cluster.cli("job", "restart", "-yes", site.name)
    assert starts().keys() == before.keys()
    wait_for(lambda: not starts().items() & before.items())
    site.await_answers("one renamed", "one renamed")


def test_a_system_job_is_updated_one_node_at_a_time(site):
    site.establish("one", type="system")
    id = site.release("two", healthy=False)
    site.await_answers("one live")
    holds_for(lambda: site.wanted() == [0, 1], 0.5)
    site.mend("two")
    site.await_status(id, "successful")
    assert site.answers() == ["two live"] * 2


def test_health_may_be_left_to_the_operator(cluster, site):
    id = site.release("one", 'health_check = "manual"')
    site.await_answers("one live")
    holds_for(lambda: site.progress(id)["HealthyAllocs"] == 0, 0.5)
    (alloc,) = cluster.wait_running(site.name)
    verdict = {"DeploymentID": id, "HealthyAllocationIDs": [alloc["ID"]]}
    cluster.api.post(f"/v1/deployment/allocation-health/{id}", verdict)
    site.await_status(id, "successful")
