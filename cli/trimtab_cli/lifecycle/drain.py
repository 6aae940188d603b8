"""Drains the nodes of one cloud instance, through the server's API."""

import logging
import threading
import time

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.lifecycle.messages import Termination
from trimtab_cli.units import epoch_seconds
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.capacity import INSTANCE_KEY, LEAVING_KEY, TERMINATING_KEY

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


def drain_instance(
    api: ApiClient, termination: Termination, deadline: float, give_up: threading.Event
) -> None:
    """Drain the instance's nodes, and return when every task has exited or `give_up` is set.

    `deadline` is on the monotonic clock. Raises `CliError`, after which it is safe to call again.
    """
    instance = termination.instance
    meta = {"message": "its instance is being stopped", LEAVING_KEY: "true"}
    if termination.permanent:
        meta |= {"message": "its instance is being terminated", TERMINATING_KEY: "true"}
    nodes = api.get("/nodes", filter=f'Meta["{INSTANCE_KEY}"] == "{instance}"')
    if not nodes:
        log.warning("%s: no node has this %s, so there is nothing to drain", instance, INSTANCE_KEY)
    waiting = [f"/node/{segment(node['ID'])}" for node in nodes]
    asked: set[str] = set()
    while waiting := [path for path in waiting if not _advance(api, path, deadline, meta, asked)]:
        if give_up.wait(POLL_SECONDS):
            return


def _advance(api: ApiClient, path: str, deadline: float, meta: Json, asked: set[str]) -> bool:
    """Take the next step of one node's drain. Returns True once there is nothing to wait for."""
    node = api.find(path)
    if node is None:
        return True
    # The instance is terminated even if an operator cancels the drain, so start it again.
    if path not in asked or node["SchedulingEligibility"] == "eligible" or _was_cancelled(node):
        api.put(f"{path}/drain", _drain_request(node, deadline - time.monotonic(), meta))
        log.info("%s: draining node %s", node["Meta"].get(INSTANCE_KEY), node["Name"])
        asked.add(path)
        return False
    if node["Status"] == "down":
        return True
    if node["DrainStrategy"]:
        return False
    if node["Orphans"]:
        api.delete(f"{path}/orphans")
    return not node["Orphans"]


def _was_cancelled(node: Json) -> bool:
    return not node["DrainStrategy"] and (node["LastDrain"] or {}).get("Status") != "complete"


def _drain_request(node: Json, seconds: float, meta: Json) -> Json:
    """Build the request. It never extends a running drain, such as ours from before a restart."""
    if forced_at := epoch_seconds((node["DrainStrategy"] or {}).get("ForceDeadline")):
        seconds = min(seconds, forced_at - time.time())
    return {"DrainSpec": {"Deadline": int(seconds * SECOND) or -1}, "Meta": meta}
