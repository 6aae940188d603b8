"""The catalogue, variables, namespaces and launched jobs, on a real agent."""

import base64
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import fetch, holds_for, wait_for
from tests.support.jobs import HTTP_PORT, NO_RESTART, SERVE, shell_job
from tests.support.terminal import job, read

CHECKED = """
service {
  name     = "shop"
  provider = "nomad"
  port     = "http"
  tags     = ["in-${NOMAD_NAMESPACE}"]
  check {
    type     = "http"
    path     = "/well"
    interval = "1s"
    timeout  = "10s"
  }
}
"""


@pytest.fixture(scope="module")
def shared(module_cluster):
    module_cluster.add_server()
    module_cluster.add_agent()
    module_cluster.api.put("/v1/namespace/staging")
    return module_cluster


def printing(name, template, **parts):
    """A batch job whose log is its rendered template."""
    block = f'template {{\ndestination = "local/out"\ndata = <<EOT\n{template}\nEOT\n}}'
    script = 'cat "$NOMAD_TASK_DIR/out"'
    return shell_job(name, script, type="batch", group=NO_RESTART, task=block, **parts)


def output(cluster, name, *flags):
    return wait_for(lambda: cluster.cli("logs", *flags, "-job", name).stdout)


def test_an_allocation_is_listed_in_its_namespace_while_its_check_passes(shared):
    staging = "-namespace=staging"
    hcl = job("shop", f'touch "$NOMAD_TASK_DIR/well"; {SERVE}', group=HTTP_PORT + CHECKED)
    shared.cli("run", staging, shared.job_file(hcl))
    assert re.search(
        r"shop +staging +\[in-staging\]", shared.cli("service", "list", staging).stdout
    )
    assert shared.cli("service", "list").stdout == "No services\n"
    (instance,) = read(shared, "service", "info", staging, "shop")
    assert "well" in fetch(f"{instance['Address']}:{instance['Port']}")

    def listed():
        return shared.api.get("/v1/service/shop", namespace="staging")

    shared.cli("exec", instance["AllocID"], "sh", "-c", 'rm "$NOMAD_TASK_DIR/well"')
    wait_for(lambda: not listed())
    shared.cli("exec", instance["AllocID"], "sh", "-c", 'touch "$NOMAD_TASK_DIR/well"')
    wait_for(listed)
    shared.api.delete("/v1/job/shop", namespace="staging")
    assert listed() == []


def test_a_variable_is_encrypted_on_disk_and_outlasts_the_server(shared):
    shared.cli("var", "put", "vault/door", "combination=left-right-left")
    shared.restart(shared.server)
    stored = b"".join(p.read_bytes() for p in shared.server.data_dir.rglob("*") if p.is_file())
    assert b"vault/door" in stored
    assert not re.search(b"combination|left-right-left", stored + shared.server.log.encode())
    assert shared.cli("var", "get", "-item=combination", "vault/door").stdout == "left-right-left"


def test_a_task_sees_only_the_variables_on_its_own_path_in_its_own_namespace(shared):
    own = ["nomad/jobs", "nomad/jobs/app", "nomad/jobs/app/main", "nomad/jobs/app/main/main"]
    for path in (*own, "nomad/jobs/apple", "nomad/jobs/app/main/sidecar", "elsewhere"):
        for namespace in ("default", "staging"):
            shared.api.put(f"/v1/var/{path}", {"Items": {"word": namespace}}, namespace=namespace)
    listing = '{{ range nomadVarList }}{{ .Path }} {{ end }}{{ with nomadVar "nomad/jobs/app" }}'
    shared.submit(printing("app", listing + "{{ .word }}{{ end }}", job='namespace = "staging"'))
    assert output(shared, "app", "-namespace=staging").split() == [*own, "staging"]

    shared.submit(printing("nosy", '{{ with nomadVar "nomad/jobs/app" }}{{ .word }}{{ end }}'))
    refused = wait_for(lambda: shared.allocations("nosy", "failed"))[0]
    assert 'may not read "nomad/jobs/app"' in shared.cli("status", refused["ID"]).stdout


def test_a_dispatched_job_gets_its_payload_and_its_parents_variables(shared):
    shared.api.put("/v1/var/nomad/jobs/resize", {"Items": {"width": "640"}})
    task = """
    dispatch_payload { file = "picture" }
    template {
      destination = "secrets/env"
      env         = true
      data        = "WIDTH={{ with nomadVar \\"nomad/jobs/resize\\" }}{{ .width }}{{ end }}"
    }
    """
    script = 'echo "$(base64 "$NOMAD_TASK_DIR/picture") $WIDTH $NOMAD_META_format"'
    block = 'parameterized { meta_optional = ["format"] }'
    shared.submit(shell_job("resize", script, type="batch", job=block, task=task))
    payload = base64.b64encode(b"\x00\xff\n").decode()
    child = shared.api.put(
        "/v1/job/resize/dispatch", {"Payload": payload, "Meta": {"format": "png"}}
    )
    assert output(shared, child["DispatchedJobID"]) == f"{payload} 640 png\n"


def test_a_periodic_job_runs_in_its_time_zone_and_never_overlaps(shared, tmp_path):
    def children():
        return [child["Status"] for child in shared.api.get("/v1/jobs", prefix="tick/")]

    there = datetime.now(ZoneInfo("Asia/Kathmandu"))  # 5:45 ahead: these hours are not UTC's
    block = f"""
    periodic {{
      crons            = ["* * {there.hour},{(there + timedelta(hours=1)).hour} * * * *"]
      time_zone        = "Asia/Kathmandu"
      prohibit_overlap = true
    }}
    """
    script = f"until rm {tmp_path}/go; do sleep 0.1; done"
    shared.submit(shell_job("tick", script, type="batch", job=block))
    wait_for(lambda: children() == ["running"])
    shared.restart(shared.server)
    holds_for(lambda: children() == ["running"], 2)
    (tmp_path / "go").touch()
    wait_for(lambda: children() == ["dead", "running"])


def test_a_group_is_scaled_only_within_its_bounds(shared):
    shared.submit(job("elastic", count=1, group="scaling {\nmin = 1\nmax = 2\n}"))
    for count in (0, 3):
        assert "must be 1 to 2" in shared.cli("job", "scale", "elastic", count, code=1).stderr
    shared.cli("job", "scale", "elastic", 2)
    shared.wait_running("elastic", 2)
