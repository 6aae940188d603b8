"""What `trimtab autoscale exec` remembers of the hosts that it pays for."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest

from trimtab_cli.autoscale import autoscaler, exec_group
from trimtab_cli.autoscale.decide import GroupNode, GroupSettings
from trimtab_cli.autoscale.exec_group import Commands, ExecGroup
from trimtab_cli.errors import CliError

SETTINGS = GroupSettings("worker", None, calm=600, boot_timeout=900, drain_timeout=3600)


class EmptyCluster:
    """The API of a server that no host ever joins."""

    def get(self, path, **_):
        return [] if path == "/nodes" else {"Classes": [], "Removable": []}


@pytest.fixture
def clock(monkeypatch):
    """Sleeping passes no real time, and ends the autoscaler after `clock.end`."""

    def sleep(seconds):
        clock.now += seconds
        if clock.now > clock.end:
            sys.exit()

    clock = SimpleNamespace(now=0, end=0, sleep=sleep)
    clock.time = clock.monotonic = lambda: clock.now
    for module in (autoscaler, exec_group):
        monkeypatch.setattr(module, "time", clock)
    return clock


def group(directory, add="true", **options):
    return ExecGroup(Commands(add, "true"), SETTINGS, 1, 3, directory / "state.json", **options)


def node(name, state="ready"):
    return GroupNode(name, name, "dc1", f"i-{name}", state)


def hosts_asked_for(directory, clock, seconds, then="true"):
    clock.end = seconds
    provider = group(directory, f"echo >> {directory / 'added'}; {then}")
    with pytest.raises(SystemExit):
        autoscaler.Autoscaler(EmptyCluster(), provider, SETTINGS).run(15)
    return len((directory / "added").read_text())


def test_hosts_that_never_join_count_toward_the_maximum(tmp_path, clock, caplog):
    assert hosts_asked_for(tmp_path, clock, 24 * 3600) == 3
    assert "3 hosts did not join within the boot timeout" in caplog.text
    restarted = group(tmp_path, dry_run=True)
    assert restarted.inventory([])[:2] == (3, 0)
    assert restarted.inventory([node("slow")])[:2] == (3, 0)


def test_an_add_command_that_fails_is_tried_ever_more_rarely(tmp_path, clock):
    # At 0, 30, 90, 210, 450, 930, 1830 and 2730 s.
    assert hosts_asked_for(tmp_path, clock, 3600, then="exit 1") == 8


def test_a_host_that_joined_and_was_purged_is_not_awaited_after_a_restart(tmp_path):
    first = group(tmp_path)
    first.add(["dc1"])
    assert first.inventory([node("a")])[:2] == (1, 0)
    assert group(tmp_path, dry_run=True).inventory([])[:2] == (0, 0)


def test_a_drained_host_counts_until_it_is_removed_even_if_its_agent_is_gone(tmp_path):
    provider, drained = group(tmp_path), node("a", "drained")
    provider.inventory([drained, node("kept", "drained")])
    provider.inventory([drained, node("kept")])
    found = group(tmp_path, dry_run=True).inventory([])
    assert (found.size, found.left) == (1, [drained])
    provider.remove(drained)
    assert provider.inventory([]).size == 0


def test_a_second_autoscaler_is_refused_and_a_dry_run_writes_nothing(tmp_path):
    group(tmp_path, dry_run=True).inventory([node("a")])
    assert not list(tmp_path.iterdir())
    group(tmp_path)
    with pytest.raises(CliError, match="Another autoscaler is using the state file"):
        group(tmp_path)


def test_a_stop_waits_for_the_outcome_of_the_running_command_and_starts_no_other(tmp_path):
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit):
            group(tmp_path, f"echo >> {tmp_path / 'added'}; kill $PPID; exit 1").add(["a", "b"])
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (tmp_path / "added").read_text() == "\n"
    assert json.loads((tmp_path / "state.json").read_text())["booting"] == []
