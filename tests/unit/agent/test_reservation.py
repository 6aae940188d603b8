import msgspec

from tests.support.jobs import shell_job
from trimtab_agent.core.records import AllocSpec
from trimtab_shared.jobspec import read_job
from trimtab_shared.link.messages import Assignment

SETUP = """
task "setup" {
  driver = "raw_exec"
  config { command = "/bin/true" }
  lifecycle { hook = "prestart" }
  resources {
    cpu    = 20
    memory = 700
  }
}
"""


def test_tasks_that_never_overlap_share_their_reservation_as_on_the_server():
    job = read_job(shell_job("web", cpu=50, memory=600, group=SETUP), "job.hcl").check().job
    spec = AllocSpec("", Assignment("id", 0, "main", 0, run=True), 0, msgspec.msgpack.encode(job))
    assert (spec.reservation.cpu, spec.reservation.memory_mb) == (50, 700)
