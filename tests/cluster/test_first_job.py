"""End to end: a job file is submitted, its containers serve, and they outlive the control plane."""

import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import Cluster, fetch, holds_for, require_program, wait_for
from tests.support.jobs import web_job

ROOT = Path(__file__).parents[2]


def run_the_first_job(cluster, engine, image):
    server, agent = cluster.add_server(), cluster.add_agent()
    quick = 'update { min_healthy_time = "100ms" }'
    cluster.cli("job", "run", cluster.job_file(web_job("web", image, count=2, group=quick)))
    allocations = cluster.wait_running("web", 2)
    pages = {cluster.address(alloc): f"I am {alloc['Name']}\n" for alloc in allocations}
    assert sorted(pages.values()) == ["I am web.main[0]\n", "I am web.main[1]\n"]
    assert all(int(address.split(":")[1]) in agent.dynamic_ports for address in pages)

    def serving():
        return {address: fetch(address) for address in pages} == pages

    def logs_show():
        logs = [cluster.cli("alloc", "logs", alloc["ID"][:8]).stdout for alloc in allocations]
        return logs == list(pages.values())

    def started_at():
        containers = cluster.containers(engine, stopped=True)
        return {id: engine.api.inspect_container(id)["State"]["StartedAt"] for id in containers}

    wait_for(serving)
    wait_for(logs_show)
    containers = started_at()
    assert len(containers) == 2

    agent.kill()
    server.kill()
    assert serving()
    cluster.start(server, agent)
    wait_for(logs_show)  # Logs come over the link, so the agent is back.
    holds_for(lambda: started_at() == containers and serving(), 2)
    assert [a["ID"] for a in cluster.allocations("web")] == [a["ID"] for a in allocations]
    cluster.wait_running("web", 2)

    cluster.cli("job", "stop", "web")
    cluster.wait_running("web", 0)
    wait_for(lambda: not cluster.containers(engine, stopped=True))


def test_from_the_checkout(cluster, docker_engine, busybox):
    run_the_first_job(cluster, docker_engine, busybox)


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def wheel(directory):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, ROOT)
    (built,) = directory.glob("*.whl")
    return built


def git_url(directory):
    """A repository of the checkout as it is now, whether committed or not."""
    git = (require_program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost")
    # Other tests' processes write bytecode meanwhile, through files that come and go.
    ignore = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, directory, ignore=ignore)
    shutil.copy(ROOT / ".gitignore", directory)
    for args in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "A copy"]):
        run(*git, *args, cwd=directory, stdout=subprocess.DEVNULL)
    return f"git+{directory.as_uri()}"


def link_dependencies(distribution, site):
    """Link only the declared dependencies into `site`, which avoids a download."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            dependency = metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(dependency.locate_file(top))
            link_dependencies(dependency, site)


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_outside_the_checkout(source, tmp_path, docker_engine, busybox, monkeypatch):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))  # for the build backend
        run(
            *(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"),
            *("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"),
            source(tmp_path / "source"),
        )
    (site,) = venv.glob("lib/*/site-packages")
    (installed,) = metadata.distributions(path=[str(site)])
    link_dependencies(installed, site)

    with Cluster(tmp_path / "cluster", program=[venv / "bin/trimtab"]) as cluster:
        run_the_first_job(cluster, docker_engine, busybox)
