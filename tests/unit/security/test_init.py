"""`trimtab init`."""

import pytest

from trimtab_cli.main import run
from trimtab_cli.secure.authority import names_of
from trimtab_shared.config.checks import find_start_errors
from trimtab_shared.config.loader import load_config


def contents(directory):
    return {path: path.read_text() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("servers", ["10.0.0.1", "fd00::1", "a.internal,b.internal"])
def test_both_configs_are_whole_and_secrets_are_private(tmp_path, servers):
    keys = tmp_path / 'odd "${name}"'
    assert run(["init", f"-server={servers}", "-region=eu", f"-config-dir={keys}", str(keys)]) == 0
    server, agent = (load_config([keys / role]) for role in ("server", "agent"))
    for config, warnings in (server, agent):
        assert [*warnings, *find_start_errors(config)] == []
    token = server.config.server.join_token
    assert agent.config.client.join_token == token
    assert agent.config.client.servers == tuple(servers.split(","))
    names = names_of((keys / "server/server.pem").read_bytes())
    assert {"server.eu.nomad", *servers.split(",")} < set(names)
    secret = [path for path, text in contents(keys).items() if token in text or "PRIVATE" in text]
    assert [path.stat().st_mode & 0o777 for path in secret] == [0o600] * 6


def test_only_renew_touches_what_exists_and_then_only_certificates(tmp_path, capsys):
    run(["init", "-server=a", f"-config-dir={tmp_path}", "-days=3", str(tmp_path)])
    assert "renew it" in load_config([tmp_path / "agent"]).warnings[0]
    before = contents(tmp_path)
    assert run(["init", "-server=a", str(tmp_path)]) == 1
    assert run(["init", "-renew", "-region=eu", str(tmp_path)]) == 1
    assert contents(tmp_path) == before
    assert run(["init", "-renew", "-server=b", str(tmp_path)]) == 0
    changed = {path.name for path, text in contents(tmp_path).items() if text != before[path]}
    assert changed == {f"{h}{end}.pem" for h in ("server", "agent", "cli") for end in ("", "-key")}
    assert {"a", "b"} < set(names_of((tmp_path / "server/server.pem").read_bytes()))
    assert load_config([tmp_path / "agent"]).warnings == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "-server=10.0.0.1"),
        (["-server=a:4647"], "Leave out any port"),
        (["-server=a", "-region=a b"], "-region"),
        (["-renew"], "ca-key.pem"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, capsys, flags, cause):
    assert run(["init", *flags, str(tmp_path / "keys")]) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
