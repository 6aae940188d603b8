"""What a task needs its node's allow-list to grant. The scheduler and the agent both use it."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

_LINUX_CAPABILITIES = """
    audit_control audit_read audit_write block_suspend bpf checkpoint_restore chown dac_override
    dac_read_search fowner fsetid ipc_lock ipc_owner kill lease linux_immutable mac_admin
    mac_override mknod net_admin net_bind_service net_broadcast net_raw perfmon setfcap setgid
    setpcap setuid sys_admin sys_boot sys_chroot sys_module sys_nice sys_pacct sys_ptrace sys_rawio
    sys_resource sys_time sys_tty_config syslog wake_alarm
"""
CAPABILITIES = tuple(_LINUX_CAPABILITIES.upper().split())


class AllowList(msgspec.Struct, frozen=True, kw_only=True):
    """What a node lets the tasks of one driver do."""

    grants: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()  # more grants, in which * stands for any text
    pids_limit: int = 0  # 0 for no limit


class Permission(NamedTuple):
    what: str  # such as "privileged containers"
    setting: str  # what the agent's config needs in order to allow it
    granted_by: tuple[str, ...] = ()  # any one of these grants will do
    pids: int = 0

    def is_granted(self, allowed: AllowList) -> bool:
        if self.pids:
            return not 0 < allowed.pids_limit < self.pids
        return any(
            grant in allowed.grants or any(fnmatchcase(grant, each) for each in allowed.patterns)
            for grant in self.granted_by
        )


def capability_names(capabilities: Iterable[str]) -> set[str]:
    return {name.upper().removeprefix("CAP_") for name in capabilities}


def capability_permissions(added: Iterable[str]) -> Iterator[Permission]:
    for name in sorted(capability_names(added)):
        grants = (f"capability {name}", "capability ALL")
        yield Permission(f"the capability {name.lower()}", "it in allow_caps", grants)
