"""Job files for tests."""

from trimtab_shared.jobspec import read_job


def job_text(job="", group="", task="", config="", top=""):
    """A minimal job with something added at each level. A semicolon stands for a new line."""
    text = f"""{top}
job "j" {{
  {job}
  group "g" {{
    {group}
    task "t" {{
      driver = "docker"
      config {{
        image = "busybox"
        {config}
      }}
      {task}
    }}
  }}
}}
"""
    return text.replace(";", "\n")


def checked(**parts):
    return read_job(job_text(**parts), "j.hcl").check()


FULL = job_text(
    job="""constraint { attribute = "${attr.kernel.version}"; version = ">= 3" }
      spread { attribute = "${node.datacenter}"; target "a" { percent = 50 } }
      update { canary = 1; auto_promote = true }
      meta { trimtab_move = "never" }""",
    group="""count = 2
      scaling { min = 1; max = 5 }
      disconnect { lost_after = "1h" }
      affinity { attribute = "${meta.rack}"; regexp = "^a" }
      volume "data" { type = "host"; source = "data" }
      network { mode = "bridge"; dns { servers = ["10.0.0.1"] }; port "http" { to = 80 } }
      service { provider = "nomad"; port = "http"; tags = ["a"]; check_restart { limit = 2 }
        check { type = "http"; path = "/"; interval = "5s"; timeout = "1s"; header { A = ["b"] } }
      }""",
    task="""env { A = 1 }
      resources { cpu = 50; network { port "old" { static = 81 } } }
      volume_mount { volume = "data"; destination = "/data" }
      artifact { source = "http://127.0.0.1/a"; options { archive = false } }
      template { data = "{{ env `A` }}"; destination = "local/a"; wait { min = "1s" } }""",
    config='ports = ["http"]; labels = { a = 1.5 }; mount { target = "/a" }',
)
