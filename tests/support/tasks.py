"""Groups of several raw_exec tasks, and what the API says of a task."""

import json

from tests.support.waiting import wait_for

NO_RESCHEDULE = "reschedule {\n attempts = 0\n unlimited = false\n }\n"


def task(name, script, more=""):
    return f"""
    task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      resources {{
        cpu    = 10
        memory = 16
      }}
      {more}
    }}
    """


def group_job(name, *blocks, type="service"):
    body = "\n".join(blocks)
    return f'job "{name}" {{\n type = "{type}"\n group "main" {{\n {body}\n }}\n}}\n'


def task_state(cluster, alloc, name="main"):
    return (cluster.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"] or {})[name]


def events(cluster, alloc, type, name="main"):
    return [event for event in task_state(cluster, alloc, name)["Events"] if event["Type"] == type]


def has_ended(cluster, alloc):
    return cluster.api.get(f"/v1/allocation/{alloc['ID']}")["ClientStatus"] in (
        "complete",
        "failed",
    )


def exit_of(cluster, alloc, **patience):
    """Waits for the allocation to end, and gives the details of its task's last exit."""
    wait_for(lambda: has_ended(cluster, alloc), **patience)
    assert events(cluster, alloc, "Terminated"), task_state(cluster, alloc)
    return events(cluster, alloc, "Terminated")[-1]["Details"]


def stop(cluster, alloc, **patience):
    cluster.api.delete(f"/v1/job/{alloc['JobID']}")
    return exit_of(cluster, alloc, **patience)


def logs(cluster, alloc, name="main", type="stdout"):
    path = f"/v1/client/fs/logs/{alloc['ID']}"
    return cluster.api.checked("GET", path, task=name, type=type, plain="true").text


def alloc_dir(cluster, alloc):
    return cluster.agent_of(alloc).data_dir / "alloc" / alloc["ID"]
