"""A real Nomad client and trimtab share a Consul agent. The steps are in support/consul_tour.py."""

import json

import pytest

from tests.support.nomad_peer import run_isolated
from tests.support.programs import require_program

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    require_program("consul")
    return json.loads(run_isolated("tests.support.consul_tour", tmp_path_factory.mktemp("consul")))


def test_templates_read_consul_as_nomads_do(seen):
    assert "db-1 consul-1" in seen["nomad"]
    assert seen["trimtab"].splitlines() == seen["nomad"].splitlines()


def test_a_service_has_instances_of_both_and_neither_removes_the_others(seen):
    assert seen["both"] == 2
    assert seen["after trimtab's pass"] == ["_nomad", "_trimtab"]
    assert seen["after Nomad's pass"] == ["_trimtab"]
