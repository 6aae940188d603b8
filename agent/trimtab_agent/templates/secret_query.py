"""What a template asks of Vault."""

from typing import Literal

import msgspec


class SecretQuery(msgspec.Struct, frozen=True, array_like=True):
    verb: Literal["read", "write", "list"]
    path: str
    arguments: tuple[str, ...] = ()  # of a write, each KEY=VALUE. They may be secret

    def encode(self) -> str:
        """The query as the name of a template's input."""
        return msgspec.json.encode(self).decode()

    @staticmethod
    def decode(name: str) -> "SecretQuery":
        return msgspec.json.decode(name, type=SecretQuery)
