"""The account on this host that a task's `user` names."""

import grp
import os
import pwd
from typing import NamedTuple


class Account(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    name: str = ""
    home: str = ""


def find_account(user: str) -> Account | None:
    """Look up `user`, a name or a uid with an optional `:group`. Returns None if it is unknown.

    A uid does not have to be in the passwd file.
    """
    name, _, group = user.partition(":")
    try:
        account = _user(name)
        if group:
            gid = _number(group)
            return account._replace(gid=grp.getgrnam(group).gr_gid if gid is None else gid)
    except (KeyError, ValueError):
        return None
    return account


def _user(name: str) -> Account:
    number = _number(name)
    try:
        entry = pwd.getpwnam(name) if number is None else pwd.getpwuid(number)
    except KeyError:
        if number is None:
            raise
        return Account(number, number)
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_uid, entry.pw_gid, groups, entry.pw_name, entry.pw_dir)


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and int(text) < 1 << 31 else None
