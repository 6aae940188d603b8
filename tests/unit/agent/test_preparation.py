"""The order of a task's preparation steps, and of their clean-up."""

import asyncio
from random import Random
from types import SimpleNamespace

import msgspec
import pytest

from tests.simulation.runtime import FakeRecordStore, NoFiles
from tests.support.jobs import shell_job
from trimtab_agent.core import preparation
from trimtab_agent.core.changes import cancel
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.phases import TaskPhase
from trimtab_agent.core.records import AllocRecord, AllocSpec
from trimtab_agent.core.task import TaskContext
from trimtab_agent.core.task_runner import TaskRunner
from trimtab_shared.jobspec import read_job
from trimtab_shared.link.messages import Assignment


@pytest.fixture
def task():
    job = read_job(shell_job("job", "true").encode(), "job.nomad.hcl").check().job
    spec = AllocSpec(
        "cluster", Assignment("id", 0, "main", 0, True), 0, msgspec.msgpack.encode(job)
    )
    runtime = SimpleNamespace(
        drivers={}, store=FakeRecordStore({}), workspace=NoFiles(), now=lambda: 1, random=Random(0)
    )
    return TaskContext("main", AllocContext(AllocRecord(spec), runtime, lambda: None))


def use_steps(monkeypatch, second):
    """Install three steps, of which the second awaits `second`. Returns their list of calls."""
    calls = []

    def step(number):
        class Recorded(preparation.Step):
            async def prepare(self, inputs):
                calls.append(f"prepare {number}")
                if number == 2:
                    await second()

            async def clean_up(self, *, task_ended):
                calls.append(f"clean up {number}, {'ended' if task_ended else 'not ended'}")

        return Recorded

    monkeypatch.setattr(preparation, "STEPS", tuple(map(step, (1, 2, 3))))
    return calls


def test_a_step_that_fails_ends_the_task_and_all_steps_clean_up_in_reverse(task, monkeypatch):
    async def fail():
        raise TaskError("no such secret")

    calls = use_steps(monkeypatch, fail)
    asyncio.run(TaskRunner(task, lambda: True).run())
    assert calls == ["prepare 1", "prepare 2", *(f"clean up {n}, ended" for n in (3, 2, 1))]
    assert (task.phase, task.state.state, task.state.failed) == (TaskPhase.DEAD, "dead", True)


def test_when_the_agent_exits_the_steps_are_told_that_the_task_has_not_ended(task, monkeypatch):
    async def exit_during_the_second_step():
        barrier = asyncio.Barrier(2)

        async def block():
            await barrier.wait()
            await asyncio.Event().wait()

        calls = use_steps(monkeypatch, block)
        running = asyncio.create_task(TaskRunner(task, lambda: True).run())
        await barrier.wait()
        await cancel(running)
        return calls

    calls = asyncio.run(exit_during_the_second_step())
    assert calls[2:] == [f"clean up {n}, not ended" for n in (3, 2, 1)]
    assert task.phase is TaskPhase.PENDING


def test_a_clean_up_that_raises_still_leaves_the_task_dead(task, monkeypatch, caplog):
    class Broken(preparation.Step):
        async def prepare(self, inputs):
            raise TaskError("no such secret")

        async def clean_up(self, *, task_ended):
            raise OSError("still mounted")

    monkeypatch.setattr(preparation, "STEPS", (Broken,))
    asyncio.run(TaskRunner(task, lambda: True).run())
    assert (task.phase, "still mounted" in caplog.text) == (TaskPhase.DEAD, True)
