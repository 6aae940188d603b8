"""An image for tasks, made with no registry."""

import fcntl
import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.programs import require_program

_FILES = {
    "etc/passwd": b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
}


def busybox_image(engine):
    """The name of an image of this host's busybox. It is kept for the next run."""
    program, archive = require_program("busybox"), busybox_archive()
    repository, tag = "trimtab-test/busybox", hashlib.sha256(archive).hexdigest()[:12]
    with Path(program).open("rb") as lock:  # A second import would take the first one's name.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not engine.images.list(f"{repository}:{tag}"):
            engine.api.import_image_from_data(archive, repository, tag, changes=["ENV PATH=/bin"])
    return f"{repository}:{tag}"


def busybox_archive():
    """A root file system, as a tar archive."""
    program = require_program("busybox")
    if subprocess.run(["ldd", program], capture_output=True).returncode == 0:
        pytest.skip("needs a statically linked busybox (Debian's busybox-static)")
    applets = subprocess.check_output([program, "--list"], text=True).split()
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:

        def add(name, content=b"", **fields):
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(content), **fields}.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO(content))

        for name, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
            add(name, type=tarfile.DIRTYPE, mode=mode)
        add("bin/busybox", Path(program).read_bytes(), mode=0o755)
        for applet in sorted(set(applets) - {"busybox"}):
            add(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        for name, content in _FILES.items():
            add(name, content)
    return output.getvalue()
