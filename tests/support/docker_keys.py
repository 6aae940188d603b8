"""Jobs that try each key of a Docker task, and the container that an agent asks the engine for.

Run as a module, under `run_isolated`, it prints what Nomad asks for.
"""

import json
import sys
from pathlib import Path

from tests.support.http import HttpError
from tests.support.nomad_peer import CONFIG, nomad_agent
from tests.support.recording_engine import recording_engine
from tests.support.waiting import wait_for

PLUGIN = """
plugin "docker" {{
  config {{
    endpoint         = "unix://{socket}"
    allow_privileged = true
    allow_caps       = ["chown", "kill", "net_admin"]
    volumes {{ enabled = true }}
  }}
}}
"""
_MOUNT_BLOCKS = """{
  type   = "bind"
  source = "local/b"
  target = "/b"
  bind_options { propagation = "rslave" }
}
mount {
  type   = "tmpfs"
  target = "/c"
  tmpfs_options {
    size = 4096
    mode = 448
  }
}
mount {
  source = "data"
  target = "/d"
  volume_options {
    no_copy = true
    labels { a = "b" }
    driver_config {
      name = "nfs"
      options { o = "ro" }
    }
  }
}"""
# For each key, a value that sets it and one that is empty or zero. A value in braces is a block.
KEYS = {
    "image": ('"https://registry.test/app:2"', '""'),
    "auth": ('{\n username = "u"\n password = "p"\n }', "{}"),
    "auth_soft_fail": ("true", "false"),
    "force_pull": ("true", "false"),
    "load": ('"absent.tar"', '""'),
    "image_pull_timeout": ('"1m"', '""'),
    "command": ('"serve"\n args = ["-v"]', '""'),
    "args": ('["a b", ""]', "[]"),
    "entrypoint": ('["/bin/env", "-i"]', "[]"),
    "work_dir": ('"/srv"', '""'),
    "labels": ('{\n team = "web"\n empty = ""\n }', "{}"),
    "init": ("true", "false"),
    "tty": ("true", "false"),
    "interactive": ("true", "false"),
    "logging": ('{\n type = "local"\n config { max-size = "1m" }\n }', "{}"),
    "healthchecks": ("{ disable = true }", "{}"),
    "runtime": ('"runc"', '""'),
    "ports": ('["http"]', "[]"),
    "port_map": ("{ http = 81 }", "{}"),
    "network_mode": ('"host"', '""'),
    "network_aliases": ('["db"]\n network_mode = "mine"', "[]"),
    "hostname": ('"box"', '""'),
    "ipv4_address": ('"192.0.2.4"\n network_mode = "mine"', '""'),
    "ipv6_address": ('"2001:db8::4"\n network_mode = "mine"', '""'),
    "mac_address": ('"02:00:00:00:00:06"', '""'),
    "advertise_ipv6_address": ("true", "false"),
    "dns_servers": ('["127.0.0.53"]', "[]"),
    "dns_search_domains": ('["corp.test"]', "[]"),
    "dns_options": ('["ndots:3"]', "[]"),
    "extra_hosts": ('["db:127.0.0.9"]', "[]"),
    "volumes": ('["local/a:/a:ro", "../alloc/b:/b", "named:/c"]', "[]"),
    "volume_driver": ('"nfs"\n volumes = ["named:/c"]', '""'),
    "mount": (_MOUNT_BLOCKS, '{\n type = ""\n source = ""\n target = "/a"\n }'),
    "mounts": ('[{ type = "bind", source = "local/a", target = "/a", readonly = true }]', "[]"),
    "devices": (
        '[{ host_path = "/dev/null" }, { host_path = "/dev/zero", container_path = "/dev/z", '
        'cgroup_permissions = "r" }, { host_path = "/dev/full", cgroup_permissions = "" }]',
        "[]",
    ),
    "readonly_rootfs": ("true", "false"),
    "storage_opt": ('{ size = "1G" }', "{}"),
    "privileged": ("true", "false"),
    "cap_add": ('["NET_ADMIN"]', "[]"),
    "cap_drop": ('["all"]\n cap_add = ["chown"]', "[]"),
    "security_opt": ('["no-new-privileges", "seccomp=unconfined"]', "[]"),
    "group_add": ('["77"]', "[]"),
    "pid_mode": ('"host"', '""'),
    "ipc_mode": ('"host"', '""'),
    "uts_mode": ('"host"', '""'),
    "userns_mode": ('"host"', '""'),
    "cgroupns": ('"host"', '""'),
    "sysctl": ('{ kernel_key = "1" }', "{}"),
    "memory_hard_limit": ("48", "0"),
    "cpu_hard_limit": ("true", "false"),
    "cpu_cfs_period": ("500000\n cpu_hard_limit = true", "0\n cpu_hard_limit = true"),
    "cpuset_cpus": ('"0"', '""'),
    "pids_limit": ("50", "0"),
    "shm_size": ("8388608", "0"),
    "oom_score_adj": ("321", "0"),
    "ulimit": ('{\n nofile = "100:200"\n nproc = "50"\n memlock = "-1"\n }', "{}"),
}
# Values and combinations that a driver may treat specially.
SPECIAL = {
    "args-alone": 'command = ""\n args = ["run"]',
    "entrypoint-cleared": 'entrypoint = [""]\n command = "run"',
    "logging-driver": 'logging { driver = "local" }',
    "logging-config": 'logging {\n config { max-size = "1m" }\n }',
    "ports-host": 'ports = ["http"]\n network_mode = "host"',
    "ports-unlisted": "",
    "network_mode-none": 'network_mode = "none"',
    "network_mode-bridge": 'network_mode = "bridge"',
    "network_mode-container": 'network_mode = "container:other"',
    "cap_drop-one": 'cap_drop = ["CAP_CHOWN"]',
    "cap_add-dropped": 'cap_add = ["kill"]\n cap_drop = ["kill"]',
    "memory_hard_limit-low": "memory_hard_limit = 12",
    "pids_limit-negative": "pids_limit = -1",
    "oom_score_adj-negative": "oom_score_adj = -5",
    "ulimit-empty": 'ulimit { nofile = "" }',
    "volumes-empty": 'volumes = [""]',
    "volumes-options": 'volumes = ["local/a/:/a:ro,z"]',
}
_JOB = """
job "{name}" {{
  type = "batch"
  group "main" {{
    restart {{ attempts = 0 }}
    reschedule {{ attempts = 0 }}
    ephemeral_disk {{ size = 10 }}
    {group}
    task "main" {{
      driver = "docker"
      logs {{
        disabled      = true
        max_files     = 1
        max_file_size = 1
      }}
      config {{
        {config}
      }}
      resources {{
        cpu    = 20
        memory = 16
        {resources}
      }}
    }}
  }}
}}
"""


