"""The whole cluster in memory: a table for each kind of record, and the indexes beside them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from trimtab_server.state.dependents import DependentsIndex, is_indexed
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.reclaimable import eviction_tier
from trimtab_server.state.record import R, Record, Table
from trimtab_server.state.records.acl import AclBootstrap, AclPolicy, AclToken
from trimtab_server.state.records.allocation import Allocation, Backoff, CapacityHold, Move
from trimtab_server.state.records.claim import Claim, ClaimTable
from trimtab_server.state.records.cluster import (
    HEADER_KEY,
    SETTINGS_KEY,
    Header,
    Namespace,
    Settings,
    Variable,
)
from trimtab_server.state.records.history import HistoryEntry
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord, JobVersion
from trimtab_server.state.records.keyring import RootKey
from trimtab_server.state.records.node import Node, NodeKind
from trimtab_server.state.records.use import UseSummary
from trimtab_server.state.waiting import WaitingClasses, queue_position
from trimtab_shared.model.settings import SchedulerSettings
from trimtab_shared.model.size import Size

T = TypeVar("T")


class GroupAllocations(dict[int, Allocation]):
    """Every allocation of one group that has not been collected, by key."""

    def __init__(self) -> None:
        super().__init__()
        statuses = ("pending", "running", "complete", "failed", "lost", "unknown")
        self.tally = dict.fromkeys(statuses, 0)
        self.revision = 0  # rises with every change to one of them

    def tally_since(self, index: int) -> dict[str, int]:
        """The counts by status, without allocations created before `index`.

        That leaves out, for example, those of a purged job with the same ID.
        """
        tally = self.tally.copy()
        for alloc in self.values():  # oldest first
            if alloc.create_index >= index:
                break
            tally[alloc.status] -= 1
        return tally


class State:
    def __init__(self) -> None:
        # In the order of loading: a record's indexes may need the kinds above its own.
        self.tables: dict[type[Record], Table[Any]] = {}
        self.headers = self._table(Header)
        self.stored_settings = self._table(Settings)
        self.namespaces = self._table(Namespace)  # found by name
        self.variables = self._table(Variable)  # found by (namespace, path)
        self.root_keys = self._table(RootKey)  # found by ID
        self.bootstraps = self._table(AclBootstrap)
        self.policies = self._table(AclPolicy)  # found by name
        self.tokens = self._table(AclToken)  # found by the hash of its secret
        self.nodes = self._table(Node)  # found by ID
        self.node_kinds = self._table(NodeKind)  # found by `NodeKindKey`
        self.jobs = self._table(JobRecord)  # found by (namespace, ID); `of` a parent
        self.versions = self._table(JobVersion)  # `of` a job
        self.evals = self._table(Evaluation)  # found by ID; `of` a job
        self.deployments = self._table(Deployment)  # found by ID; `of` a job
        self.allocs = self._table(Allocation)  # found by ID; `of` a node
        self.moves = self._table(Move)  # `of` a job
        self.backoffs = self._table(Backoff)  # `of` a job
        self.holds = self._table(CapacityHold)  # `of` a job
        self.use_summaries = self._table(UseSummary)  # found by (job, group, task); `of` a job
        self.claims = self.tables[Claim] = ClaimTable()
        self.history_entries = self._table(HistoryEntry)  # found by (kind, number)

        self.fleet = Fleet()
        self.scheduler = SchedulerSettings()
        self.draining: set[int] = set()  # nodes
        self.suspended: set[int] = set()  # nodes
        self.down: set[int] = set()  # nodes
        self.waiting: set[int] = set()  # jobs with work that is unplaced or cannot leave a drain
        self.system_jobs: set[int] = set()  # system and sysbatch jobs
        # The catalogue: (namespace, service name) -> the allocations that should get its traffic.
        self.services: dict[tuple[str, str], set[int]] = {}
        self.dependents = DependentsIndex()
        self._cache: dict[Hashable, Any] = {}
        self._groups: dict[int, dict[str, GroupAllocations]] = {}
        self._eviction_tiers: dict[int, int] = {}  # by job
        self._waiting_classes = WaitingClasses()
        self._unclassified: set[int] = set()  # jobs whose entry in `_waiting_classes` is outdated
        self._indexers: dict[type[Record], Callable[[Any, Any], None]] = {
            Allocation: self._index_allocation,
            CapacityHold: self._index_hold,
            Claim: self._index_claim,
            Node: self._index_node,
            JobRecord: self._index_job,
            JobVersion: self._index_version,
            Settings: self._index_settings,
        }
        self.swap(None, Header(key=HEADER_KEY))
        self.swap(None, Settings(key=SETTINGS_KEY))

    @property
    def header(self) -> Header:
        return self.headers[HEADER_KEY]

    @property
    def settings(self) -> Settings:
        return self.stored_settings[SETTINGS_KEY]

    @property
    def index(self) -> int:
        return self.header.modify_index

    def job(self, namespace: str, job_id: str) -> JobRecord | None:
        """The job with this ID, or None if there is none or it has been purged."""
        job = self.jobs.find((namespace, job_id))
        return None if job is None or job.purged else job

    def members(self) -> Iterator[Node]:
        """The nodes that users see: all but those that have left the cluster."""
        return (node for node in self.nodes.values() if not node.left)

    def current(self, job: JobRecord) -> JobVersion:
        return self.versions[job.version]

    def history(self, job: JobRecord) -> list[JobVersion]:
        """The job's versions, newest first, without those from before a purge."""
        own = (v for v in self.versions.of(job.key).values() if v.create_index >= job.create_index)
        return sorted(own, key=lambda version: -version.key)

    def profile(self, of: Allocation | CapacityHold) -> Profile:
        return self.versions[of.version].profiles[of.group]

    def groups(self, job: int) -> Mapping[str, GroupAllocations]:
        return self._groups.get(job) or {}

    def allocs_of_group(self, job: int, group: str) -> GroupAllocations:
        return self.groups(job).get(group) or GroupAllocations()

    def allocs_of_job(self, job: int) -> Iterator[Allocation]:
        return (alloc for allocs in self.groups(job).values() for alloc in allocs.values())

    def name_of(self, alloc: Allocation) -> str:
        return f"{self.jobs[alloc.job].id}.{alloc.group}[{alloc.index}]"

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, cached until any record changes. Callers must not modify it."""
        known: T | None = self._cache.get(key)
        if known is None:
            known = self._cache[key] = compute()
        return known

    def eviction_tier(self, job: int) -> int:
        """The tier of the job's current version, which applies to all of its allocations."""
        return self._eviction_tiers[job]

    def queue_position(self, key: int) -> int | None:
        """The position in the work queue of a job, or of a draining or suspended node."""
        if job := self.jobs.get(key):
            version = self.versions[job.version]
            return queue_position(key, None if version.stopped else version.spec)
        is_queued = key in self.draining or key in self.suspended
        return queue_position(key, None) if is_queued else None

    def waiting_classes(self) -> WaitingClasses:
        """The `waiting` jobs, by what they ask for."""
        while self._unclassified:
            key = self._unclassified.pop()
            profiles = self._waiting_profiles(self.jobs[key]) if key in self.waiting else ()
            self._waiting_classes.set(key, self.queue_position(key) or 0, profiles)
        return self._waiting_classes

    def _waiting_profiles(self, job: JobRecord) -> Iterator[Profile]:
        """The group versions that the job may be waiting to place.

        That includes older versions that still run, as a drain or a halted deployment places those.
        """
        for name in job.unplaced.keys() | job.drain_blockers.keys():
            running = {
                a.version
                for a in self.allocs_of_group(job.key, name).values()
                if a.desired == "run"
            }
            for version in running | {job.version}:
                if profile := self.versions[version].profiles.get(name):
                    yield profile

    def load(
        self, records: Iterable[Record], checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        by_kind: dict[type[Record], list[Record]] = {kind: [] for kind in self.tables}
        for record in records:
            by_kind[type(record)].append(record)
        for kind, batch in by_kind.items():
            for record in batch:
                checkpoint()
                self.swap(self.tables[kind].get(record.key), record)
        self.waiting_classes()

    def swap(self, old: Record | None, new: Record | None) -> None:
        """Add, replace or remove one record. Only for transactions, change sets and loading."""
        if self._cache:
            self._cache = {}
        if new is not None:
            kind = type(new)
            self.tables[kind].put(new)
        else:
            assert old is not None
            kind = type(old)
            self.tables[kind].remove(old)
        if indexer := self._indexers.get(kind):
            indexer(old, new)

    def _table(self, kind: type[R]) -> Table[R]:
        table: Table[R] = Table()
        self.tables[kind] = table
        return table

    def _index_allocation(self, old: Allocation | None, new: Allocation | None) -> None:
        alloc = new or old
        assert alloc is not None
        if (groups := self._groups.get(alloc.job)) is None:
            groups = self._groups[alloc.job] = {}
        if (allocs := groups.get(alloc.group)) is None:
            allocs = groups[alloc.group] = GroupAllocations()
        allocs.revision += 1
        reserved_before = reserves_now = False
        if old is not None:
            allocs.tally[old.status] -= 1
            reserved_before = old.reserves_resources
            if old.services and old.desired == "run":
                self._list_services(old, listed=False)
            if is_indexed(old):
                self.dependents.count(self.jobs[old.job].namespace, old, included=False)
        if new is not None:
            allocs[new.key] = new
            allocs.tally[new.status] += 1
            reserves_now = new.reserves_resources
            if new.services and new.desired == "run":
                self._list_services(new, listed=True)
            if is_indexed(new):
                self.dependents.count(self.jobs[new.job].namespace, new, included=True)
        else:
            del allocs[alloc.key]
            if not allocs:
                del groups[alloc.group]
            if not groups:
                del self._groups[alloc.job]
        if alloc.job in self.waiting and alloc.version != self.jobs[alloc.job].version:
            self._unclassified.add(alloc.job)  # an older version waits only while it runs
        # An allocation never changes its node, ports or size.
        if reserved_before != reserves_now:
            count = self.fleet.resources.reserve if reserves_now else self.fleet.resources.release
            count(self.fleet.rows[alloc.node], self.profile(alloc).size, alloc.ports)
        if old is None or new is None:
            self._count_reclaimable(alloc, 1 if old is None else -1)
        elif _reclaimability(old) != _reclaimability(new):
            self._count_reclaimable(old, -1)
            self._count_reclaimable(new, 1)

    def _count_reclaimable(self, alloc: Allocation | None, change: int) -> None:
        if alloc is None or not alloc.wanted:
            return
        fleet, profile = self.fleet, self.profile(alloc)
        row, spec = fleet.rows[alloc.node], profile.spec
        if not profile.stateful:
            single = profile.group.count == 1 and not spec.is_system_or_sysbatch
            fleet.evictable.count(
                self._eviction_tiers[alloc.job], single, row, profile.size, change
            )
        healthy = alloc.ready and (alloc.healthy is not None or spec.runs_to_completion)
        if healthy and profile.mobility != "never":
            fleet.movable.count(spec.priority, row, profile.size, change)

    def _list_services(self, alloc: Allocation, *, listed: bool) -> None:
        namespace = self.jobs[alloc.job].namespace
        for service in alloc.services:
            members = self.services.setdefault((namespace, service.name), set())
            _include(members, alloc.key, listed)
            if not members:
                del self.services[namespace, service.name]

    def _index_hold(self, old: CapacityHold | None, new: CapacityHold | None) -> None:
        for hold, count in (
            (old, self.fleet.resources.release),
            (new, self.fleet.resources.reserve),
        ):
            if hold is not None:
                count(self.fleet.rows[hold.node], self.profile(hold).size, hold.ports)

    def _index_claim(self, old: Claim | None, new: Claim | None) -> None:
        resources = self.fleet.resources
        for claim, count in ((old, resources.release), (new, resources.reserve)):
            if claim is not None and claim.reserved_mb:
                size = Size(cpu=0, memory=0, disk=claim.reserved_mb, ports=0)
                count(self.fleet.rows[claim.node], size)

    def _index_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        (self.fleet.put if new else self.fleet.remove)(node)
        _include(self.draining, node.key, new is not None and new.drain is not None)
        _include(self.suspended, node.key, new is not None and new.suspended_until > 0)
        _include(self.down, node.key, new is not None and new.status == "down")

    def _index_job(self, old: JobRecord | None, new: JobRecord | None) -> None:
        job = new or old
        assert job is not None
        waits = new is not None and bool(new.unplaced or new.drain_blockers)
        if waits or job.key in self.waiting:
            self._unclassified.add(job.key)
        _include(self.waiting, job.key, waits)

    def _index_version(self, old: JobVersion | None, new: JobVersion | None) -> None:
        version = new or old
        assert version is not None
        latest = self.versions.latest(version.job)
        _include(
            self.system_jobs, version.job, latest is not None and latest.spec.is_system_or_sysbatch
        )
        if old is not None and new is not None and old.spec is new.spec:
            vars(new).update(vars(old))  # keep the cached properties: the spec is the same
        if latest is None:
            del self._eviction_tiers[version.job]
        elif (tier := eviction_tier(latest.spec)) != self._eviction_tiers.get(version.job):
            allocs = list(self.allocs_of_job(version.job))
            for alloc in allocs:
                self._count_reclaimable(alloc, -1)
            self._eviction_tiers[version.job] = tier
            for alloc in allocs:
                self._count_reclaimable(alloc, 1)

    def _index_settings(self, old: Settings | None, new: Settings) -> None:
        self.scheduler = new.effective()


def _reclaimability(alloc: Allocation) -> tuple[object, ...] | None:
    """The fields of an allocation that decide whether it may be evicted or moved."""
    if not alloc.wanted:
        return None
    return alloc.version, alloc.ready, alloc.healthy is None


def _include(members: set[int], key: int, included: bool) -> None:
    if included:
        members.add(key)
    else:
        members.discard(key)
