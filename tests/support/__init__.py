"""Real trimtab processes for tests, and helpers to observe them."""

from tests.support.cluster import NO_REBALANCE, Cluster
from tests.support.daemon import TRIMTAB, Daemon, run_cli
from tests.support.http import Http, HttpError, fetch
from tests.support.ports import PortBlock
from tests.support.programs import require_program
from tests.support.soak import trials
from tests.support.waiting import holds_for, wait_for

__all__ = [
    "NO_REBALANCE",
    "TRIMTAB",
    "Cluster",
    "Daemon",
    "Http",
    "HttpError",
    "PortBlock",
    "fetch",
    "holds_for",
    "require_program",
    "run_cli",
    "trials",
    "wait_for",
]
