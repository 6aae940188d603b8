"""The servers to connect to: those in the config, and those learned from a server."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_shared.directories import write_private


class _Learned(msgspec.Struct, frozen=True):
    # The addresses that were configured when `servers` was learned. `servers` is ignored once the
    # config has none of these addresses.
    through: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()


class Servers:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._learned = _Learned()
        self._last = ""
        with suppress(OSError, ValueError):
            self._learned = msgspec.json.decode(path.read_bytes(), type=_Learned)

    def known(self, configured: Sequence[str]) -> list[str]:
        learned = self._learned.servers if set(configured) & set(self._learned.through) else ()
        return list(dict.fromkeys((*configured, *learned)))

    def next(self, configured: Sequence[str]) -> str:
        known = self.known(configured)
        following = known.index(self._last) + 1 if self._last in known else 0
        self._last = known[following % len(known)]
        return self._last

    def learn(self, configured: Sequence[str], servers: Sequence[str]) -> None:
        """Store the cluster's server addresses.

        A list of one is ignored: that server has just been reached, perhaps at another address.
        """
        learned = _Learned(tuple(configured), tuple(servers))
        if len(servers) > 1 and learned != self._learned:
            self._learned = learned
            with suppress(OSError):
                write_private(self._path, msgspec.json.encode(learned))
