"""The lease of a server whose event loop is blocked. `wait_for` is what blocks it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from tests.support import wait_for
from tests.support.postgres import sql
from trimtab_server.leadership import poller
from trimtab_server.store import StoreUnavailable
from trimtab_server.store.election import LEASE_SECONDS


@pytest.fixture
def follower(url, candidate):
    """Its poll, before each of which a whole lease passes on its clock."""
    polls = []
    election = candidate(url, "b", clock=lambda: len(polls) * LEASE_SECONDS)

    def poll():
        polls.append(None)
        return election.poll()

    return poll


@pytest.fixture
def leading(url, candidate, monkeypatch):
    """Runs a leader's election poller, and gives its store and the outcomes of its later polls."""
    monkeypatch.setattr(poller, "POLL_SECONDS", 0.02)

    @asynccontextmanager
    async def lead():
        outcomes = asyncio.Queue()
        ours = poller.ElectionPoller(candidate(url, "a"), lambda each, _: outcomes.put_nowait(each))
        with ThreadPoolExecutor(1) as thread:
            running = asyncio.create_task(ours.run(thread))
            try:
                yield (await outcomes.get()).store, outcomes
            finally:
                running.cancel()
                await asyncio.wait([running])

    return lead


def test_a_stall_of_many_leases_causes_no_takeover(url, leading, follower):
    async def scenario():
        async with leading() as (store, _):
            for _ in range(5):
                assert follower().store is None
                lease = sql(url, "TABLE trimtab_lease")
                wait_for(lambda lease=lease: sql(url, "TABLE trimtab_lease") != lease)
            store.commit([(1, 1, b"")], [])

    asyncio.run(scenario())


def test_a_hung_leader_is_replaced_is_fenced_and_then_follows(
    leading, follower, monkeypatch, caplog
):
    monkeypatch.setattr(poller, "HUNG_SECONDS", 0.2)

    async def scenario():
        async with leading() as (store, outcomes):
            wait_for(lambda: "has hung" in caplog.text)
            wait_for(lambda: follower().store)
            with pytest.raises(StoreUnavailable, match="no longer leads"):
                store.commit([(1, 1, b"")], [])
            while (status := await outcomes.get()).store:
                pass
            assert status.leader.name == "b"

    asyncio.run(scenario())
