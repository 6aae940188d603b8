"""What is fuzzed. Each target takes any bytes, and raises only if trimtab has a fault."""

import asyncio
import bz2
import gzip
import io
import json
import lzma
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from trimtab_agent.artifacts.archives import unpack
from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.confine import Confined
from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import InputKey, InputValue, RenderRequest, framed
from trimtab_server.api.filters import parse_filter
from trimtab_server.state.errors import Refused
from trimtab_shared import hcl
from trimtab_shared.config.client import ArtifactConfig
from trimtab_shared.jobspec import JobError, read_job
from trimtab_shared.link import messages, requests
from trimtab_shared.link.streams import ProtocolError, Streams
from trimtab_shared.model.allocation import (
    AllocReport,
    BoundPort,
    ServiceInstance,
    TaskEvent,
    TaskState,
)
from trimtab_shared.model.node import DriverInfo, HostNetwork, NodeInfo
from trimtab_shared.template_functions import SUPPORTED

ROOT = Path(__file__).parents[2]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]  # the inputs that the fuzzer starts from


def read_hcl(data):
    """As a job file, as a config file, and as one expression. No function may read a file."""
    for read in (
        lambda: messages.encode(read_job(data, "job.hcl").check().job),
        lambda: _evaluate(hcl.parse(data, "agent.hcl", lenient=True)),
        lambda: _evaluate(hcl.parse(b"value = " + data, "value.hcl")),
    ):
        try:
            read()
        except (hcl.HclError, JobError) as refusal:
            str(refusal).encode()  # it must be fit to print


def _evaluate(body):
    for attribute in body.attributes.values():
        attribute.value(hcl.job_scope())
    for block in body.blocks:
        _evaluate(block.body)


def _hcl_seeds():
    files = [path.read_bytes() for path in sorted(ROOT.glob("examples/*.hcl"))]
    as_json = [msgspec.json.encode(read_job(file, "job.hcl").document) for file in files]
    cases = (ROOT / "tests/unit/hcl/expressions.txt").read_bytes().split(b"\n\n")[1:]
    return files + as_json + [case.strip().rpartition(b"\n")[0] for case in cases]


_ITEM = {
    "Name": "web",
    "Count": 3,
    "Load": 0.5,
    "Stop": False,
    "Parent": None,
    "Tags": ("a", "b", 1),
    "Meta": {"team": "web", "": ""},
    "Groups": [{"Name": "main", "Ports": [BoundPort("http", "127.0.0.1", 80)]}],
}


def apply_filter(data):
    try:
        assert parse_filter(data.decode(errors="replace"))(_ITEM) in (True, False)
    except Refused as refusal:
        str(refusal).encode()  # it must be fit to print


def _filter_seeds():
    return [
        b'Name == "w\\u0065b" and not (Meta["team"] matches `^w(e|b)+` or "a" in Tags)',
        b"any Groups as i, group { all group.Ports as port { port.2 != 80 } }",
        b'"/Meta/team" is not empty and Parent is nil and 1 not in Tags',
        b"Count == 3 and Load != -1.5 and Stop == false and Name not contains x",
    ]


def render_template(data):
    """Render as an agent does: once to learn the inputs, and again with them."""
    first = render(RenderRequest(data, environment={"GREETING": "hello"}))
    variable = requests.VariableValue("default", "nomad/jobs", 1, 2, {"user": "web", "count": "3"})
    service = ServiceInstance("web", "127.0.0.1", 80, ("tag",))
    entry = requests.CatalogueEntry("id", "default", "web", "id", "id", "node", "dc1", service)
    value = InputValue(requests.Input((entry,), (variable,)), content=b"text\xff")
    values: dict[InputKey, InputValue] = dict.fromkeys(first.awaited, value)
    assert framed(first)
    if values:
        assert framed(render(RenderRequest(data, values=values, strict=True)))


def _template_seeds():
    cases = json.loads((ROOT / "tests/unit/taskfiles/nomad_outputs.json").read_text())
    # These take seconds by design, to generate or stretch a key.
    names = sorted(name for name in SUPPORTED if not re.search("_gen|Password", name))
    return [case["template"].encode() for case in cases] + [
        f'{{{{ {name} 2 "a" }}}}'.encode() for name in names
    ]


def receive_messages(data):
    """Decode the parts between `|||` for each side, and deliver the frames of streams."""
    for decoder, dialled in ((messages.to_server, False), (messages.to_agent, True)):
        asyncio.run(_receive(decoder, dialled, data.split(b"|||")))


