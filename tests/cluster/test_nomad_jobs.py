"""The same jobs in Nomad and here. The manual lists each difference that these tests expect."""

import json
import os
import re

import pytest

from tests.support import cron_tour, environment_tour, update_tour
from tests.support.jobs import shell_job
from tests.support.nomad_peer import run_isolated
from tests.support.waiting import wait_for

# Nomad's value, and trimtab's. None is for a variable that is not set.
ENVIRONMENT_DIFFERENCES = {
    "argument ${nothing}": ("FAILS", "${nothing}"),
    "argument ${meta.nothing}": ("FAILS", "${meta.nothing}"),
    "argument ${PLAIN:-default}": ("FAILS", "${PLAIN:-default}"),
    'argument ${attr["kernel.name"]}': ("FAILS", '${attr["kernel.name"]}'),
    "argument ${1}": ("1", "${1}"),
    "argument %{http_code}": ("FAILS", "%{http_code}"),
    "argument ${NOMAD_META_my-key}": ("FAILS", "dash"),
    "argument ${NOMAD_PORT_my-port}": ("FAILS", "PORT(my-port)"),
    "environ OF_META": ("job dash ${NOMAD_META_my_key}", "job dash dash"),
    "environ OF_PORT": ("PORT(my-port) ${NOMAD_PORT_my_port}", "PORT(my-port) PORT(my-port)"),
    "environ OF_TEMPLATE": ("${RENDERED}", "file"),
    "environ KEY_${NOMAD_ALLOC_INDEX}": ("key", None),
    "environ KEY_0": (None, "key"),
    "environ NOMAD_ALLOC_PORT_a_b": (None, "PORT(a b)"),
    "environ NOMAD_ALLOC_PORT_my_port": (None, "PORT(my-port)"),
    "environ NOMAD_HOST_ADDR_a_b": (None, "IP:PORT(a b)"),
    "environ NOMAD_HOST_ADDR_my_port": (None, "IP:PORT(my-port)"),
    "environ NOMAD_HOST_IP_a_b": (None, "IP"),
    "environ NOMAD_HOST_IP_my_port": (None, "IP"),
    "template NOMAD_HOST_IP_my_port": ("", "IP"),
    "template PATH": (os.environ["PATH"], ""),
}
# What raw_exec passes on from each agent, and what Nomad says of the host's cgroups.
OF_THE_HOST = {*os.environ, "CHECKPOINT_DISABLE", "PYTEST_CURRENT_TEST", "PWD", "SHLVL", "_"}
OF_THE_HOST |= {"NOMAD_CPU_CORES", "NOMAD_PARENT_CGROUP"}


def on_both(cluster, directory, tour):
    theirs = json.loads(run_isolated(tour.__module__, directory))
    cluster.add_server(client=True)
    return theirs, tour(cluster.api)


@pytest.mark.soak
def test_tasks_see_what_they_see_in_nomad(cluster, tmp_path):
    theirs, ours = on_both(cluster, tmp_path, environment_tour.observe)
    assert ours["environ two words: NOMAD_TASK_NAME"] == "two words"
    differences = {
        (re.sub(r"^(environ|template) .*?: ", r"\1 ", key), (theirs.get(key), ours.get(key)))
        for key in theirs | ours
        if theirs.get(key) != ours.get(key)
        and not (key.startswith("environ") and key.partition(": ")[2] in OF_THE_HOST)
    }
    assert differences == set(ENVIRONMENT_DIFFERENCES.items())


@pytest.mark.soak
def test_periodic_jobs_launch_when_they_do_in_nomad(cluster, tmp_path):
    theirs, ours = on_both(cluster, tmp_path, cron_tour.launches)
    assert len(set(theirs)) > 1000
    both = dict(zip(cron_tour.CASES, zip(theirs, ours, strict=True), strict=True))
    assert {case: both.pop(case) for case in cron_tour.DIFFERENT} == cron_tour.DIFFERENT
    never = (None, "refused")  # some of the generated dates never come
    assert {case: pair for case, pair in both.items() if pair[0] != pair[1] and pair != never} == {}
    assert list(both.values()).count(never) < 5


@pytest.mark.soak
def test_the_same_changes_replace_an_allocation_as_in_nomad(cluster, tmp_path):
    theirs, ours = map(set, on_both(cluster, tmp_path, update_tour.replacing))
    assert theirs - ours == {"group.Meta.trimtab_move", "task.RestartPolicy render"}
    assert ours - theirs == {
        "group.Meta.shadowed",
        "task.Lifecycle",
        "task.LogConfig files",
        "task.LogConfig size",
    }


def test_a_task_gets_optional_meta_escapes_and_awkward_names(cluster):
    cluster.add_server(client=True)
    api = cluster.api
    hcl = shell_job(
        "names",
        type="batch",
        job='parameterized { meta_optional = ["flags", "preset"] }\n meta { preset = "job" }',
        group='network {\n port "my-port" { to = 80 }\n }',
        task='meta { é = "accent" }\n env { FLAGS = "<${NOMAD_META_flags}>" }',
    )
    job = api.post("/v1/jobs/parse", {"JobHCL": hcl})
    arguments = ["A=<${NOMAD_META_flags}>", "B=$${FLAGS} %%{a} ${ NOMAD_META_preset } ${no:-x}"]
    arguments += [
        'C=${upper(NOMAD_META_preset)} ${int(7 / 2)}%{ if FLAGS == "<>" } $${a}%{ endif }'
    ]
    arguments += ['D=${file("/etc/passwd")} ${1} ${FLAGS}']
    job["TaskGroups"][0]["Tasks"][0]["Config"] = {"command": "/usr/bin/env", "args": arguments}
    api.post("/v1/jobs", {"Job": job})
    api.post("/v1/job/names/dispatch", {})
    wait_for(lambda: api.get("/v1/allocations")[0]["ClientStatus"] == "complete")
    path = f"/v1/client/fs/cat/{api.get('/v1/allocations')[0]['ID']}"
    printed = api.checked("GET", path, path="alloc/logs/main.stdout.0").text
    assert set(printed.splitlines()) >= {
        "A=<>",
        "B=${FLAGS} %{a} job ${no:-x}",
        "C=JOB 3 ${a}",
        'D=${file("/etc/passwd")} ${1} <>',
        "FLAGS=<>",
        "NOMAD_META_FLAGS=",
        "NOMAD_META___=accent",
        "NOMAD_ALLOC_PORT_my-port=80",
        "NOMAD_ALLOC_PORT_my_port=80",
    }


def test_a_new_leader_takes_effect_without_a_replacement(cluster):
    cluster.add_server(client=True)
    api = cluster.api
    other = 'task "other" {\n driver = "raw_exec"\n config {\n command = "/bin/sleep"\n'
    other += 'args = ["3600"]\n }\n }'

    def submit(task):
        script = "until [ -e local/end ]; do sleep 0.1; done"
        hcl = shell_job("pair", script, type="batch", group=other, task=task)
        api.post("/v1/jobs", {"Job": api.post("/v1/jobs/parse", {"JobHCL": hcl})})

    def only_alloc():
        (alloc,) = wait_for(lambda: api.get("/v1/allocations"))
        return alloc

    submit("")
    wait_for(lambda: only_alloc()["ClientStatus"] == "running")
    submit("leader = true")
    wait_for(lambda: only_alloc()["JobVersion"] == 1)
    next(cluster.directory.rglob("main/local")).joinpath("end").touch()
    wait_for(lambda: only_alloc()["ClientStatus"] == "complete")
