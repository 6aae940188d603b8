"""Jobs for simulated clusters, read by the real parser."""

from functools import lru_cache

from msgspec.structs import replace

from trimtab_shared.jobspec import read_job
from trimtab_shared.model.task import VolumeMount

_JOB = """
job "{name}" {{
  type     = "{type}"
  priority = {priority}
  {job}
  group "main" {{
    {count}
    {group}
    restart {{
      attempts = {restarts}
      delay    = "2s"
      mode     = "fail"
    }}
    task "main" {{
      driver = "raw_exec"
      config {{ command = "/bin/true" }}
      {task}
      env {{
        {env}
      }}
      resources {{
        cpu    = {cpu}
        memory = {memory}
      }}
    }}
  }}
}}
"""

STICKY = "ephemeral_disk { sticky = true }\n"
MIGRATING = "ephemeral_disk { migrate = true }\n"
VOLUME = 'volume "data" {\n type = "host"\n source = "pg"\n }\n'
START_FIRST = 'meta { trimtab_move = "start_first" }\n'
STOP_FIRST = 'meta { trimtab_move = "stop_first" }\n'
ALONE = 'disconnect {\n lost_after = "1h"\n replace = false\n }\n'
DISTINCT = "constraint { distinct_hosts = true }\n"
CHECKED = """
network {
  port "http" {}
}
service {
  provider = "nomad"
  port     = "http"
  check {
    type     = "tcp"
    interval = "5s"
    timeout  = "1s"
  }
}
"""


def block(name, /, **values):
    """An HCL block. Text is quoted."""
    lines = (
        f'{key} = "{value}"' if isinstance(value, str) else f"{key} = {str(value).lower()}"
        for key, value in values.items()
    )
    return "\n".join((f"{name} {{", *lines, "}\n"))


def static_port(number):
    return "network {\n" + block('port "fixed"', static=number) + "}\n"


def on_meta(key, value):
    return block("constraint", attribute=f"${{meta.{key}}}", value=value)


def job(
    name,
    count=None,
    *,
    type="service",
    priority=50,
    cpu=100,
    memory=100,
    job="",
    group="",
    task="",
    restarts=0,
    **env,
):
    """Other keywords are the task's environment: see `runtime.Process`."""
    return _load(
        _JOB.format(
            name=name,
            type=type,
            priority=priority,
            job=job,
            count="" if count is None else f"count = {count}",
            group=group,
            task=task,
            restarts=restarts,
            env="\n".join(f'{key} = "{value}"' for key, value in env.items()),
            cpu=cpu,
            memory=memory,
        )
    )


@lru_cache(maxsize=4096)
def _load(text):
    """Each volume is mounted afterwards, as the parser allows that only in a Docker task."""
    spec = read_job(text, "job.hcl").check().job
    return replace(spec, groups=tuple(map(_with_mounts, spec.groups)))


def _with_mounts(group):
    mounts = tuple(VolumeMount(volume=name, destination="/data") for name in group.volumes)
    return replace(group, tasks=tuple(replace(t, volume_mounts=mounts) for t in group.tasks))
