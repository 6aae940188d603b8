"""An allocation whose runner raises fails, so nothing waits for it for ever."""

import pytest

from tests.simulation.jobs import job
from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.task_runner import TaskRunner


@pytest.mark.parametrize(
    ("owner", "step"),
    [(AllocRunner, "_stop_tasks"), (AllocRunner, "_watch_health"), (TaskRunner, "run")],
)
def test_a_drain_ends_although_a_runner_raises(sim, monkeypatch, owner, step):
    async def broken(*_, **__):
        raise RuntimeError("a bug")

    logged = []
    monkeypatch.setattr(sim.rules, "require", lambda _, holds, text: holds or logged.append(text))
    monkeypatch.setattr(owner, step, broken)
    host = sim.join()
    sim.submit(job("web"))
    sim.wait(5)
    sim.drain(host, deadline=-1)
    sim.until(lambda: host.node.drain is None, within=30)
    assert (sim.allocs("web")[0].status, host.engine.live) == ("failed", [])
    assert "a bug" in sim.allocs("web")[0].description
    assert any("internal error in allocation" in text for text in logged)
