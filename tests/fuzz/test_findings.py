"""Inputs that were once accepted, or refused with an internal error."""

import tarfile

import msgspec
import pytest

from trimtab_agent.artifacts.archives import unpack
from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.confine import Confined
from trimtab_shared.config.client import ArtifactConfig
from trimtab_shared.link import messages
from trimtab_shared.model.allocation import AllocReport


def tar_member(kind):
    member = tarfile.TarInfo("name")
    member.type = kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_long_chain_of_tar_headers_is_refused(tmp_path, kind):
    archive, destination = tmp_path / "archive", tmp_path / "destination"
    archive.write_bytes(tar_member(kind) * 1500 + tar_member(tarfile.REGTYPE) + bytes(1024))
    destination.mkdir()
    with pytest.raises(ArtifactError, match="too many headers"):
        unpack(archive, "tar", "file", Confined(destination), ArtifactConfig(), lambda: None)


@pytest.mark.parametrize(
    ("decoder", "data"),
    [
        (messages.to_agent, messages.encode(messages.Refusal("x")).replace(b"x", b"\xff")),
        (messages.to_agent, b"\x82\xa4type\xa9Heartbeat\xa1x" + b"\x91" * 100_000),
        (
            messages.to_server,
            messages.encode(messages.StatusReport((AllocReport("id", "running", tasks=b"\x01"),))),
        ),
    ],
    ids=["not UTF-8", "nested too deeply", "unreadable task states"],
)
def test_a_damaged_link_message_is_a_decode_error(decoder, data):
    with pytest.raises(msgspec.DecodeError):
        messages.decode(decoder, data)