def jobs():
    """By name: `unset`, and `KEY-set` and `KEY-zero` for each key."""
    configs = {"unset": "", **SPECIAL}
    for key, values in KEYS.items():
        for kind, value in zip(("set", "zero"), values, strict=True):
            configs[f"{key}-{kind}"] = f"{key} {'' if value.startswith('{') else '='} {value}"
    numbers = {name: 2000 + index for index, name in enumerate(configs)}  # nothing binds them

    def network(name, more=""):
        return f'network {{\n port "http" {{\n static = {numbers[name]}\n {more}\n }}\n }}'

    return {
        name: _JOB.format(
            name=name,
            config=config if name.startswith("image-") else f'image = "app:1"\n{config}',
            group=network(name, "to = 80") if name.startswith("ports-") else "",
            resources=network(name) if name.startswith("port_map-") else "",
        )
        for name, config in configs.items()
    }


def create_requests(api, bodies):
    """Submit every job. For each, the body that reached the engine, or None if none did."""
    submitted = set()
    for name, hcl in jobs().items():
        try:
            api.post("/v1/jobs", {"Job": api.post("/v1/jobs/parse", {"JobHCL": hcl})})
        except HttpError:
            continue
        submitted.add(name)

    def all_failed():
        listed = api.get("/v1/allocations")
        assert submitted - {a["JobID"] for a in listed if a["ClientStatus"] == "failed"} == set()
        return True

    wait_for(all_failed, "the engine to refuse every container")
    by_job = {dict(v.split("=", 1) for v in body["Env"])["NOMAD_JOB_ID"]: body for body in bodies}
    return {name: by_job.get(name) for name in jobs()}


def main(directory):
    config = directory / "docker.hcl"
    only_docker = CONFIG.read_text().replace('= "raw_exec"', '= "docker"')
    config.write_text(PLUGIN.format(socket=directory / "sock") + only_docker)
    with (
        recording_engine(directory / "sock") as bodies,
        nomad_agent(directory, f"-config={config}") as api,
    ):
        print(json.dumps(create_requests(api, bodies)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
