import asyncio

import msgspec

from tests.support.jobs import shell_job
from trimtab_agent.core.records import AllocSpec
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.config import ClientConfig
from trimtab_shared.jobspec import read_job
from trimtab_shared.link.messages import Assignment


def test_a_sticky_disk_skips_a_replacement_that_never_took_it_over(tmp_path):
    job = read_job(shell_job("db", group="ephemeral_disk { sticky = true }"), "db.hcl").check().job
    directories = AllocDirectories(tmp_path, ClientConfig(), None, {"second": "first"}.get)
    notes = []

    def create(alloc, inherits=""):
        assignment = Assignment(alloc, 0, "main", 0, run=True, inherits=inherits)
        spec = AllocSpec("cluster", assignment, 0, msgspec.msgpack.encode(job))
        asyncio.run(directories.create(spec, notes.append))

    create("first")
    (tmp_path / "first/alloc/data/rows").write_text("kept")
    create("third", inherits="second")
    assert ((tmp_path / "third/alloc/data/rows").read_text(), notes) == ("kept", [])
