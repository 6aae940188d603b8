import base64
import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import ssl
import subprocess
import threading
from tarfile import CHRTYPE, LNKTYPE, SYMTYPE

import psutil
import pytest
import uvloop

from tests.support import require_program
from tests.support.leftovers import names
from tests.unit.taskfiles.origin import git, serving, tar, zipped
from tests.unit.taskfiles.support import contents
from trimtab_agent.artifacts import ArtifactError, fetch
from trimtab_agent.artifacts.source import parse_source
from trimtab_shared.config.client import ArtifactConfig
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import Artifact

TREE = {"app/bin/run": b"run", "app/README": b"read"}


@pytest.fixture
def origin(tmp_path):
    with serving(tmp_path / "repositories") as origin:
        yield origin


@pytest.fixture
def repository(origin):
    require_program("git")
    path = origin.repository("app", {"conf/a": "one", "top": "top"})
    git(path, "tag", "v1")
    origin.repository("app", {"conf/a": "two"})
    return f"git::{origin.url}/git/app"


@pytest.fixture
def get(alloc):
    """Fetch, and return the files in the task's directory."""

    def get(source, limits=None, **fields):
        artifact, task_dir = Artifact(source=source, **fields), alloc / "web"
        config = ArtifactConfig(**limits or {})

        def interpolate(text):
            return text.replace("${V}", "1")

        uvloop.run(fetch(artifact, task_dir, alloc, interpolate, config, (1234, 1235)))
        return {path: data for path, data in contents(task_dir).items() if "/.git/" not in path}

    return get


@pytest.fixture
def fetch_error(alloc, get):
    """Expect a fetch to fail, and return the error. Nothing may be left behind."""

    def fetch_error(source, cause, **fields):
        before = contents(alloc)
        with pytest.raises(ArtifactError, match=cause) as raised:
            get(source, **fields)
        assert contents(alloc) == before
        return raised.value

    return fetch_error


