"""Builds the wheel and the Debian package, for this machine's release and architecture."""

import argparse
import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
_DEBIAN = ROOT / "packaging/debian"
_ENVIRONMENT = Path("opt/trimtab")
_EXTRAS = "aws,postgres"
# The services that trimtab calls, and those that boto3 gets credentials from. The descriptions of
# the other 400 would be two fifths of the package's files.
_AWS_SERVICES = ("autoscaling", "sqs", "signin", "sso", "sso-oidc", "sts")
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
# The environment links to its interpreter, so that must be one that the package can depend on.
_PYTHON = Path("/usr/bin/python3").resolve()
# -I keeps a user's PYTHONPATH and packages out.
_LAUNCHER = f"""#!/{_ENVIRONMENT}/bin/python -I
from trimtab_cli.main import main

main()
"""
# The files that are copied: a pattern, and the directory that they go to.
_COPIES = {
    "systemd/*.service": "usr/lib/systemd/system",
    "packaging/trimtab.hcl": "usr/share/trimtab",
    "docs/images/*": "usr/share/doc/trimtab/images",
    "CHANGELOG.md": "usr/share/doc/trimtab",
    "README.md": "usr/share/doc/trimtab",
    "docs/*.md": "usr/share/doc/trimtab",
    "packaging/cloud-init.yaml": "usr/share/doc/trimtab/examples",
    "examples/*.hcl": "usr/share/doc/trimtab/examples",
}
_COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/trimtab",
    "fish": "usr/share/fish/vendor_completions.d/trimtab.fish",
    "zsh": "usr/share/zsh/vendor-completions/_trimtab",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="default: dist")
    parser.add_argument("--revision", default="1", help="the Debian revision; default: 1")
    arguments = parser.parse_args()
    if not (shutil.which("dpkg-deb") and _PYTHON.exists()):
        sys.exit("The package is built on Debian or Ubuntu, with its python3 installed.")
    os.umask(0o022)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="trimtab-package-") as scratch:
        wheel = _build_wheel(Path(scratch))
        tree = Path(scratch, "tree")
        _add_environment(tree, wheel)
        _add_files(tree)
        version = f"{wheel.name.split('-')[1]}-{arguments.revision}"
        print(shutil.copy(wheel, arguments.output))
        print(_pack(tree, version, arguments.output))


def _build_wheel(directory: Path) -> Path:
    _run(*_PIP, "wheel", "--no-deps", f"--wheel-dir={directory}", ROOT)
    (wheel,) = directory.glob("*.whl")
    return wheel


def _add_environment(tree: Path, wheel: Path) -> None:
    environment = tree / _ENVIRONMENT
    python = environment / "bin/python"
    _run(_PYTHON, "-m", "venv", "--without-pip", environment)
    pins = f"--constraint={ROOT / 'constraints.txt'}"
    _run(*_PIP, f"--python={python}", "install", "--no-compile", pins, f"{wheel}[{_EXTRAS}]")

    # These name the directory that they were built in.
    for script in environment.glob("bin/*"):
        if not script.is_symlink():
            script.unlink()
    for origin in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin.unlink()
    _write(environment / "pyvenv.cfg", f"home = {_PYTHON.parent}\n")
    for tests in list(environment.glob("lib/*/site-packages/numpy/**/tests")):
        shutil.rmtree(tests)
    for service in environment.glob("lib/*/site-packages/botocore/data/*/"):
        if service.name not in _AWS_SERVICES:
            shutil.rmtree(service)

    # The server cannot write bytecode, and would compile everything at each start.
    _run(python, "-m", "compileall", "-q", "-j0", "-s", tree, "-p", "/", environment / "lib")


def _add_files(tree: Path) -> None:
    _write(tree / "usr/bin/trimtab", _LAUNCHER, mode=0o755)
    copy_files(tree)
    # The packaged program describes itself, so the page is that of this version.
    page = _run(tree / _ENVIRONMENT / "bin/python", "-EB", ROOT / "scripts/man_page.py")
    _write(tree / "usr/share/man/man1/trimtab.1.gz", gzip.compress(page.encode(), mtime=0))
    for shell, path in _COMPLETIONS.items():
        program = (tree / _ENVIRONMENT / "bin/python", "-I", tree / "usr/bin/trimtab")
        _write(tree / path, _run("env", f"_TRIMTAB_COMPLETE={shell}_source", *program))


def copy_files(tree: Path) -> None:
    places = {
        source: tree / directory / source.name
        for pattern, directory in _COPIES.items()
        for source in ROOT.glob(pattern)
    }
    for source, place in places.items():
        is_page = source.suffix == ".md"
        _write(place, _with_links_moved(source, places) if is_page else source.read_bytes())


def _with_links_moved(page: Path, places: dict[Path, Path]) -> str:
    """The page's text, with each link leading to where the package puts its target."""
    places = {source.parent: place.parent for source, place in places.items()} | places

    def move(link: re.Match[str]) -> str:
        target = places.get((page.parent / link[1]).resolve())
        return f"]({os.path.relpath(target, places[page].parent)}" if target else link[0]

    return re.sub(r"\]\(([\w./-]+)(?=[#)])", move, page.read_text())


def _pack(tree: Path, version: str, output: Path) -> Path:
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    names = {path: path.relative_to(tree) for path in files}
    architecture = _run("dpkg", "--print-architecture").strip()
    control = Template((_DEBIAN / "control").read_text()).substitute(
        version=version,
        architecture=architecture,
        python=_PYTHON.name,
        kibibytes=sum(path.stat().st_size for path in files) // 1024,
    )
    sums = (f"{hashlib.md5(path.read_bytes()).hexdigest()}  {names[path]}\n" for path in files)
    _write(tree / "DEBIAN/control", control)
    _write(tree / "DEBIAN/md5sums", "".join(sums))
    for script in ("postinst", "prerm", "postrm"):
        _write(tree / "DEBIAN" / script, (_DEBIAN / script).read_text(), mode=0o755)
    package = output / f"trimtab_{version}_{architecture}.deb"
    _run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", tree, package)
    return package


def _write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}This failed: {' '.join(map(str, command))}")
    return done.stdout


if __name__ == "__main__":
    main()
