"""The loop that follows the capacity advice for one group of nodes, whatever the provider.

A node's removal is recorded in its drain's meta, so a restarted autoscaler goes on with it.
"""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NoReturn, Protocol

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.autoscale.decide import (
    Advice,
    GroupNode,
    GroupSettings,
    Inventory,
    NodeActions,
    NodeState,
    decide,
    removable_since,
)
from trimtab_cli.autoscale.stopping import stop_deferred
from trimtab_cli.errors import CliError, RequestRefused
from trimtab_cli.units import count, epoch_seconds
from trimtab_shared.model.capacity import LEAVING_KEY

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 30.0

AUTOSCALE_KEY = "trimtab_autoscale"
_DRAIN_META = {"message": "its node group is shrinking", LEAVING_KEY: "true", AUTOSCALE_KEY: "true"}


class Provider(Protocol):
    """Whatever makes and destroys hosts. Every method may raise `CliError`."""

    def inventory(self, nodes: Sequence[GroupNode]) -> Inventory: ...

    def add(self, datacenters: Sequence[str]) -> None: ...

    def remove(self, node: GroupNode) -> None: ...


class Autoscaler:
    def __init__(self, api: ApiClient, provider: Provider, settings: GroupSettings) -> None:
        self._api = api
        self._provider = provider
        self._settings = settings
        self._removable_since: dict[str, float] = {}
        self._to_drain: list[GroupNode] = []
        self._warning = ""
        self._add_delay = self._next_add = 0.0

    def describe(self) -> Iterator[str]:
        """What it would do now, if the calm period had passed."""
        nodes, advice, inventory = self._observe()
        ready = sum(node.state == "ready" for node in nodes)
        yield f"{count(ready, 'node')} ready, {inventory.booting} booting"
        calm = removable_since({}, advice, inventory, 0)
        decision = decide(self._settings, nodes, advice, inventory, calm, time.time())
        if decision.add:
            yield f"Would add {count(len(decision.add), 'node')}."
        if decision.over_maximum:
            yield f"Would not add {decision.over_maximum} more: the maximum is {inventory.most}."
        yield from (f"Would keep {node.name}: {reason}." for node, reason in decision.keep)
        yield from (f"Would drain {node.name} after the calm period." for node in decision.drain)
        yield from (f"Would remove {node.name}, which is drained." for node in decision.remove)
        if not any(decision):
            yield "Nothing to do."

    def run(self, interval: float) -> NoReturn:
        """Raises `RequestRefused` if its token is refused at the start."""
        has_started = False
        while True:
            try:
                self._step()
                has_started = True
            except CliError as error:
                if isinstance(error, RequestRefused) and not has_started:
                    raise
                self._removable_since = {}  # nobody knows whether it was calm meanwhile
                self._warn(error.message.partition("\n")[0])
            time.sleep(interval)

    def _step(self) -> None:
        self._start_drains()  # if the server went away between the two requests for a node
        nodes, advice, inventory = self._observe()
        now = time.monotonic()
        since = self._removable_since = removable_since(
            self._removable_since, advice, inventory, now
        )
        calm = {node for node, began in since.items() if now - began >= self._settings.calm}
        decision = decide(self._settings, nodes, advice, inventory, calm, time.time())
        self._act(decision)
        needs_more = f"{count(decision.over_maximum, 'node')} needed above the maximum"
        self._warn(needs_more if decision.over_maximum else "")

    def _act(self, decision: NodeActions) -> None:
        if decision.add and time.monotonic() >= self._next_add:
            self._add(decision.add)
        for node, reason in decision.keep:
            self._keep(node, reason)
        # A node that is only ineligible looks like an operator's doing, and would stay for good.
        with stop_deferred():
            # All are made ineligible first, or one's work could move to the next, and move twice.
            for node in decision.drain:
                self._to_drain.append(node)
                self._api.put(f"{_path(node)}/eligibility", {"Eligibility": "ineligible"})
            self._start_drains()
        for node in decision.remove:
            now = self._api.find(_path(node))  # None once it is purged or collected
            if now and (now["HoldsData"] or now["Orphans"]):
                self._keep(node, "it has data or orphans")
            elif not now or _is_drained(now):
                log.info("removing %s", node.name)
                self._provider.remove(node)

    def _add(self, datacenters: Sequence[str]) -> None:
        log.info("adding %s", count(len(datacenters), "node"))
        try:
            self._provider.add(datacenters)
        except CliError:
            # Each attempt may cost money, even if it fails.
            delay = max(2 * self._add_delay, FIRST_RETRY_SECONDS)
            self._add_delay = min(delay, self._settings.boot_timeout)
            self._next_add = time.monotonic() + self._add_delay
            raise
        self._add_delay = 0

    def _start_drains(self) -> None:
        while self._to_drain:
            node = self._to_drain[0]
            log.info("draining %s", node.name)
            # With no deadline, no work is ever stopped for the sake of shrinking.
            request = {"DrainSpec": {"Deadline": 0}, "Meta": _DRAIN_META}
            try:
                self._api.put(f"{_path(node)}/drain", request)
            except RequestRefused:
                self._to_drain.clear()  # asking again would not help
                raise
            del self._to_drain[0]

    def _keep(self, node: GroupNode, reason: str) -> None:
        log.info("keeping %s: %s", node.name, reason)
        self._api.put(f"{_path(node)}/drain", {"DrainSpec": None, "MarkEligible": True})
        self._removable_since = {}

    def _observe(self) -> tuple[list[GroupNode], Advice, Inventory]:
        # The advice comes first: it may take a while, and the nodes must be at least as new.
        scope = {"node_class": self._settings.node_class, "datacenter": self._settings.datacenter}
        capacity = self._api.get("/operator/capacity", **scope)
        of_class = f"NodeClass == {json.dumps(self._settings.node_class, ensure_ascii=False)}"
        nodes = [_node(n) for n in self._api.get("/nodes", filter=of_class) if self._includes(n)]
        rows = list(filter(self._includes, capacity["Classes"]))
        in_turn = zip_longest(*([row["Datacenter"]] * row["Needed"] for row in rows))
        advice = Advice(
            nodes=sum(row["Nodes"] for row in rows),
            needed=list(filter(None, chain.from_iterable(in_turn))),
            removable=[node["ID"] for node in capacity["Removable"]],
        )
        return nodes, advice, self._provider.inventory(nodes)

    def _includes(self, item: Json) -> bool:
        settings = self._settings
        return item["NodeClass"] == settings.node_class and settings.datacenter in (
            None,
            item["Datacenter"],
        )

    def _warn(self, warning: str) -> None:
        """Logs a lasting problem once."""
        if warning and warning != self._warning:
            log.warning("%s", warning)
        self._warning = warning


def _path(node: GroupNode) -> str:
    return f"/node/{segment(node.id)}"


def _node(node: Json) -> GroupNode:
    started = epoch_seconds((node["LastDrain"] or {}).get("StartedAt"))
    where = node["Datacenter"], node["InstanceID"]
    is_eligible = node["SchedulingEligibility"] == "eligible"
    return GroupNode(node["ID"], node["Name"], *where, _state_of(node), started or 0, is_eligible)


def _state_of(node: Json) -> NodeState:
    if node["Status"] != "ready":
        return "down"
    if node["Drain"]:
        return "draining" if _has_own_drain(node) else "leaving"
    if not node["Leaving"]:
        return "ready"
    return "drained" if _is_drained(node) else "leaving"


def _is_drained(node: Json) -> bool:
    """Whether an autoscaler's drain has emptied it. Its agent may have stopped since."""
    is_own = node["Leaving"] and not node["Drain"] and _has_own_drain(node)
    return bool(is_own and node["LastDrain"]["Status"] == "complete")


def _has_own_drain(node: Json) -> bool:
    return AUTOSCALE_KEY in ((node["LastDrain"] or {}).get("Meta") or {})
