"""Git artifacts, cloned with the host's git but without the agent's own keys or settings."""

import asyncio
import base64
import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.source import ArtifactSource
from trimtab_agent.confine import Confined

_INHERITED = ("path", "http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")
# The password goes through the environment: a command line is public, and .git/config is kept.
_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$LOGIN_NAME" "$LOGIN_PASSWORD"; }; f'
)
_MESSAGE_BYTES = 2000


async def clone(
    source: ArtifactSource, headers: Mapping[str, str], insecure: bool, tree: Path, max_bytes: int
) -> None:
    """Clone a repository into `tree`. Temporary files are written to the parent of `tree`."""
    ref, depth = source.options.get("ref", ""), source.options.get("depth", "0")
    if ref.startswith("-"):
        raise ArtifactError("the option ref cannot start with a dash")
    if not (depth.isascii() and depth.isdigit()):
        raise ArtifactError("the option depth must be a whole number")
    shallow = [f"--depth={depth}"] if depth.strip("0") else []
    steps = [["clone", "-q", *shallow, "--", source.url, "."]]
    if ref and shallow:
        steps += [["fetch", "-q", *shallow, "origin", ref], ["checkout", "-q", "FETCH_HEAD", "--"]]
    elif ref:
        steps += [["checkout", "-q", ref, "--"]]
    steps += [["submodule", "-q", "update", "--init", "--recursive", *shallow]]

    environment = _environment(source, headers, insecure, tree.parent)
    hidden = [*(source.login or ()), *headers.values()]
    for step in steps:
        if failure := await _run(step, tree, environment, max_bytes):
            for secret in filter(None, hidden):
                failure = failure.replace(secret, "***")
            raise ArtifactError(f"git {step[0]} failed: {failure}", retryable=True)


def _environment(
    source: ArtifactSource, headers: Mapping[str, str], insecure: bool, home: Path
) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if k.lower() in _INHERITED}
    environment |= {
        "HOME": str(home),
        "LC_ALL": "C",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": "http:https:ssh:git",  # for submodules too: never file or ext
        "GIT_SSH_COMMAND": _ssh_command(source, insecure, home),
    }
    settings = [("http.sslVerify", "false")] if insecure else []
    if source.url.startswith(("http://", "https://")):
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(source.url))
        settings += [(f"http.{origin}.extraHeader", f"{k}: {v}") for k, v in headers.items()]
        if source.login:
            settings += [
                ("credential.helper", ""),
                (f"credential.{origin}.helper", _CREDENTIAL_HELPER),
            ]
            environment["LOGIN_NAME"], environment["LOGIN_PASSWORD"] = source.login
    for number, (key, value) in enumerate(settings):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    if any(character in value for value in environment.values() for character in "\0\r\n"):
        raise ArtifactError("a header or a password holds a line break or a NUL character")
    return environment | {"GIT_CONFIG_COUNT": str(len(settings))}


def _ssh_command(source: ArtifactSource, insecure: bool, home: Path) -> str:
    options = ["BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "UpdateHostKeys=no"]
    if insecure:
        options += ["StrictHostKeyChecking=no", f"UserKnownHostsFile={os.devnull}"]
    if encoded := source.options.get("sshkey"):
        try:
            key = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError:
            raise ArtifactError("the option sshkey must be a private key in base64") from None
        Confined(home).write("key", key.rstrip() + b"\n", 0o600)
        options.append(f'IdentityFile="{str(home / "key").replace("%", "%%")}"')
    else:
        options.append("IdentityFile=none")
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{option}" for option in options)])


async def _run(step: list[str], tree: Path, environment: dict[str, str], max_bytes: int) -> str:
    """Run git and enforce the size limit. Returns its error output, or "" if it succeeded."""
    try:
        process = await asyncio.create_subprocess_exec(
            "git",
            *step,
            cwd=tree,
            env=environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise ArtifactError("git is not installed on this node") from None
    except ValueError:
        raise ArtifactError("the source holds a NUL character") from None
    stderr = asyncio.create_task(_stderr_tail(process))
    try:
        while True:
            ended, _ = await asyncio.wait([stderr], timeout=1)
            if 0 < max_bytes < await asyncio.to_thread(_size, tree):
                raise ArtifactError(
                    f"the clone is larger than {max_bytes} bytes (decompression_size_limit)"
                )
            if ended:
                return (stderr.result() or "it gave no reason") if process.returncode else ""
    finally:
        if not stderr.done():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await stderr


async def _stderr_tail(process: asyncio.subprocess.Process) -> str:
    assert process.stderr
    stderr = b""
    while more := await process.stderr.read(_MESSAGE_BYTES):
        stderr = (stderr + more)[-_MESSAGE_BYTES:]
    await process.wait()
    return " ".join(stderr.decode(errors="replace").split())


def _size(tree: Path) -> int:
    size = 0
    for directory, _, names in os.walk(tree):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(directory, name).lstat().st_size
    return size
