"""Data stays with its group: what claims hold up, and what ends them."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.simulation.jobs import MIGRATING, STICKY, STOP_FIRST, VOLUME, block, job
from trimtab_server.control import claims, collect, jobs, nodes
from trimtab_server.scheduler.capacity.assess import assess
from trimtab_server.scheduler.reconcile.drain import drain_blockers
from trimtab_server.state.changes import evaluate
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.capacity import LEAVING_KEY, TERMINATING_KEY
from trimtab_shared.model.node import DriverInfo, HostVolume
from trimtab_shared.model.size import Size

DISK = Size._fields.index("disk")
LOCAL = {"pg": HostVolume("/srv/pg")}
SHARED = {"pg": HostVolume("/srv/pg", shared=True)}
every_storage = pytest.mark.parametrize(
    "storage", [STICKY, MIGRATING, VOLUME], ids=["sticky", "migrating", "volume"]
)


def db(storage, count=None, **options):
    return job("db", count, group=storage, **options)


def start(sim, storage, volumes=LOCAL):
    """The job runs on the first of two nodes that have a host volume of the same name."""
    home = sim.join(host_volumes=volumes)
    sim.deploy(db(storage))
    return home, sim.join(host_volumes=volumes, cpu=9000, memory=9000)


def homes(sim):
    return [host for host, _ in sim.processes("db")]


def only_claim(sim):
    (claim,) = sim.state.claims.values()
    return claim


def release_command(sim):
    return f"`trimtab volume claim delete {only_claim(sim).id[:8]}`"


def collect_garbage(sim):
    sim.finish(collect.collect(sim.server.plane.writer, force=True))
    sim.wait(5)


def capacity(sim):
    return sim.finish(sim.server.plane.trials.run(assess))


@pytest.mark.parametrize("storage", [STICKY, MIGRATING])
def test_a_drain_carries_the_disk_and_then_releases_the_old_one(sim, storage):
    home, other = start(sim, storage)
    (old,) = sim.wanted("db")
    assert old.keep_disk
    sim.drain(home)
    sim.rest()
    (new,) = sim.wanted("db")
    assert (homes(sim), new.inherits, new.keep_disk) == ([other], old.id, True)
    assert (only_claim(sim).alloc_id, only_claim(sim).node) == (new.id, other.node.key)
    assert sim.state.allocs[old.key].keep_disk is False


def test_a_drain_waits_for_a_host_volume_until_its_claim_is_deleted(sim):
    home, other = start(sim, VOLUME)
    sim.drain(home)
    sim.rest()
    (blocker,) = drain_blockers(sim.state, home.node)
    assert "host volume pg" in blocker
    assert release_command(sim) in blocker
    assert (homes(sim), capacity(sim).needed) == ([home], 0)
    sim.data.release("db.main[0]")
    sim.do(claims.delete, only_claim(sim).id)
    sim.rest()
    assert (homes(sim), home.node.drain, only_claim(sim).node) == ([other], None, other.node.key)


def test_at_a_drains_deadline_it_stops_and_waits_for_its_node(sim):
    home, _ = start(sim, VOLUME)
    sim.do(nodes.start_drain, home.info.id, 20 * SECOND)
    sim.wait(60)
    assert (homes(sim), sim.why("db").reason) == ([], "claim")
    assert "is on n1, which is ineligible" in sim.why("db").summary
    assert release_command(sim) in sim.why("db").summary
    assert f"`trimtab node eligibility -enable {home.info.id[:8]}`" in sim.why("db").summary
    sim.do(nodes.set_eligibility, home.info.id, True)
    sim.wait(5)
    assert homes(sim) == [home]


@every_storage
def test_it_waits_for_a_node_that_is_down(sim, storage):
    home, _ = start(sim, storage)
    home.lose_power()
    sim.wait(700)
    collect_garbage(sim)
    assert homes(sim) == []
    assert release_command(sim) in sim.why("db").notes[0]
    home.start()
    sim.wait(60)
    assert homes(sim) == [home]


@every_storage
@pytest.mark.parametrize("way", ["claim delete", "node purge", "job purge"])
def test_an_operator_can_end_the_wait(sim, storage, way):
    home, other = start(sim, storage)
    home.lose_power()
    sim.wait(60)
    sim.data.release("db.main[0]")
    if way == "claim delete":
        sim.do(claims.delete, only_claim(sim).id)
    elif way == "node purge":
        sim.do(nodes.forget, home.info.id)
    else:
        sim.do(jobs.deregister, "default", "db", purge=True)
        sim.submit(db(storage))
    sim.wait(30)
    assert (homes(sim), only_claim(sim).node) == ([other], other.node.key)
    assert sim.wanted("db")[0].inherits == ""


@pytest.mark.parametrize("stop_first", [False, True])
def test_the_purge_of_a_node_that_died_while_it_fetched_a_disk_lets_the_group_go_on(
    sim, stop_first
):
    home, other = start(sim, MIGRATING)
    (original,) = sim.wanted("db")
    sim.drain(home)
    sim.until(lambda: any(a.inherits and not a.held for a in sim.wanted("db")))
    (fetching,) = sim.wanted("db")
    other.lose_power()
    third = sim.join()
    sim.wait(60)
    if stop_first:
        sim.do(jobs.stop_allocation, fetching.id)
    sim.wait(60)
    assert homes(sim) == []
    (note,) = sim.why("db").notes
    assert f"`trimtab node purge {other.info.id[:8]}` to go on with the copy on n1" in note
    sim.do(nodes.forget, other.info.id)
    sim.until(lambda: homes(sim) == [third], within=20)
    assert sim.wanted("db")[0].inherits == original.id


@pytest.mark.parametrize("storage", [STICKY, MIGRATING], ids=["sticky", "migrating"])
def test_a_disk_is_carried_only_to_an_upgraded_agent(sim, storage):
    home = sim.join(fetches_disks=False)
    sim.deploy(db(storage))
    other = sim.join(fetches_disks=False)
    sim.deploy(db(storage, RELEASE="2"))
    sim.drain(home, deadline=60)
    sim.wait(30)
    assert homes(sim) == [home]
    sim.wait(60)
    assert (homes(sim), only_claim(sim).node) == ([], home.node.key)
    assert "agent is upgraded" in str(sim.why("db"))
    other.change(fetches_disks=True)
    sim.until(lambda: homes(sim) == [other], within=60)


TERMINATED = {LEAVING_KEY: "true", TERMINATING_KEY: "true"}


def test_a_claim_outlives_an_instance_that_may_return(sim):
    home, _ = start(sim, VOLUME)
    sim.do(nodes.start_drain, home.info.id, 20 * SECOND, meta={LEAVING_KEY: "true"})
    sim.wait(30)
    home.lose_power()
    sim.wait(60)
    assert home.node.left
    assert (homes(sim), only_claim(sim).node) == ([], home.node.key)


def test_a_claim_ends_with_its_terminated_instance(sim):
    home, other = start(sim, VOLUME)
    sim.do(nodes.start_drain, home.info.id, 20 * SECOND, meta=TERMINATED)
    sim.wait(30)
    assert homes(sim) == []
    sim.data.release("db.main[0]")
    home.lose_power()
    sim.wait(60)
    assert homes(sim) == [other]


@every_storage
def test_a_claim_outlives_a_stop_and_garbage_collection(sim, storage):
    home, _ = start(sim, storage)
    (old,) = sim.wanted("db")
    sim.do(jobs.deregister, "default", "db")
    sim.wait(5)
    collect_garbage(sim)
    collect_garbage(sim)
    assert sim.job("db") is None
    assert "n1" not in [node.name for node in capacity(sim).removable]
    kept_mb = sim.state.fleet.resources.used[DISK, sim.state.fleet.rows[home.node.key]]
    assert kept_mb == (0 if storage == VOLUME else 300)
    sim.deploy(db(storage))
    assert homes(sim) == [home]
    assert sim.wanted("db")[0].inherits == ("" if storage == VOLUME else old.id)
    assert sim.state.fleet.resources.used[DISK].sum() == 300


def test_scaling_in_and_out_brings_each_index_back_to_its_disk(sim):
    sim.join()
    sim.deploy(db(block("ephemeral_disk", sticky=True, size=50_000), 2))
    before = {alloc.index: alloc.id for alloc in sim.wanted("db")}
    sim.do(jobs.scale, "default", "db", "main", 0)
    sim.wait(5)
    collect_garbage(sim)
    sim.submit(job("other"))
    assert sim.job("other").unplaced["main"].reason == "disk"
    sim.do(jobs.scale, "default", "db", "main", 2)
    sim.wait(15)
    assert {alloc.index: alloc.inherits for alloc in sim.wanted("db")} == before


@pytest.mark.parametrize("storage", [STICKY, VOLUME])
@pytest.mark.parametrize(("reconcile", "winner"), [("best_score", 0), ("keep_replacement", 1)])
def test_after_a_disconnect_one_wins_and_both_keep_their_data(sim, storage, reconcile, winner):
    hosts = start(sim, storage + block("disconnect", lost_after="1h", reconcile=reconcile))
    hosts[0].partition()
    sim.wait(60)
    assert homes(sim) == list(hosts)
    hosts[0].heal()
    sim.wait(30)
    collect_garbage(sim)
    assert (homes(sim), len(sim.state.claims)) == ([hosts[winner]], 2)
    assert sum(bool(alloc.keep_disk) for alloc in sim.allocs("db")) == 2 * (storage == STICKY)
    sim.do(jobs.stop_allocation, sim.wanted("db")[0].id)
    sim.wait(15)
    assert homes(sim) == [hosts[winner]]


@pytest.mark.parametrize(("group", "volumes"), [(VOLUME, SHARED), (VOLUME + STOP_FIRST, LOCAL)])
def test_storage_that_several_nodes_see_makes_no_claim(sim, group, volumes):
    home, other = start(sim, group, volumes)
    assert not sim.state.claims
    sim.data.release("db.main[0]")  # the simulation's volumes are all local
    sim.drain(home)
    assert [move.stop_first for move in sim.state.moves.values()] == [True]
    sim.rest()
    assert homes(sim) == [other]


def test_a_shared_volume_is_not_swapped_for_a_local_one_of_its_name(sim):
    home, other = start(sim, VOLUME, SHARED)
    other.change(host_volumes=LOCAL)
    sim.wait(1)
    sim.drain(home)
    sim.rest()
    assert homes(sim) == [home]


@pytest.mark.parametrize("first", [LOCAL, SHARED], ids=["local", "shared"])
def test_a_volume_that_ceases_to_be_shared_gets_a_claim(sim, first):
    home, _ = start(sim, VOLUME, first)
    for volumes in (SHARED, LOCAL):
        home.change(host_volumes=volumes)
        sim.wait(1)
    sim.drain(home)
    sim.rest()
    assert (homes(sim), only_claim(sim).node) == ([home], home.node.key)


def on_nfs(count):
    spec = job("db", count)
    (group,) = spec.groups
    config = {"image": "db", "volumes": ["/nfs/db:/data"]}
    tasks = tuple(replace(task, driver="docker", config=config) for task in group.tasks)
    return replace(spec, groups=(replace(group, tasks=tasks),))


@pytest.mark.parametrize(("mounts", "moves"), [(("/nfs",), 1), ((), 0)], ids=["nfs", "local"])
def test_a_network_mount_is_not_swapped_for_a_local_path(sim, mounts, moves):
    drivers = {"docker": DriverInfo()}
    home = sim.join(drivers=drivers, network_mounts=("/nfs",))
    sim.join(drivers=drivers, network_mounts=mounts, cpu=200, memory=200)
    home.kill_agent()  # it has no Docker driver to run the task with
    sim.submit(on_nfs(1))
    assert [alloc.node for alloc in sim.wanted("db")] == [home.node.key]
    sim.drain(home)
    assert len(sim.state.moves) == moves


@pytest.mark.parametrize(
    ("count", "group", "spread"),
    [(4, "", [2, 2]), (1, "", [1]), (4, 'meta { trimtab_move = "never" }\n', [4])],
    ids=["four", "one", "never"],
)
def test_a_group_on_shared_storage_is_rebalanced_stop_first(sim, count, group, spread):
    sim.join(host_volumes=SHARED, memory=1000)
    sim.deploy(db(VOLUME + group, count, memory=200))
    for index in range(count):
        sim.data.release(f"db.main[{index}]")  # the simulation's volumes are all local
    stop_first = []
    sim.server.plane.subscribe(
        lambda _: stop_first.extend(m.stop_first for m in sim.state.moves.values())
    )
    local, later = (sim.join(host_volumes=LOCAL, memory=1000) for _ in range(2))
    sim.rest()
    assert not stop_first
    later.change(host_volumes=SHARED)
    sim.wait(1)
    sim.rest()
    assert sorted(Counter(homes(sim)).values()) == spread
    assert local not in homes(sim)
    assert all(stop_first)


def test_a_claim_ends_when_its_storage_is_declared_shared(sim):
    home, _ = start(sim, VOLUME)
    sim.deploy(db(VOLUME + STOP_FIRST))
    assert not sim.state.claims
    sim.deploy(db(VOLUME))
    assert only_claim(sim).node == home.node.key
    home.change(host_volumes=SHARED)
    sim.wait(1)
    assert not sim.state.claims


def test_a_canary_runs_on_the_node_with_the_volume(sim):
    storage = VOLUME + block("update", canary=1, auto_promote=True)
    home, _ = start(sim, storage)
    sim.deploy(db(storage, V=2))
    sim.rest()
    assert (homes(sim), only_claim(sim).alloc_id) == ([home], sim.wanted("db")[0].id)


def test_a_group_that_is_older_than_claims_gets_one_from_where_it_is(sim):
    start(sim, STICKY)
    sim.deploy(db(STICKY, V=2))

    def as_the_last_release_stored_it(txn):
        txn.delete(only_claim(sim))
        for alloc in sim.allocs("db"):
            txn.update(alloc, claim_decided=False, keep_disk=None)
        evaluate(txn, alloc.job, "job-register")

    sim.do(as_the_last_release_stored_it)
    sim.wait(1)
    (alloc,) = sim.wanted("db")
    assert (only_claim(sim).alloc_id, alloc.keep_disk) == (alloc.id, True)


def test_each_index_goes_to_the_node_with_its_per_alloc_volume(sim):
    second, first = (sim.join(host_volumes={f"pg[{n}]": HostVolume("/srv/pg")}) for n in (2, 0))
    sim.submit(db(block('volume "data"', type="host", source="pg", per_alloc=True), 3))
    sim.wait(5)
    assert {a.index: a.node for a in sim.wanted("db")} == {0: first.node.key, 2: second.node.key}
    assert sim.why("db").summary == "no node that has host volume pg[1] can take it"
    assert sorted(claim.volumes for claim in sim.state.claims.values()) == [("pg[0]",), ("pg[2]",)]


def test_a_sticky_volume_makes_a_claim_even_if_it_is_only_read(sim):
    start(sim, block('volume "data"', type="host", source="pg", read_only=True, sticky=True))
    assert only_claim(sim).volumes == ("pg",)