async def _receive(decoder, dialled, parts):
    async def echo(request, stream):
        async for value in stream.values(requests.ExecInput):
            await stream.write(value)

    streams = Streams(messages.encode, echo, dialled=dialled)
    with suppress(ProtocolError), streams.open(requests.ReadHostUsage()):
        for part in parts:
            try:
                message = messages.decode(decoder, part)
            except msgspec.DecodeError:
                continue
            assert decoder.decode(messages.encode(message)) == message
            if isinstance(message, messages.Frame):
                streams.receive(message)
                await asyncio.sleep(0)
    streams.abort()


def _link_seeds():
    node = NodeInfo(
        id="id",
        name="node",
        drivers={"docker": DriverInfo()},
        networks={"default": HostNetwork("127.0.0.1")},
    )
    stamp, port = messages.Stamp("cluster", 1, 2), BoundPort("http", "127.0.0.1", 80)
    assign = messages.Assign(
        jobs={1: messages.AssignedJob(0, msgspec.Raw(messages.encode({"ID": "web"})))},
        allocations=(messages.Assignment("id", 1, "main", 0, True, (port,)),),
        stamp=stamp,
    )
    tasks = messages.encode({"main": TaskState("running", events=(TaskEvent("Started", 1),))})
    services = (ServiceInstance("web", "127.0.0.1", 80),)
    report = AllocReport("id", "running", services=services, tasks=tasks)
    conversations = [
        [messages.Hello(protocol=1, node=node, secret="s", process="p", seen=stamp)],
        [messages.Heartbeat(), messages.StatusReport((report,))],
        [messages.Welcome(cluster="cluster", heartbeat_interval=1), assign],
    ]
    for number in (1, 2):
        data = messages.Data(number, messages.encode(requests.ExecInput()))
        request = messages.Open(number, requests.Exec("id", "main", ("sh",)))
        conversations.append([request, data, messages.Credit(number, 1), messages.Close(number)])
    return [b"|||".join(map(messages.encode, each)) for each in conversations]


_EXTENSIONS = ("tar", "zip", "tar.gz", "tar.bz2", "tar.xz", "gz")
_LIMITS = ArtifactConfig(decompression_size_limit=1 << 20, decompression_file_count_limit=32)


def unpack_archive(data):
    """The first byte chooses the format. Nothing may change outside the destination."""
    extension, content = _EXTENSIONS[sum(data[:1]) % len(_EXTENSIONS)], data[1:]
    with TemporaryDirectory() as directory:
        archive, destination = Path(directory, "archive"), Path(directory, "destination")
        content = _with_checksums(content) if extension == "tar" else content
        archive.write_bytes(content)
        destination.mkdir()
        with suppress(ArtifactError, OSError):
            unpack(archive, extension, "file", Confined(destination), _LIMITS, lambda: None)
        assert set(Path(directory).iterdir()) == {archive, destination}
        assert archive.read_bytes() == content


def _with_checksums(tar):
    """Correct each header's checksum, or nearly every change would be refused for that."""
    fixed = bytearray(tar)
    for at in range(0, len(tar) - 511, 512):
        if tar[at + 257 : at + 262] == b"ustar":
            fixed[at + 148 : at + 156] = b" " * 8
            fixed[at + 148 : at + 155] = b"%06o\0" % sum(fixed[at : at + 512])
    return bytes(fixed)


def _archive_seeds():
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("dir/", "")
        archive.writestr("dir/é", "text" * 9, zipfile.ZIP_DEFLATED)
        link = zipfile.ZipInfo("link")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr(link, "dir")
    pax, gnu = _tar(tarfile.PAX_FORMAT), _tar(tarfile.GNU_FORMAT)
    packed = (gzip.compress(pax), bz2.compress(pax), lzma.compress(pax), gzip.compress(b"text"))
    return [b"\0" + gnu] + [
        bytes([kind]) + content for kind, content in enumerate((pax, zipped.getvalue(), *packed))
    ]


def _tar(format):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format) as archive:
        for name, kind, target in (
            ("dir", tarfile.DIRTYPE, ""),
            ("link", tarfile.SYMTYPE, "dir"),
            ("link/file", tarfile.REGTYPE, ""),
            ("é" * 60, tarfile.LNKTYPE, "dir/file"),
            ("up", tarfile.SYMTYPE, ".."),
            ("up/outside", tarfile.REGTYPE, ""),
        ):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mtime = kind, target, 1.5 if target else 1
            member.size = 4 if member.isfile() else 0
            archive.addfile(member, io.BytesIO(b"text"))
        return output.getvalue() + bytes(1024)


TARGETS = {
    "hcl": Target(read_hcl, _hcl_seeds),
    "filters": Target(apply_filter, _filter_seeds),
    "templates": Target(render_template, _template_seeds),
    "link": Target(receive_messages, _link_seeds),
    "archives": Target(unpack_archive, _archive_seeds),
}
