"""The messages between the agent and its render process, and the limits on a render."""

from typing import Literal

import msgspec

from trimtab_agent.templates.secret_query import SecretQuery
from trimtab_shared.link.requests import Input

LENGTH_BYTES = 4  # each message is MessagePack, after its length

MAX_SOURCE_BYTES = 4 << 20
MAX_OUTPUT_BYTES = 16 << 20
MAX_INPUTS = 2_000
MAX_STEPS = 2_000_000
MAX_CPU_SECONDS = 10
MAX_MEMORY_BYTES = 512 << 20

InputKind = Literal[
    "service", "services", "variable", "variables", "file", "secret", "nodes",
    "Consul key", "Consul keys", "Consul service", "Consul services", "Consul node", "Consul nodes",
]  # fmt: skip


class InputKey(msgspec.Struct, frozen=True, array_like=True, order=True):
    """Names something outside a template that it reads, and that may change."""

    kind: InputKind
    name: str = ""

    def __str__(self) -> str:
        if self.kind == "secret":
            return f'secret "{SecretQuery.decode(self.name).path}"'
        return f'{self.kind} "{self.name}"' if self.name else self.kind


class InputValue(msgspec.Struct, frozen=True):
    answer: Input = Input()
    content: bytes | None = None  # of a file that exists, or Consul's or Vault's reply
    refusal: str = ""

    def for_change_mode(self, mode: str) -> "InputValue":
        """Return the value as a template with this `change_mode` should read it.

        A template that restarts its task reads `steady_services` in place of `services`.
        """
        steady = self.answer.steady_services
        if steady is msgspec.UNSET:
            return self
        return InputValue(Input(services=steady if mode == "restart" else self.answer.services))


class RenderRequest(msgspec.Struct, frozen=True):
    source: bytes
    delimiters: tuple[str, str] = ("{{", "}}")
    strict: bool = False  # a key that a map lacks is an error
    environment: dict[str, str] = {}
    values: dict[InputKey, InputValue] = {}
    denied_functions: tuple[str, ...] = ()  # names, in which `*` stands for any text
    has_consul: bool = False


class RenderResult(msgspec.Struct, frozen=True):
    """Exactly one of `output`, `error` and `awaited` is set."""

    output: bytes | None = None
    error: str = ""
    awaited: tuple[InputKey, ...] = ()  # not in the request, or required and absent
    used: tuple[InputKey, ...] = ()
    warnings: tuple[str, ...] = ()
    inputs_digest: str = ""  # of the source and all that it read


def framed(message: RenderRequest | RenderResult) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data
