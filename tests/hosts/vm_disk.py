"""A virtual machine's disk: the hosts' image, with a kernel and trimtab's package installed."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support import require_program

_CUSTOMIZE = Path(__file__).with_name("vm") / "customize"


class Disk(NamedTuple):
    image: Path
    kernel: Path
    ssh_key: Path


def make_disk(directory, engine, host_image, deb, packages, files):
    """`packages` are further Debian packages, and `files` has the text for each further path."""
    root = directory / "root"
    root.mkdir(mode=0o755)
    disk = Disk(directory / "disk.img", directory / "kernel", directory / "ssh-key")
    container = engine.containers.create(host_image, "true")
    try:
        _run(
            "bash", "-o", "pipefail", "-c", 'docker export "$0" | tar -xC "$1"', container.id, root
        )
    finally:
        container.remove()
    _run("unshare", "--mount", _CUSTOMIZE, root, deb, *packages)
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    (kernel,) = root.glob("boot/vmlinuz-*")
    shutil.move(kernel, disk.kernel)
    shutil.copy(root / "root/.ssh/id_ed25519", disk.ssh_key)
    _run(require_program("mke2fs"), "-q", "-t", "ext4", "-d", root, disk.image, "4G")
    shutil.rmtree(root)
    return disk


def _run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
