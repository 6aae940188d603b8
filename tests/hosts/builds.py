"""What the hosts are made of: an image of Debian, and trimtab's package."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import require_program

ROOT = Path(__file__).parents[2]
_RECIPE = Path(__file__).with_name("image")
_PACKAGES = (
    "bash-completion bubblewrap ca-certificates dbus docker-registry docker.io iproute2 iptables "
    "openssh-client openssh-server procps python3 systemd systemd-sysv"
)


def host_image(engine):
    """The name of an image of this machine's Debian release. It is kept for the next run."""
    recipe = b"".join(path.read_bytes() for path in sorted(_RECIPE.iterdir()))
    release = Path("/etc/debian_version").read_bytes()
    digest = hashlib.sha256(recipe + release + _PACKAGES.encode()).hexdigest()
    name = f"trimtab-test/host:{digest[:12]}"
    if not engine.images.list(name):
        with TemporaryDirectory() as directory:
            archive = Path(directory, "host.tar")
            _bootstrap(archive)
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
            _run("docker", "import", "-c", "ENV container=docker", "-c", path, archive, name)
    return name


def _bootstrap(archive):
    """Build a Debian system from the same package sources as this machine's."""
    apt = Path("/etc/apt")
    sources = [apt / "sources.list", apt / "sources.list.d/debian.sources"]
    options = _run("apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date")
    options += _run("apt-config", "dump", "Acquire::http", "Acquire::https")
    _run(
        require_program("mmdebstrap"),
        "--variant=apt",
        f"--include={_PACKAGES}",
        *(f"--aptopt={option}" for option in options.splitlines()),
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        f"--customize-hook={_RECIPE / 'customize'}",
        _run("sh", "-c", '. /etc/os-release; printf %s "$VERSION_CODENAME"'),
        archive,
        *(source for source in sources if source.exists()),
    )


def package(directory, source=ROOT, revision=1):
    """The path of a new .deb, built by the source tree's own script."""
    require_program("dpkg-deb")
    script = source / "packaging/build.py"
    _run(sys.executable, script, f"--output={directory}", f"--revision={revision}")
    (deb,) = directory.glob("trimtab_*.deb")
    return deb


def next_revision(deb):
    """Repack as a later revision with another default config file: quicker than a second build."""
    tree, later = deb.with_name("tree"), deb.with_name(deb.name.replace("-1_", "-2_"))
    _run("dpkg-deb", "--raw-extract", deb, tree)
    _run("sed", "-i", "/^Version:/s/-1$/-2/", tree / "DEBIAN/control")
    (starter,) = tree.rglob("trimtab.hcl")
    starter.write_text(starter.read_text() + "# later\n")
    _run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z1", "--build", tree, later)
    shutil.rmtree(tree)
    return later


def _run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr[-4000:]}"
    return done.stdout
