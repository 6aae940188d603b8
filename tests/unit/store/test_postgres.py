"""The lease, the fence, and a database that misbehaves."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.support import wait_for
from tests.support.postgres import PASSWORD, sql
from tests.support.relay import Relay
from trimtab_server.store import StoreError, StoreUnavailable
from trimtab_server.store.election import LEASE_SECONDS

FIRST, SECOND = (1, 1, b"first"), (2, 1, b"second")


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def relayed(postgres, url):
    """A relay, and the URL that leads through it."""
    with closing(Relay(postgres.port)) as relay:
        yield relay, url.replace(f":{postgres.port}/", f":{relay.port}/")


def everything(url):
    return [sql(url, f"TABLE trimtab_{name}") for name in ("lease", "records", "servers")]


def test_of_servers_that_start_together_on_an_empty_database_one_leads(url, candidate, clock):
    elections = [candidate(url, name, clock=clock) for name in "abcdef"]
    with ThreadPoolExecutor(len(elections)) as threads:
        list(threads.map(lambda election: election.poll(), elections))
    standings = [election.poll() for election in elections]
    (winner,) = (name for name, s in zip("abcdef", standings, strict=True) if s.store)
    assert [s.leader.name for s in standings if not s.store] == [winner] * 5
    assert {len(s.peers) for s in standings} == {5}


def test_a_leader_that_renews_or_writes_keeps_the_lease(url, candidate, clock):
    leader, follower = candidate(url, "a"), candidate(url, "b", clock=clock)
    store = leader.poll().store
    for sign_of_life in [leader.poll, lambda: store.commit([FIRST], [])] * 2:
        sign_of_life()
        clock.now += LEASE_SECONDS
        assert follower.poll().store is None
    assert leader.poll().store is store


def test_a_leader_that_stops_renewing_is_replaced_and_can_write_nothing(url, candidate, clock):
    leader, follower = candidate(url, "a"), candidate(url, "b", clock=clock)
    old = leader.poll().store
    old.commit([FIRST], [])
    follower.poll()
    clock.now += LEASE_SECONDS - 0.1
    assert follower.poll().store is None
    clock.now += 0.1
    new = follower.poll().store

    for write in lambda: old.commit([SECOND], [1]), lambda: old.replace([SECOND]):
        with pytest.raises(StoreUnavailable, match="no longer leads"):
            write()
    assert list(new.load()) == [FIRST]
    assert leader.poll()[:2] == (None, follower._member)


def test_every_write_that_races_a_takeover_is_seen_by_the_new_leader_or_refused(url, candidate):
    def write_until_refused(store, key):
        with suppress(StoreUnavailable):
            while True:
                store.commit([(key, 1, b"")], [])
                key += 1
                time.sleep(0.002)  # a takeover needs a moment in which the beat stands still
        return key

    def take_over():
        # A second process under the leader's name does not wait for the lease.
        election = candidate(url, "a")
        if not (store := election.poll().store):
            election.close()  # or a run of lost races would use up the database's connections
        return store

    store, written = candidate(url, "a").poll().store, 0
    with ThreadPoolExecutor(1) as thread:
        for _ in range(10):
            writer = thread.submit(write_until_refused, store, written)
            store = wait_for(take_over)
            seen = [key for key, _, _ in store.load()]
            written = writer.result()
            assert seen == list(range(written))


def test_a_leader_that_stops_hands_over_at_once(url, candidate, clock):
    leader, follower = candidate(url, "a"), candidate(url, "b", clock=clock)
    leader.poll()
    follower.poll()
    leader.close()
    status = follower.poll()
    assert status.store
    assert status.peers == ()


def test_a_write_whose_answer_is_lost_ends_the_epoch(url, candidate, relayed, monkeypatch):
    monkeypatch.setattr("trimtab_server.store.postgres.records.ANSWER_SECONDS", 1)
    relay, relayed_url = relayed
    election = candidate(relayed_url, "a")
    old = election.poll().store
    relay.downstream.clear()
    with pytest.raises(StoreUnavailable, match="no answer in 1 s"):
        old.commit([FIRST], [])
    relay.mend()
    wait_for(lambda: sql(url, "TABLE trimtab_records"))

    with pytest.raises(StoreUnavailable):
        election.poll()
    new = election.poll().store
    with pytest.raises(StoreUnavailable):
        old.commit([SECOND], [])
    assert list(new.load()) == [FIRST]


def test_a_refused_write_changes_nothing_and_keeps_the_epoch(url, candidate):
    store = candidate(url, "a").poll().store
    store.commit([FIRST], [])
    sql(
        url,
        """CREATE FUNCTION disk_full() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER disk_full AFTER INSERT ON trimtab_records EXECUTE FUNCTION disk_full()""",
    )
    with pytest.raises(StoreError, match="its disk is full") as refusal:
        store.commit([SECOND], [1])
    assert not isinstance(refusal.value, StoreUnavailable)
    sql(url, "DROP FUNCTION disk_full CASCADE")
    store.commit([(3, 1, b"")], [])
    assert list(store.load()) == [FIRST, (3, 1, b"")]


def test_an_older_release_follows_but_never_leads_on_newer_data(url, candidate, clock):
    first, older = candidate(url, "a"), candidate(url, "b", clock=clock)
    first.poll()
    older.poll()
    first.close()
    newer = candidate(url, "c", migrations=[list])
    assert newer.poll().store
    assert older.poll().leader.name == "c"
    newer.close()
    clock.now += LEASE_SECONDS
    assert older.poll().store is None


def test_a_server_with_another_key_is_refused(url, candidate):
    leader = candidate(url, "a")
    leader.poll()
    with pytest.raises(StoreError, match=r"server a uses .* another encryption key"):
        candidate(url, "b", key_id="other").poll()
    assert leader.poll().peers == ()


@pytest.mark.parametrize(
    "damage", ["UPDATE trimtab_records SET body = 'First'", "DELETE FROM trimtab_lease"]
)
def test_damaged_data_is_refused_and_left_alone(url, candidate, damage):
    candidate(url, "a").poll().store.commit([FIRST], [])
    sql(url, damage)
    before = everything(url)
    with pytest.raises(StoreError, match="is damaged") as refusal:
        candidate(url, "a").poll()
    assert not isinstance(refusal.value, StoreUnavailable)
    assert everything(url) == before


def test_a_lost_table_is_not_taken_for_an_empty_cluster(url, candidate):
    candidate(url, "a").poll()
    sql(url, "DROP TABLE trimtab_records")
    with pytest.raises(StoreError, match="lacks one of the tables"):
        candidate(url, "a").poll()


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (PASSWORD, "hunter2", "password authentication failed"),
        ("/cluster", "/absent", "does not exist"),
        (PASSWORD, "hunter2%zz", "is not a URL"),
    ],
)
def test_a_wrong_url_is_final_and_shows_no_password(url, candidate, right, wrong, cause):
    with pytest.raises(StoreError, match=cause) as refusal:
        candidate(url.replace(right, wrong), "a").poll()
    assert not isinstance(refusal.value, StoreUnavailable)
    assert "hunter2" not in str(refusal.value)
    assert PASSWORD not in str(refusal.value)


def test_a_database_that_is_not_up_yet_is_waited_for(candidate, free_ports):
    with pytest.raises(StoreUnavailable, match="Connection refused"):
        candidate(f"postgresql://u@127.0.0.1:{free_ports[0]}/db", "a").poll()
