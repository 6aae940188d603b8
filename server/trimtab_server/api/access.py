"""What a route needs from its caller, in the terms of Nomad's ACL policies.

Each route names one `Need` where it is declared, and its handler runs only if the need is met.
A list then leaves out each row that `Call.sees` denies.
"""

from typing import Literal, NamedTuple

EVERY_NAMESPACE = "*"

Scope = Literal[
    "open",
    "token",
    "namespace",
    "variables",
    "host_volume",
    "node",
    "agent",
    "operator",
    "management",
]


class Need(NamedTuple):
    scope: Scope
    capabilities: tuple[str, ...] = ()  # any one of them is enough
    # The namespace is that of a record or a body, which only the handler knows. Before it runs,
    # the need must be met in some namespace; the handler then calls `Call.authorize`.
    deferred: bool = False
    # Every task meets the need in its own namespace, with its workload identity.
    open_to_tasks: bool = False

    def __str__(self) -> str:
        if not self.capabilities:
            return "a management token" if self.scope == "management" else "a token"
        return f"the {self.scope} capability {' or '.join(self.capabilities)}"


OPEN = Need("open")
ANY_TOKEN = Need("token")  # the handler shows only what `Call.may` allows
MANAGEMENT = Need("management")
NODE_READ = Need("node", ("read",))
NODE_WRITE = Need("node", ("write",))
AGENT_READ = Need("agent", ("read",))
OPERATOR_READ = Need("operator", ("read",))
OPERATOR_WRITE = Need("operator", ("write",))
NAME_JOBS = Need("namespace", ("read-job", "list-jobs"))
READ_SERVICES = Need("namespace", ("read-job",), open_to_tasks=True)
SNAPSHOT_SAVE = Need("operator", ("snapshot-save",))


def in_namespace(*capabilities: str) -> Need:
    """Needs one of the capabilities in the namespace that the query names."""
    return Need("namespace", capabilities)


def in_its_namespace(*capabilities: str) -> Need:
    """Needs one of the capabilities in the namespace of the record or job in the request."""
    return Need("namespace", capabilities, deferred=True)


def on_variables(*capabilities: str) -> Need:
    """Needs one of the capabilities on variables.

    The handler calls `Call.authorize` or `Call.sees` with each variable's namespace and path.
    """
    return Need("variables", capabilities, deferred=True)


def on_host_volume(*, read_only: bool) -> Need:
    """Needs the right to mount a host volume. Give `Call.may` the volume's name as the path."""
    return Need("host_volume", ("mount-readwrite", *["mount-readonly"] * read_only))
