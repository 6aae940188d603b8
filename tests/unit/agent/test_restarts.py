"""The arithmetic of the `restart` block."""

import pytest

from trimtab_agent.core.records import RestartCount
from trimtab_agent.core.restarts import decide
from trimtab_shared.model.policy import RestartPolicy


@pytest.mark.parametrize(
    ("mode", "exits", "delays"),
    [
        ("fail", [1000, 1010, 1020], [8, 8, None]),
        ("fail", [1000, 1010, 1101, 1110, 1120], [8, 8, 8, 8, None]),
        ("delay", [1000, 1010, 1020, 1101], [8, 8, 80, 8]),
        ("fail", [1000, 1010, 500], [8, 8, 8]),  # the clock was set back
    ],
)
def test_attempts_are_counted_within_an_interval(mode, exits, delays):
    policy, counted = RestartPolicy(attempts=2, interval=100, delay=8, mode=mode), RestartCount()
    for now, expected in zip(exits, delays, strict=True):
        counted, delay, _ = decide(policy, counted, now, chance=0)
        assert delay == expected
