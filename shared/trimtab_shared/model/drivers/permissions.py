"""What a task needs its node's allow-list to grant. The scheduler and the agent both use it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec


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
