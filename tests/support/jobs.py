"""Small job files. `job`, `group` and `task` take more HCL for those blocks."""

import json

# A script for `shell_job` that serves the task's directory on the port labelled http.
SERVE = 'exec python3 -m http.server -b 127.0.0.1 -d "$NOMAD_TASK_DIR" "$NOMAD_PORT_http"'
HTTP_PORT = 'network {\n port "http" {}\n }\n'
# For a group whose failure should show at once.
NO_RESTART = 'restart {\n attempts = 0\n mode = "fail"\n }\n'
# For a task whose trap must run to its end.
SLOW_TO_KILL = 'kill_timeout = "30s"\n'

_JOB = """
job "{name}" {{
  type = "{type}"
  {job}
  group "main" {{
    {count}
    {group}
    task "main" {{
      driver = "{driver}"
      config {{
        command = "/bin/sh"
        args    = ["-c", {script}]
        {config}
      }}
      resources {{
        cpu    = {cpu}
        memory = {memory}
        {resources}
      }}
      {task}
    }}
  }}
}}
"""


def shell_job(name, script="exec sleep 3600", *, image=None, count=None, config="", **parts):
    """One task that runs `script`: in a container of `image`, or else with raw_exec."""
    defaults = {"type": "service", "cpu": 50, "memory": 32}
    defaults["driver"] = "docker" if image else "raw_exec"
    return _JOB.format(
        name=name,
        script=json.dumps(script),
        config=f'image = "{image}"\ninit = true\n{config}' if image else config,
        count="" if count is None else f"count = {count}",
        **dict.fromkeys(("job", "group", "task", "resources"), "") | defaults | parts,
    )


def web_job(name, image, *, group="", **parts):
    """Containers that print their allocation's name, and serve it on a dynamic port."""
    script = (
        'echo "I am $NOMAD_ALLOC_NAME" | tee /local/index.html; '
        'exec httpd -f -h /local -p "$NOMAD_PORT_http"'
    )
    config = 'ports = ["http"]'
    return shell_job(name, script, image=image, config=config, group=HTTP_PORT + group, **parts)


def span(alloc):
    """When the task of a `shell_job` started, and when it was told to stop: infinity if not yet."""
    events = alloc["TaskStates"]["main"]["Events"]
    times = {event["Type"]: event["Time"] for event in events}
    return times["Started"], times.get("Killing", float("inf"))
