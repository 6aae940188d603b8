import errno
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from trimtab_shared.config import Config, DrainOnShutdown, HostVolumeConfig
from trimtab_shared.config.checks import find_start_errors
from trimtab_shared.config.decode import setting
from trimtab_shared.config.loader import ConfigError, load_config
from trimtab_shared.config.reloading import keep_fixed_keys
from trimtab_shared.model.base import MINUTE, SECOND
from trimtab_shared.model.settings import ControlSettings


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads each text as a file: 1.hcl, 2.hcl and so on."""
    monkeypatch.chdir(tmp_path)

    def load(*texts, **options):
        paths = [Path(f"{number}.hcl") for number in range(1, len(texts) + 1)]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return load_config(paths, **options)

    return load


CLIENT = """
datacenter = "eu-1"
log_level  = "warn"
client {
  enabled = true
  servers = ["10.0.0.1", "b.example:5000", "fd00::1"]
  server_join { retry_join = ["10.0.0.1:4647", "[fd00::2]:9"] }
  meta {
    rack       = 7
    "team.tag" = true
  }
  reserved {
    memory         = "512"
    reserved_ports = "22, 8000-8002"
  }
  host_volume "certs" {
    path      = "/etc/ssl"
    read_only = true
  }
  artifact { http_max_size = "2 MiB" }
  drain_on_shutdown {}
  termination_watch "aws" { poll_interval = "1m30s" }
}
leave_on_terminate = true
plugin "docker" {
  config {
    volumes { enabled = true }
  }
}
"""
CLIENT_JSON = {
    "datacenter": "eu-1",
    "log_level": "WARN",
    "leave_on_terminate": True,
    "client": [
        {
            "enabled": True,
            "servers": ["10.0.0.1", "b.example:5000", "fd00::1"],
            "server_join": {"retry_join": ["10.0.0.1:4647", "[fd00::2]:9"]},
            "meta": {"rack": "7", "team.tag": "true"},
            "reserved": {"memory": 512, "reserved_ports": "22,8000-8002"},
            "host_volume": [{"certs": [{"path": "/etc/ssl", "read_only": True}]}],
            "artifact": {"http_max_size": 2097152},
            "drain_on_shutdown": {},
            "termination_watch": {"aws": {"poll_interval": "90s"}},
        }
    ],
    "plugin": {"docker": {"config": {"volumes": {"enabled": True}}}},
}


def test_every_kind_of_key_is_read(load):
    config, warnings = load(CLIENT)
    assert warnings == []
    assert (config.datacenter, config.log_level) == ("eu-1", "WARN")
    assert config.server_addresses() == (
        "10.0.0.1:4647",
        "b.example:5000",
        "[fd00::1]:4647",
        "[fd00::2]:9",
    )
    client = config.client
    assert client.meta == {"rack": "7", "team.tag": "true"}
    assert (client.reserved.memory, client.reserved.reserved_ports) == (512, (22, 8000, 8001, 8002))
    assert client.host_volume == {"certs": HostVolumeConfig(path="/etc/ssl", read_only=True)}
    assert client.artifact.http_max_size == 2 << 20
    assert client.drain_on_shutdown == DrainOnShutdown()
    assert client.termination_watch["aws"].poll_interval == 90 * SECOND
    assert config.docker.volumes.enabled
    assert not config.raw_exec.enabled


def test_json_means_the_same(load):
    assert load(json.dumps(CLIENT_JSON)) == load(CLIENT)


def test_the_defaults_listen_on_loopback_and_leave_the_scheduler_alone(load):
    config = load("").config
    assert config.bind("http") == (["127.0.0.1"], 4646)
    assert config.bind("rpc") == (["127.0.0.1"], 4647)
    assert config.control_settings() == ControlSettings()
    assert Path(config.data_dir).is_absolute()


def test_the_control_plane_gets_only_the_scheduler_keys_that_were_written(load):
    settings = load("""
        region = "eu"
        server {
          heartbeat_grace = "1m"
          rebalance { tolerance = 1 }
          default_scheduler_config {
            scheduler_algorithm = "binpack"
            preemption_config { batch_scheduler_enabled = false }
          }
        }
    """).config.control_settings()
    assert settings.scheduler == {
        "scheduler_algorithm": "binpack",
        "preemption_config.batch_scheduler_enabled": False,
    }
    assert (settings.region, settings.heartbeat_grace) == ("eu", MINUTE)
    assert settings.rebalance.tolerance == 1


def test_later_sources_win_key_by_key(load):
    config = load(
        'region = "file"\nlog_json = true\nclient { servers = ["a"]\nmeta { x = 1\ny = 1 } }',
        'datacenter = "file"\nlog_json = false\nclient { servers = ["b"]\nmeta { y = 2 } }',
        defaults={"region": "default", "name": "default"},
        flags=setting("datacenter", "flag"),
    ).config
    assert (config.name, config.region, config.datacenter) == ("default", "file", "flag")
    assert not config.log_json
    assert config.client.servers == ("a", "b")
    assert config.client.meta == {"x": "1", "y": "2"}


def test_a_directory_gives_its_config_files_by_name(tmp_path):
    (tmp_path / "b.json").write_text('{"region": "b"}')
    (tmp_path / "a.hcl").write_text('region = "a"\nname = "a"')
    for ignored in ("c.hcl~", "c.hcl.dpkg-old", ".#c.hcl", "trimtab.env"):
        (tmp_path / ignored).write_text("{{{")
    (tmp_path / "d.hcl").mkdir()
    config = load_config([tmp_path]).config
    assert (config.region, config.name) == ("b", "a")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read .*gone\.hcl: No such file"):
        load_config([tmp_path / "gone.hcl"])


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.EACCES, "runs as the user"), (errno.EROFS, "ReadWritePaths=")]
)
def test_a_file_that_cannot_be_read_gets_a_hint(monkeypatch, code, remedy):
    def refuse(path, mode):
        raise OSError(code, os.strerror(code), str(path))

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(ConfigError, match=rf"Cannot read 1\.hcl: .*{remedy}"):
        load_config([Path("1.hcl")])


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ('server { join_token = "s" }', "a.hcl"),
        ('client { join_token = "s" }', "a.hcl"),
        ('server { store = "postgresql://me:s@db/x" }', "a.hcl"),
        ('server { store = "postgresql://db/x?password=s" }', "a.hcl"),
        ('server { store = "postgresql://me@db:5432/x" }', None),
        ('tls { key_file = "HERE/key.pem" }', "key.pem"),
    ],
)
def test_a_secret_that_every_user_can_read_is_warned_of(text, secret):
    with TemporaryDirectory(dir="/tmp") as name:  # no other user can enter pytest's directories
        here = Path(name)
        (here / "a.hcl").write_text(text.replace("HERE", name))
        (here / "key.pem").touch()

        def warned(directory_mode, file_mode):
            here.chmod(directory_mode)
            for file in here.iterdir():
                file.chmod(file_mode)
            return [Path(warning.split()[0]).name for warning in load_config([here]).warnings]

        assert warned(0o755, 0o644) == ([secret] if secret else [])
        assert warned(0o755, 0o640) == warned(0o750, 0o644) == []


def test_each_key_without_effect_is_warned_of_once(load):
    text = 'autopilot { min_quorum = 1 }\nports { serf = 1 }\nplugin "raw-exec" {}\n'
    assert load(text, text).warnings == [
        "1.hcl:1:1: autopilot has no effect in trimtab",
        "1.hcl:2:9: ports.serf has no effect in trimtab",
        '1.hcl:3:1: plugin "raw-exec" has no effect in trimtab; did you mean "raw_exec"?',
    ]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('client { options = { "docker.auth.helper" = "a" } }', "options.docker.auth.helper"),
        ('client { options { "docker.auth.helper" = "a" } }', "options.docker.auth.helper"),
        ('telemetry { collection_interval = "5s" }', "telemetry.collection_interval"),
    ],
)
def test_a_key_that_nothing_reads_is_not_silently_accepted(load, text, key):
    (warning,) = load(text).warnings
    assert warning.endswith(f"{key} has no effect in trimtab")


def test_several_servers_without_a_shared_store_do_not_start(load):
    (error,) = find_start_errors(load("server { enabled = true\nbootstrap_expect = 3 }").config)
    assert "run just one" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client {\n  server = []\n}", '1.hcl:2:3: unknown key "server"; did you mean "servers"?'),
        ('{"regoin": "x"}', '1.hcl:1:2: unknown key "regoin"; did you mean "region"?'),
        ("ports { http = 70000 }", "1:16: ports.http: expected a whole number from 1 to 65535"),
        ("ports { http = true }", "ports.http: expected a whole number"),
        ('log_json = "maybe"', "1:12: log_json: expected true or false"),
        ('log_level = "loud"', 'expected one of "TRACE", "DEBUG"'),
        ("log_level = []", "log_level: expected a string"),
        ('region = ""', "region: expected a string that is not empty"),
        ("region {}", "1:1: region is not a block"),
        ("server = 1", "1:10: expected a block"),
        ("server { heartbeat_grace = 10 }", 'the duration "10" has no unit'),
        ('server { min_heartbeat_ttl = "0s" }', "expected a value above 0"),
        ('client { servers = "a" }', "client.servers: expected a list"),
        ('client { servers = [""] }', "not of the form HOST or HOST:PORT"),
        ('client { servers = ["http://a:4647"] }', "not of the form HOST or HOST:PORT"),
        ('client { servers = ["provider=aws tag_key=a"] }', "give a DNS name"),
        ("client { meta { a = [] } }", "client.meta.a: expected a string"),
        ('client { host_volume "a" {} }', 'client.host_volume "a" needs a path'),
        ("client { host_volume {} }", "takes one label"),
        ('client { host_network "a" { cidr = "10/8" } }', "1:36: client.host_network.a.cidr"),
        ('client { termination_watch "ec2" {} }', 'expected one of "aws", "gce", "azure"'),
        ('client { reserved { reserved_ports = "9-1" } }', "'9-1' is not a port"),
        ('client { artifact { http_max_size = "big" } }', "'big' is not a size"),
        ('bind_addr = "127.0.0.1:80"', "its port in the ports block"),
        ('bind_addr = "{{ GetInterfaceIP \\"absent9\\" }}"', "1:13: bind_addr: {{ GetInterfaceIP"),
        ("client { enabled = true\nmin_dynamic_port = 40000 }", "is above client.max_dynamic"),
        ("server { enabled = true }\nports { rpc = 4646 }", "must differ"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    assert message in str(refusal.value)


def test_addresses_follow_bind_addr_unless_given(load):
    config = load("""
        bind_addr = "0.0.0.0"
        addresses { http = "{{ GetInterfaceIP `^lo$` }} [::1]" }
        server { enabled = true }
    """).config
    assert config.bind("http") == (["127.0.0.1", "::1"], 4646)
    assert config.advertised("http") == "127.0.0.1:4646"
    assert not config.advertised("rpc").startswith("0.0.0.0")
    assert config.server_addresses() == ("127.0.0.1:4647",)


def test_a_relative_directory_is_taken_from_the_working_directory(load, tmp_path):
    assert load('data_dir = "data"').config.alloc_dir == tmp_path / "data" / "alloc"


def test_a_reload_keeps_what_needs_a_restart(load):
    loaded = load('data_dir = "/b"\nserver { data_dir = "/c"\nheartbeat_grace = "1s" }')
    config, warnings = keep_fixed_keys(Config(data_dir="/a"), loaded)
    assert (config.server_dir, config.server.heartbeat_grace) == (Path("/a/server"), SECOND)
    assert [warning.split()[0] for warning in warnings] == ["data_dir", "server.data_dir"]
