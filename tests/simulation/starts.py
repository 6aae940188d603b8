"""Counting the starts of batch work, from the processes that the hosts run."""

from collections import defaultdict

from trimtab_server.state.records.job import JobVersion


class StartCounter:
    """No slot runs twice in one version of its job, unless a policy or an operator allows it."""

    def __init__(self, rules):
        self._rules = rules
        self._runs = defaultdict(lambda: defaultdict(list))  # processes, by job and then by slot
        self._stopped_by_operator = set()
        self._versions = set()  # the first ones of jobs

    def committed(self, plan):
        self.note_versions(new for _, new in plan.changes if isinstance(new, JobVersion))

    def note_versions(self, versions):
        for version in versions:
            if version.number == 0 and (version.key, version.submit_time) not in self._versions:
                self._versions.add((version.key, version.submit_time))
                self._runs.pop(version.spec.id, None)  # a new job under an old name

    def note(self, alloc):
        if alloc.reason.startswith("an operator"):
            self._stopped_by_operator.add(alloc.id)

    def task_starts(self, host, process):
        spec = process.spec
        if not spec.job.runs_to_completion:
            return
        place = host.name if spec.job.type == "sysbatch" else spec.assignment.index
        task = process.launch.task.name
        runs = self._runs[spec.job.id][spec.cluster, spec.job_version, process.name, task, place]
        earlier = [run for run in runs if run.spec.id not in self._stopped_by_operator]
        runs.append(process)
        if fault := self._fault(process, earlier):
            self._rules.require(5, False, f"{process.name} starts on {host} {fault}")

    def at_rest(self, state):
        """Interrupted work that has started, and stays complete, must really have succeeded."""
        runs = defaultdict(list)
        for _, process in self._rules.starts:
            runs[process.spec.id].append(process)
        for alloc in state.allocs.values():
            job = state.jobs[alloc.job]
            stands = alloc.version == job.version and job.status == "dead" and not alloc.next
            if alloc.interrupted and alloc.status == "complete" and stands and runs[alloc.id]:
                done = any(map(_succeeded, runs[alloc.id]))
                self._rules.require(8, done, f"{state.name_of(alloc)} is complete, but unfinished")

    def _fault(self, process, earlier):
        spec = process.spec
        own = [run for run in earlier if run.spec.id == spec.id]
        others = [run for run in earlier if run.spec.id != spec.id]
        if any(map(_succeeded, own)):
            return "again, after it has succeeded"
        if own and not process.launch.task.restart.attempts:
            return "again, though it may not be restarted"
        if "trimtab_move" in spec.group.meta:
            return ""
        policy = spec.group.reschedule
        if others and not (policy and (policy.unlimited or policy.attempts)):
            return "a second time, though it may not be rescheduled"
        # The server cannot know what happens on a node that is down.
        known = {spec.id, *(run.spec.id for run in others)}.isdisjoint(self._rules.given_up)
        return "after it has succeeded" if known and any(map(_succeeded, others)) else ""


def _succeeded(process):
    return process.exit is not None and process.exit.code == 0 and not process.stopping
