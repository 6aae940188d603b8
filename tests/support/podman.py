"""A Podman service with a socket and a store of its own."""

import fcntl
import os
import subprocess
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import docker
import psutil

from tests.support import wait_for
from tests.support.drivers import require_root
from tests.support.images import busybox_archive
from tests.support.programs import require_program
from trimtab_agent.host_mounts import unmount_below

# These need no systemd, and no right to raise a limit.
_CONFIG = """
[containers]
default_ulimits = []
init_path = "{init}"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"""
_REGISTRIES = """
[[registry]]
location = "127.0.0.1"
insecure = true
[[registry]]
location = "docker.io"
blocked = true
"""


@dataclass
class Podman:
    socket: Path
    api: docker.APIClient
    run: Callable  # the podman command, on this service's store
    image: str = "localhost/busybox"

    def lose_power(self, details):
        """End a container with nobody to note it, and let Podman find that the host has booted."""
        container = psutil.Process(details["State"]["Pid"])
        for process in (container.parent(), container):
            process.kill()
        wait_for(lambda: not container.is_running() or container.status() == psutil.STATUS_ZOMBIE)
        (self.socket.with_name("tmpdir") / "alive").unlink()
        self.run("ps")

    def plugin(self, settings=""):
        """The block of an agent that uses this service."""
        return f"""
        plugin "nomad-driver-podman" {{
          config {{
            socket_path = "unix://{self.socket}"
            infra_image = "{self.image}"
            {settings}
          }}
        }}
        """


@contextmanager
def podman_service():
    require_root()
    program = require_program("podman")
    with Path(program).open("rb") as lock, TemporaryDirectory() as name:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two services would give out the same addresses.
        home = Path(name)
        socket, config = home / "podman.sock", home / "containers.conf"
        config.write_text(_CONFIG.format(init=require_program("catatonit")))
        command = [program]
        command += [f"--{each}={home / each}" for each in ("root", "runroot", "tmpdir")]
        (registries := home / "registries.conf").write_text(_REGISTRIES)
        env = {"CONTAINERS_CONF": str(config), "CONTAINERS_REGISTRIES_CONF": str(registries)}
        options = {"cwd": home, "env": os.environ | env}

        def run(*words):
            return subprocess.run([*command, *words], **options)

        serve = ["system", "service", "--time=0", f"unix://{socket}"]
        with subprocess.Popen([*command, *serve], **options) as process:
            try:
                wait_for(socket.exists)
                with closing(docker.APIClient(f"unix://{socket}")) as api:
                    service = Podman(socket, api, run)
                    archive = busybox_archive()
                    api.import_image_from_data(archive, service.image, changes=["ENV PATH=/bin"])
                    yield service
            finally:
                process.terminate()
                remove = ["rm", "--all", "--force", "--time=0"]
                # A pause container is refused until those that use its network have gone.
                if run(*remove).returncode:
                    run(*remove)
                process.wait()
                unmount_below(home)
