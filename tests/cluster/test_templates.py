"""Templates in real jobs, fed by the real catalogue and variables."""

import json

import pytest

from tests.support import holds_for, wait_for
from tests.support.jobs import HTTP_PORT, NO_RESTART, shell_job

PEERS = '{{ range service "backend" }}{{ .Address }}:{{ .Port }}\n{{ end }}'
BACKEND = HTTP_PORT + 'service {\n name = "backend"\n port = "http"\n provider = "nomad"\n }\n'


@pytest.fixture(scope="module")
def cluster(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    return module_cluster


def template(data, destination="local/out", more=""):
    settings = f'data = {json.dumps(data)}\n destination = "{destination}"\n splay = "0s"'
    return f"template {{\n {settings}\n {more}\n }}\n"


def item(job, name):
    return f'{{{{ with nomadVar "nomad/jobs/{job}" }}}}{{{{ .{name} }}}}{{{{ end }}}}'


def put(cluster, path, **items):
    cluster.api.put(f"/v1/var/nomad/jobs/{path}", {"Items": items})


def cat(cluster, alloc, path):
    reply = cluster.api.request("GET", f"/v1/client/fs/cat/{alloc['ID']}?path=main/{path}")
    assert reply.status == 200, reply.text
    return reply.text


def state(cluster, job):
    return (cluster.allocations(job)[0]["TaskStates"] or {})["main"]


def events(cluster, job):
    return "\n".join(event["DisplayMessage"] for event in state(cluster, job)["Events"])


def test_a_task_waits_for_its_variable_and_restarts_when_it_changes(cluster):
    data = f'WORD={item("words", "word")}\nPLACE={{{{ env "node.datacenter" }}}}'
    script = 'echo "$WORD $PLACE" >> "$NOMAD_TASK_DIR/seen"; exec sleep 3600'
    task = template(data, "${NOMAD_SECRETS_DIR}/env", "env = true")
    cluster.submit(shell_job("words", script, task=task, group=NO_RESTART))
    wait_for(lambda: 'Waiting for variable "nomad/jobs/words"' in events(cluster, "words"))
    assert state(cluster, "words")["State"] == "pending"

    put(cluster, "words", word="one")
    (alloc,) = cluster.wait_running("words")
    wait_for(lambda: cat(cluster, alloc, "local/seen") == "one dc1\n")
    put(cluster, "words", word="two")
    wait_for(lambda: cat(cluster, alloc, "local/seen") == "one dc1\ntwo dc1\n")
    assert [each["ID"] for each in cluster.wait_running("words")] == [alloc["ID"]]


def test_other_delimiters_leave_braces_alone_and_perms_make_a_script(cluster):
    data = "#!/bin/sh\necho '{{ $labels.job }} [[ env \"NOMAD_DC\" ]]' > local/said; sleep 3600"
    settings = 'left_delimiter = "[["\n right_delimiter = "]]"\n perms = "755"'
    cluster.submit(shell_job("braces", "exec local/out", task=template(data, more=settings)))
    (alloc,) = cluster.wait_running("braces")
    wait_for(lambda: cat(cluster, alloc, "local/said") == "{{ $labels.job }} dc1\n")


def test_a_task_that_deletes_its_env_file_keeps_its_variables_for_its_checks(cluster):
    check = """service {
      name = "tidy"
      check {
        type     = "script"
        command  = "/bin/sh"
        args     = ["-c", "test $WORD = kept -a ! -e secrets/env"]
        interval = "1s"
        timeout  = "10s"
      }
    }"""
    task = template("WORD=kept", "secrets/env", "env = true") + check
    cluster.submit(shell_job("tidy", "rm secrets/env; exec sleep 3600", task=task))
    wait_for(lambda: cluster.api.get("/v1/service/tidy"))
    cluster.api.delete("/v1/job/tidy")


@pytest.mark.parametrize("driver", ["raw_exec", "docker"])
def test_signal_script_and_noop(cluster, request, driver):
    job = f"modes-{driver}"
    image = request.getfixturevalue("busybox") if driver == "docker" else None
    put(cluster, job, signal="1", script="1", noop="1")
    script = """cd "$NOMAD_TASK_DIR"; trap 'cat signal >> signalled' USR1
        echo started >> starts; while :; do sleep 0.1; done"""
    on_change = json.dumps(["-c", 'cd "$NOMAD_TASK_DIR"; cat script >> scripted; test ! -s fail'])
    modes = {
        "signal": 'change_signal = "SIGUSR1"',
        "script": f'change_script {{\n command = "/bin/sh"\n args = {on_change}\n'
        ' timeout = "30s"\n fail_on_error = true\n }',
        "noop": "",
    }
    task = template(item(job, "fail"), "local/fail", 'change_mode = "noop"') + "".join(
        template(item(job, mode), f"local/{mode}", f'change_mode = "{mode}"\n {more}')
        for mode, more in modes.items()
    )
    cluster.submit(shell_job(job, script, image=image, task=task))
    (alloc,) = cluster.wait_running(job)
    wait_for(lambda: cat(cluster, alloc, "local/starts"))

    put(cluster, job, signal="2", script="3", noop="4")
    wait_for(lambda: cat(cluster, alloc, "local/signalled") == "2")
    wait_for(lambda: cat(cluster, alloc, "local/scripted") == "3")
    assert cat(cluster, alloc, "local/noop") == "4"
    assert cat(cluster, alloc, "local/starts") == "started\n"

    wait_for(lambda: "The change script /bin/sh ran" in events(cluster, job))
    put(cluster, job, signal="2", script="5", noop="4", fail="yes")
    wait_for(lambda: cluster.allocations(job)[0]["ClientStatus"] == "failed")
    assert "exited with code 1" in events(cluster, job)
    cluster.api.delete(f"/v1/job/{job}")


def test_a_task_reads_its_own_variables_and_no_others(cluster):
    put(cluster, "own/main/main", word="mine")
    cluster.submit(shell_job("own", task=template('{{ key "nomad/jobs/own/main/main/word" }}')))
    (alloc,) = cluster.wait_running("own")
    assert cat(cluster, alloc, "local/out") == "mine"

    cluster.submit(shell_job("nosy", task=template(item("own/main/main", "word"))))
    wait_for(lambda: state(cluster, "nosy")["Failed"])
    assert "may not read" in events(cluster, "nosy")
    cluster.api.delete("/v1/job/nosy")


def test_an_unsupported_function_is_refused_by_name(cluster):
    job = cluster.job_file(shell_job("vault", task=template('{{ with secret "a" }}{{ end }}')))
    refusal = cluster.cli("job", "validate", str(job), code=1)
    assert "secret" in refusal.stdout + refusal.stderr


def test_services_are_followed_and_outages_restart_nothing(cluster):
    cluster.submit(shell_job("backend", group=BACKEND))
    (backend,) = cluster.wait_running("backend")
    wait_for(lambda: cluster.api.get("/v1/service/backend"))
    script = 'echo started >> "$NOMAD_TASK_DIR/starts"; exec sleep 3600'
    task = template(PEERS) + template("{{ sprig_randInt 0 999999 }}", "local/random")
    cluster.submit(shell_job("front", script, task=task))
    (front,) = cluster.wait_running("front")
    assert cat(cluster, front, "local/out") == f"{cluster.address(backend)}\n"

    for daemon in (cluster.server, cluster.agents[0]):
        cluster.restart(daemon)
        wait_for(lambda: cat(cluster, front, "local/starts"))
        holds_for(lambda: cat(cluster, front, "local/starts") == "started\n", 3)

    cluster.submit(shell_job("backend", group=BACKEND, count=2))
    addresses = sorted(map(cluster.address, cluster.wait_running("backend", 2)))
    wait_for(lambda: sorted(cat(cluster, front, "local/out").split()) == addresses)
    wait_for(lambda: cat(cluster, front, "local/starts") == "started\n" * 2)
