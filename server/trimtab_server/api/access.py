"""What a route needs from its caller, in the terms of Nomad's ACL policies."""

from typing import Literal, NamedTuple, Protocol

EVERY_NAMESPACE = "*"

Scope = Literal[
    "open", "token", "namespace", "variables", "node", "agent", "operator", "management"
]


class Need(NamedTuple):
    scope: Scope
    capabilities: tuple[str, ...] = ()  # any one of them is enough
    # The namespace is that of a record or a body, which only the handler knows. Before it runs,
    # the need must be met in some namespace; the handler then calls `Call.admit`.
    deferred: bool = False


OPEN = Need("open")
ANY_TOKEN = Need("token")  # the handler shows only what `Call.may` allows
MANAGEMENT = Need("management")
NODE_READ = Need("node", ("read",))
NODE_WRITE = Need("node", ("write",))
AGENT_READ = Need("agent", ("read",))
OPERATOR_READ = Need("operator", ("read",))
OPERATOR_WRITE = Need("operator", ("write",))


def in_namespace(*capabilities: str) -> Need:
    """In the namespace that the query names."""
    return Need("namespace", capabilities)


def in_its_namespace(*capabilities: str) -> Need:
    """In the namespace of what the request is about: an allocation, say, or the job in its body."""
    return Need("namespace", capabilities, deferred=True)


def on_variables(*capabilities: str) -> Need:
    """The handler calls `Call.admit` or `Call.sees` with each variable's namespace and path."""
    return Need("variables", capabilities, deferred=True)


class Caller(Protocol):
    @property
    def is_management(self) -> bool:
        """Whether it showed a management token."""

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        """With `EVERY_NAMESPACE`, or with no path: whether it may in at least one."""


class Anyone:
    """The caller when ACLs are off."""

    is_management = False

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        return True
