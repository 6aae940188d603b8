"""Finding and removing a test's tasks by their directory, since tasks outlive their agent."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import docker
import psutil

from trimtab_agent.cgroups import Cgroup
from trimtab_agent.cgroups.tasks import destroy
from trimtab_agent.host_mounts import unmount_below


def task_processes(directory):
    """The processes of the tasks whose allocation directories are under `directory`.

    A task counts as running just before it has its environment variables, and shows none during an
    exec. So its main process is also recognised by its parent, the shim.
    """
    inside = f"{directory}/"
    every = [(p, p.info["environ"] or {}) for p in psutil.process_iter(["environ", "ppid"])]
    shims = {
        process.pid
        for process, env in every
        if "_TRIMTAB" in env and any(value.startswith(inside) for value in env.values())
    }
    return [
        process
        for process, env in every
        if env.get("NOMAD_ALLOC_DIR", "").startswith(inside)
        or (process.info["ppid"] in shims and is_alive(process))
    ]


def dns_processes(directory):
    """The DNS processes of the agents under `directory`. They outlive their agent too."""
    every = ((p, p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    ours = (p for p, line in every if "trimtab_agent.dns.process" in line)
    return [p for p in ours if Path(p.info["cmdline"][-1]).is_relative_to(directory)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def names(processes):
    """The names of those processes that still exist."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.append(process.name())
    return found


def task_containers(engine, directory, node_ids=(), stopped=True):
    """The containers that mount something under `directory`, or carry the ID of one of the nodes.

    Each is the summary that `docker ps` is made from.
    """
    return [
        container
        for container in engine.api.containers(all=stopped)
        if any(Path(mount["Source"]).is_relative_to(directory) for mount in container["Mounts"])
        or set(node_ids) & set((container["Labels"] or {}).values())
    ]


def _remove_cgroup(cgroup):
    with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop.
        thread.submit(asyncio.run, destroy(cgroup)).result()


def remove_tasks(directory, node_ids=()):
    # A task may fork while this goes on.
    while processes := task_processes(directory) + dns_processes(directory):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    for record in Path(directory).glob("**/alloc/.*/*/run.json"):
        with suppress(OSError, ValueError, KeyError):
            if paths := json.loads(record.read_bytes())["cgroup"]:
                _remove_cgroup(Cgroup({name: Path(path) for name, path in paths.items()}))
    unmount_below(Path(directory))
    try:
        engine = docker.from_env()
    except docker.errors.DockerException:
        return
    with closing(engine):
        for container in task_containers(engine, directory, node_ids):
            with suppress(docker.errors.APIError):  # It is gone, or is being removed.
                engine.api.remove_container(container["Id"], force=True, v=True)
