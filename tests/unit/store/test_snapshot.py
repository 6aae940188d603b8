import gzip
import io
import tarfile
from contextlib import suppress
from hashlib import sha256

import pytest
from msgspec.structs import replace

from trimtab_server.store import StoreError
from trimtab_server.store.snapshot import Meta, pack, unpack

META = Meta(format=1, release="1", cluster="c", index=7, create_time=1, records={"Job": 2})
ROWS = [(1, 1, b"\0\xff"), (2**62, 6, b"a job" * 10)]
PACKED = pack(META, ROWS)


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def test_what_is_packed_comes_back():
    assert unpack(PACKED) == (META, ROWS)


def test_every_cut_is_refused():
    for length in range(len(PACKED)):
        with pytest.raises(StoreError, match="is damaged"):
            unpack(PACKED[:length])


def test_no_changed_byte_changes_what_is_restored():
    for place in range(len(PACKED)):
        changed = PACKED[:place] + bytes([PACKED[place] ^ 4]) + PACKED[place + 1 :]
        with suppress(StoreError):  # Some bytes, such as gzip's date, say nothing of the content.
            assert unpack(changed) == (META, ROWS)


def test_an_edit_inside_a_sound_gzip_is_refused():
    edited = gzip.compress(gzip.decompress(PACKED).replace(b"a job", b"A job", 1))
    with pytest.raises(StoreError, match="does not match its checksums"):
        unpack(edited)


def test_a_newer_snapshot_is_refused():
    with pytest.raises(StoreError, match=r"newer trimtab.*version 999"):
        unpack(pack(replace(META, format=999), ROWS))


def test_one_of_nomads_is_named():
    files = {"meta.json": b'{"Version": 1, "Index": 5}', "state.bin": b"raft"}
    sums = "".join(f"{sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    with pytest.raises(StoreError, match="One of Nomad's cannot be restored"):
        unpack(archive(files | {"SHA256SUMS": sums.encode()}))


def test_another_archive_is_refused():
    with pytest.raises(StoreError, match=r"should hold just meta\.json"):
        unpack(archive({"README": b"hello"}))


def test_unpacking_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr("trimtab_server.store.snapshot.MAX_UNPACKED_BYTES", 2 << 20)
    with pytest.raises(StoreError, match="more than the limit of 2 MiB"):
        unpack(gzip.compress(bytes(3 << 20)))
