"""An upgrade from the last release's package. Only `make soak` collects it."""

import pytest

from tests.hosts import builds
from tests.hosts.traffic import Traffic
from tests.hosts.workload import AGENT, SERVER, install, running, wait_agents_answer, wait_at_rest
from tests.support.release import release_source

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]


def test_an_upgrade_from_the_release_stops_no_task(
    machines, deb, docker_engine, busybox, tmp_path_factory
):
    new_directory = tmp_path_factory.mktemp
    # Revision 0 is the older package even while both have the same version.
    released = builds.package(new_directory("old"), release_source(new_directory("release")), 0)
    # On Debian 12's Python the release cannot read "${...}", so the jobs must do without it.
    image = docker_engine.images.get(busybox)
    fleet = install(machines, released, image, new_directory("keys"), server_hcl="")
    fleet.add(fleet.hosts[2])
    wait_at_rest(fleet, fleet.hosts)
    before = running(fleet)

    fleet.hand_over(deb)
    with Traffic(fleet.api, "web") as traffic:
        for machine, unit in {fleet.server: SERVER, **dict.fromkeys(fleet.hosts, AGENT)}.items():
            pid = machine.show(unit, "MainPID")
            fleet.follow("Upgrade", host=machine)
            assert machine.run("dpkg-query -Wf '${Version}' trimtab") == deb.name.split("_")[1]
            assert machine.show(unit, "MainPID") not in ("0", pid)
            wait_agents_answer(fleet, fleet.hosts)
            wait_at_rest(fleet, fleet.hosts)
            assert running(fleet) == before
    assert traffic.failures == []
    assert "host-2" in fleet.run("trimtab node status")  # the operator still has the release
