import pytest

from trimtab_shared.jobspec import read_job
from trimtab_shared.model.storage import network_mounts, written_mounts

JOB = """
job "db" {{
  group "db" {{
    {group}
    task "db" {{
      driver = "docker"
      config {{
        image   = "postgres"
        volumes = ["{mount}"]
      }}
    }}
  }}
}}
"""


def checked(group="", mount="local:/x"):
    return read_job(JOB.format(group=group, mount=mount), "job.hcl").check().job


@pytest.mark.parametrize(
    ("mount", "holds_data"),
    [
        ("/srv/pg:/data", True),
        ("/devel:/data", True),
        ("/run/media/disk:/data", True),
        ("/srv/pg:/data:ro", False),
        ("/var/run/docker.sock:/var/run/docker.sock", False),
        ("/dev/ttyUSB0:/dev/ttyUSB0", False),
        ("local/conf:/conf", False),
    ],
)
def test_only_a_written_mount_outside_the_allocation_holds_data(mount, holds_data):
    assert bool(written_mounts(checked(mount=mount).groups[0])) == holds_data


def test_a_network_mount_with_a_local_disk_beneath_it_does_not_count():
    mounts = [("/", "ext4"), ("/nas", "autofs"), ("/nas", "nfs4"), ("/a", "cifs"), ("/a/b", "xfs")]
    assert network_mounts(mounts) == ("/nas",)


def test_a_canary_is_refused_for_a_disk_unless_the_group_may_move():
    group = "ephemeral_disk { migrate = true }\nupdate { canary = 1 }\n"
    with pytest.raises(Exception, match="set canary = 0"):
        checked(group)
    assert checked(group + 'meta { trimtab_move = "start_first" }').groups[0].update.canary == 1