def test_a_plain_file_with_headers_and_a_query(origin, get):
    origin.pages["/v1/a%20b"] = b"body"
    source = origin.url + "/v${V}/a b?sig=%2Fx%3d&archive=false"
    assert get(source, headers={"X-Token": "t${V}"}, options={"x": "a&b"}) == {"local/a b": b"body"}
    path, headers = origin.requests[0]
    assert (path, headers["X-Token"]) == ("/v1/a%20b?sig=%2Fx%3d&x=a%26b", "t1")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.tar", tar(TREE)),
        ("a.tar.gz", tar(TREE, "gz")),
        ("a.tgz", tar(TREE, "gz")),
        ("a.tar.bz2", tar(TREE, "bz2")),
        ("a.tar.xz", tar(TREE, "xz")),
        ("a.zip", zipped(TREE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_are_unpacked(origin, get, fetch_error, name, body):
    origin.pages[f"/{name}"] = body
    assert get(f"{origin.url}/{name}") == {f"local/{path}": data for path, data in TREE.items()}
    origin.pages[f"/{name}"] = body[: min(len(body) // 2, 514)]
    fetch_error(f"{origin.url}/{name}", "not a valid .* archive")


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_single_files_are_decompressed(origin, get, ending, module):
    origin.pages[f"/a.{ending}"] = module.compress(b"body")
    assert get(f"{origin.url}/a.{ending}") == {"local/a": b"body"}


def test_modes_and_options(origin, get, fetch_error):
    origin.pages |= {"/one.zip": zipped({"d/x": b"x"}), "/tree": tar(TREE, "gz"), "/": b"index"}
    one, tree = f"{origin.url}/one.zip", f"{origin.url}/tree"
    assert get(one, mode="file", destination="bin/tool")["bin/tool"] == b"x"
    assert get(one, options={"archive": "false"})["local/one.zip"] == origin.pages["/one.zip"]
    assert get(f"{tree}//*/bin?archive=tgz", mode="dir", destination="/b")["b/run"] == b"run"
    assert get(f"{origin.url}/?filename=i", destination="${NOMAD_SECRETS_DIR}")["secrets/i"]
    fetch_error(f"{tree}?archive=tgz", "needs one regular file, and it holds 2", mode="file")
    fetch_error(f"{tree}//../..?archive=tgz", "matches 0")
    fetch_error(f"{tree}?archive=rar", "rar archives cannot be unpacked")
    fetch_error(tree, "needs an archive", mode="dir")
    fetch_error(f"{tree}?filename=../x", "names no file")


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512"])
def test_checksums(origin, get, fetch_error, algorithm):
    right, wrong = (hashlib.new(algorithm, body).hexdigest() for body in (b"body", b"other"))
    origin.pages |= {
        "/a": b"body",
        "/gnu": f"{wrong}  b\n{right} *./a\n".encode(),
        "/bsd": f"X (b) = {wrong}\nX (a) = {right}\n".encode(),
        "/lacking": f"{right}  b\n".encode(),
    }
    source = f"{origin.url}/a?checksum="
    fetch_error(f"{source}{algorithm}:{wrong}", f"checksum is {right}, not {wrong}")
    fetch_error(f"{source}{algorithm}:12", "the right number")
    fetch_error(f"{source}file:{origin.url}/lacking", "no line for a")
    fetch_error(f"{source}file:file:///sums", "file:// is not supported")
    for checksum in (f"{algorithm}:{right.upper()}", right, f"file:{origin.url}/gnu"):
        assert get(source + checksum) == {"local/a": b"body"}
    assert get(f"{source}file:{origin.url}/bsd") == {"local/a": b"body"}


def test_links_and_permissions_in_an_archive(origin, get, alloc):
    members = {"a": b"a", "d/soft": (SYMTYPE, "../a"), "hard": (LNKTYPE, "a"), "dev": (CHRTYPE, "")}
    origin.pages["/a.tar"] = tar(members, mode=0o4755)
    assert get(f"{origin.url}/a.tar") == {"local/a": b"a", "local/hard": b"a"}
    assert (alloc / "web/local/d/soft").read_bytes() == b"a"
    status = (alloc / "web/local/a").stat()
    assert (status.st_mode & 0o7777, status.st_uid) == (0o755, os.geteuid())
    assert not (alloc / "web/local/dev").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_chown(origin, get, alloc):
    origin.pages["/a.tar"] = tar(TREE)
    get(f"{origin.url}/a.tar", chown=True, destination="local/new")
    owners = {(p.stat().st_uid, p.stat().st_gid) for p in (alloc / "web/local").rglob("*")}
    assert owners == {(1234, 1235)}


def test_an_archive_entry_cannot_escape(origin, fetch_error, outside):
    for members in (
        {"../../../../../outside/file": b"x"},
        {str(outside / "file"): b"x"},
        {"link": (SYMTYPE, str(outside)), "link/file": b"x"},
        {"link": (SYMTYPE, str(outside / "file")), "./link": b"x"},
        {"link": (SYMTYPE, str(outside / "file")), "hard": (LNKTYPE, "link")},
        {"d/up": (SYMTYPE, ".."), "link": (SYMTYPE, "d/up/.."), "link/file": b"x"},
        {"hard": (LNKTYPE, "../../../../../outside/file")},
    ):
        origin.pages["/a.tar"] = tar(members)
        assert not fetch_error(f"{origin.url}/a.tar", "leads out").retryable
    origin.pages["/a.zip"] = zipped({"../x": b"x"})
    fetch_error(f"{origin.url}/a.zip", "leads out")


def test_an_absolute_link_is_kept_and_nothing_is_written_through_it(origin, get, alloc, outside):
    before = contents(outside)
    origin.pages["/venv.tar"] = tar({"bin/python": (SYMTYPE, str(outside)), "lib": b"lib"})
    origin.pages["/later.tar"] = tar({"bin/python/file": b"x"})
    for _ in range(2):  # as when a later artifact has failed, and all are fetched again
        assert get(f"{origin.url}/venv.tar")["local/lib"] == b"lib"
    assert (alloc / "web/local/bin/python").readlink() == outside
    with pytest.raises(ArtifactError, match="leads out"):
        get(f"{origin.url}/later.tar")
    assert contents(outside) == before


def test_a_destination_cannot_escape(origin, fetch_error, alloc, outside):
    origin.pages["/file"] = b"x"
    (alloc / "web/local/link").symlink_to(outside)
    (alloc / "web/local/file").symlink_to(outside / "file")
    for destination in ("../../outside", "local/link", "local", "../other/local"):
        fetch_error(f"{origin.url}/file", "leads (out|into a private)", destination=destination)


def test_local_files_are_refused_as_sources(origin, fetch_error, outside):
    origin.pages["/a"] = lambda to: to.reply(302, headers={"Location": f"file://{outside}/file"})
    fetch_error(f"{origin.url}/a", "redirects to something other than http")
    for source in (
        *(f"{outside}/file", f"file://{outside}/file", f"file::{outside}", f"git::{outside}"),
        *(f"git::file://{outside}", "git::ext::true", "git::../outside", "s3::bucket/key"),
    ):
        assert not fetch_error(source, "not supported|not a URL").retryable


def test_limits(origin, fetch_error):
    released = threading.Event()
    origin.pages |= {
        "/large": bytes(2000),
        "/unsized": lambda to: to.reply(200, bytes(2000), {"Connection": "close"}),
        "/bomb.gz": gzip.compress(bytes(3_000_000)),
        "/many.zip": zipped({str(number): b"" for number in range(4)}),
        "/header.tgz": tar({"a" * 3_000_000: b""}, "gz"),
        "/slow": lambda _: released.wait(),
    }
    for page, limit, value in (
        ("large", "http_max_size", 1000),
        ("unsized", "http_max_size", 1000),
        ("bomb.gz", "decompression_size_limit", 1_000_000),
        ("many.zip", "decompression_file_count_limit", 3),
    ):
        assert not fetch_error(f"{origin.url}/{page}", limit, limits={limit: value}).retryable
    fetch_error(f"{origin.url}/header.tgz", "a header is too long")
    limits = {"http_read_timeout": SECOND // 10}
    assert fetch_error(f"{origin.url}/slow", "http_read_timeout", limits=limits).retryable
    released.set()


def test_errors_say_whether_to_retry_and_hold_no_credentials(origin, get, fetch_error, free_ports):
    origin.login = "me:hunter2/"
    origin.pages |= {
        "/a": b"a",
        "/busy": lambda to: to.reply(503),
        "/cut": lambda to: to.reply(200, b"a", {"Content-Length": 9}),
        "/loop": lambda to: to.reply(302, headers={"Location": "/loop?hunter2"}),
    }
    base = origin.url.replace("//", "//me:hunter2%2F@")
    for source, cause, retryable in (
        (f"{base}/missing", "status 404", True),
        (f"{base}/busy", "status 503", True),
        (f"{base}/cut", "broke off", True),
        (f"{base}/loop", "too many times", False),
        (f"{base}/a".replace("me:", "you:"), "status 401", True),
        (f"{base}/a".replace("%2F", "/"), "not a valid URL", False),
    ):
        error = fetch_error(f"{source}?token=hunter2", cause)
        assert (error.retryable, "hunter2" in str(error)) == (retryable, False)
    fetch_error(f"{base}/a", "header is not valid", headers={"X": "a\r\nY: b"})
    assert get(f"{base}/a") == {"local/a": b"a"}
    closed = base.replace(f":{origin.server_port}", f":{free_ports[0]}")
    assert fetch_error(f"{closed}/a", "cannot connect").retryable


def test_certificates_are_checked_unless_insecure(tmp_path, get, fetch_error):
    require_program("openssl")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(tmp_path, tls) as origin:
        origin.pages["/a"] = b"a"
        fetch_error(f"{origin.url}/a", "certificate was refused: self.signed")
        assert get(f"{origin.url}/a", insecure=True) == {"local/a": b"a"}


@pytest.mark.parametrize(
    ("written", "url", "subdirectory"),
    [
        ("github.com/o/r", "https://github.com/o/r.git", ""),
        ("github.com/o/r.git//a/b?ref=v1", "https://github.com/o/r.git", "a/b"),
        ("github.com/o/r/a", "https://github.com/o/r.git", "a"),
        ("git@example.invalid:o/r.git//a/", "git@example.invalid:o/r.git", "a"),
        ("git::ssh://git:pw@example.invalid:2/r", "ssh://git@example.invalid:2/r", ""),
    ],
)
def test_spellings_of_git_sources(written, url, subdirectory):
    source = parse_source(written, {})
    assert (source.getter, source.url, source.subdirectory) == ("git", url, subdirectory)


def test_git_refs_depth_and_subdirectories(origin, repository, get, fetch_error, alloc):
    first = git(origin.repositories / "app", "rev-parse", "v1")
    assert get(repository) == {"local/conf/a": b"two", "local/top": b"top"}
    for query in ("ref=v1", f"ref={first[:8]}", "ref=v1&depth=1", f"ref={first}&depth=1"):
        assert get(f"{repository}//conf?{query}", destination=query)[f"{query}/a"] == b"one"
    get(repository, options={"depth": "1"}, destination="shallow")
    assert git(alloc / "web/shallow", "rev-list", "--count", "HEAD") == "1"
    assert get(f"{repository}/top", mode="file", destination="file")["file"] == b"top"
    assert fetch_error(f"{repository}?ref=nothing", "git checkout failed").retryable
    assert fetch_error(f"{repository}-nothing", "not found").retryable
    fetch_error(f"{repository}?ref=--help", "cannot start with a dash")
    fetch_error(repository, "decompression_size_limit", limits={"decompression_size_limit": 100})


def test_a_git_password_is_used_and_not_kept(origin, repository, get, fetch_error, alloc):
    origin.login = "me:hunter2 '$x"
    assert get(repository.replace("//", "//me:hunter2%20'$x@"))["local/top"] == b"top"
    assert not any(b"hunter2" in data for data in contents(alloc).values())
    error = fetch_error(repository.replace("//", "//me:hunter3@"), "Authentication failed")
    assert (error.retryable, "hunter3" in str(error)) == (True, False)


def test_a_repository_cannot_reach_the_host(origin, repository, get, fetch_error, outside):
    origin.repository("links", {"link": (outside,)})
    fetch_error(repository.replace("app", "links//link"), "matches 0")

    local = origin.repositories / "app"
    parent = origin.repository("parent", {"x": "x"})
    git(parent, "-c", "protocol.file.allow=always", "submodule", "add", str(local), "sub")
    git(parent, "commit", "-m", "local")
    fetch_error(repository.replace("app", "parent"), "transport 'file' not allowed")
    git(parent, "submodule", "set-url", "sub", "../app")
    git(parent, "commit", "-am", "remote")
    assert get(repository.replace("app", "parent"))["local/sub/top"] == b"top"


def test_git_is_ended_at_its_timeout(origin, fetch_error):
    require_program("git")
    released = threading.Event()
    origin.pages["/slow/info/refs"] = lambda _: released.wait()
    limits = {"git_timeout": SECOND // 2}
    assert fetch_error(f"git::{origin.url}/slow", "git_timeout", limits=limits).retryable
    assert not [name for name in names(psutil.Process().children(True)) if "git" in name]
    released.set()


def test_git_gives_ssh_the_jobs_key_and_no_other(origin, repository, get, tmp_path, monkeypatch):
    """A fake ssh records how the real one reads its arguments, then serves the clone."""
    require_program("ssh")
    (tmp_path / "ssh").write_text(f"""#!/bin/sh
        {shutil.which("ssh")} -G "$@" > {tmp_path}/settings
        cat "$(sed -n 's/^identityfile //p' {tmp_path}/settings)" > {tmp_path}/key
        exec git upload-pack {origin.repositories}/app
    """)
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    files = get("git@127.0.0.1:app", options={"sshkey": base64.b64encode(b"KEY").decode()})
    assert files == {"local/conf/a": b"two", "local/top": b"top"}
    assert (tmp_path / "key").read_text() == "KEY\n"
    settings = (tmp_path / "settings").read_text().splitlines()
    assert {"identitiesonly yes", "batchmode yes", "identityagent none"} <= set(settings)
