"""How a server or an agent starts, refuses to start, and ends."""

import json
import re
import signal
import socket

import pytest

from tests.support import run_cli, wait_for
from tests.support.jobs import shell_job


def refusal(*args):
    said = run_cli(*args, code=1, timeout=60).stderr
    assert "Traceback" not in said
    return said


def test_flags_alone_start_a_server_and_an_agent(cluster):
    server, agent = cluster.add_server(start=False), cluster.add_agent(start=False)
    for daemon, role in ((server, "server"), (agent, "agent")):
        daemon.args = [role, "-node", daemon.name, f"--data-dir={daemon.data_dir}", "-region=eu"]
        daemon.args.append(f"-http-port={daemon.http_port}")
        daemon.env["PYTHONPROFILEIMPORTTIME"] = "1"
    server.args += [f"-rpc-port={server.rpc_port}", "-log-json"]
    agent.args += [f"-servers={server.rpc_address}", "-dc=west", "-meta", "rack=a=1"]
    agent.args += ["-node-class=big", "-node-pool=blue", "-network-interface=lo"]
    cluster.start(server, agent)

    node = cluster.node(agent)
    assert (node["Datacenter"], node["NodeClass"], node["NodePool"]) == ("west", "big", "blue")
    assert node["Meta"]["rack"] == "a=1"
    assert "driver.raw_exec" not in node["Attributes"]
    assert re.search(r"server-1.*alive.*eu", cluster.cli("server", "members").stdout)
    assert (agent.stop(signal.SIGINT), server.stop()) == (0, 0)

    def imported(daemon):
        return set(re.findall(r"(?m)^import time:.*\| +(\w+)", daemon.log))

    packages = {"trimtab_agent", "docker", "trimtab_server", "numpy"}
    assert imported(agent) & packages == {"trimtab_agent", "docker"}
    assert imported(server) & packages == {"trimtab_server", "numpy"}
    lines = [line for line in server.log.splitlines() if not line.startswith("import time:")]
    assert [json.loads(line)["@message"] for line in lines][-1] == "stopped"


def test_dev_runs_both_roles_and_leaves_nothing_behind(cluster):
    dev = cluster.add_server(client=True, start=False)
    scratch = dev.directory / "tmp"
    scratch.mkdir()
    dev.env["TMPDIR"] = str(scratch)
    dev.args = ["agent", "-dev", f"-node={dev.name}"]
    dev.args += [f"-http-port={dev.http_port}", f"-rpc-port={dev.rpc_port}"]
    cluster.start(dev)
    cluster.submit(shell_job("web", count=2))
    cluster.wait_running("web", 2)
    assert len(cluster.task_pids()) == 2
    assert dev.stop(signal.SIGINT) == 0
    assert not cluster.task_pids()
    assert not list(scratch.iterdir())


def test_a_second_signal_ends_a_slow_stop(cluster):
    dev = cluster.add_server(client=True, start=False)
    dev.args.append("-dev")
    cluster.start(dev)
    stubborn = f"trap '' INT TERM; touch {dev.directory}/deaf; sleep 3600"
    cluster.submit(shell_job("stubborn", stubborn, task='kill_timeout = "30s"'))
    wait_for((dev.directory / "deaf").exists)
    dev.process.terminate()
    wait_for(lambda: "stopping on SIGTERM" in dev.log)
    assert dev.stop() == -signal.SIGTERM


@pytest.mark.parametrize(
    ("role", "port"), [("server", "http"), ("server", "rpc"), ("agent", "http")]
)
def test_a_port_in_use_is_named(cluster, role, port):
    server, agent = cluster.add_server(start=False), cluster.add_agent(start=False)
    daemon = server if role == "server" else agent
    number = getattr(daemon, f"{port}_port")
    with socket.create_server(("127.0.0.1", number)):
        said = refusal(*daemon.args)
    assert f"Cannot listen on 127.0.0.1:{number}: Address already in use" in said


def test_a_directory_in_use_is_named(cluster):
    both = cluster.add_server(client=True)
    for role, directory in (("-client=false", "server"), ("-server=false", "client")):
        said = refusal(*both.args, role)
        assert f"{both.data_dir / directory} is in use" in said
        assert f"pid {both.process.pid}" in said
    assert cluster.node(both)["Status"] == "ready"


def test_a_lost_encryption_key_is_not_replaced_by_a_wrong_one(cluster):
    server = cluster.add_server()
    server.api.put("/v1/var/a", {"Items": {"k": "v"}})
    server.stop()
    key = server.data_dir / "server" / "encryption.key"
    assert f"made the encryption key {key}" in server.log
    key.unlink()
    assert "put back the server's encryption.key" in refusal(*server.args)
    assert not key.exists()


def test_a_server_that_has_lost_its_acl_setting_says_so(cluster):
    server = cluster.add_server(start=False)
    server.configure("acl { enabled = true }", "acl")
    cluster.start(server)
    server.api.post("/v1/acl/bootstrap")
    cluster.restart(server)
    server.stop()
    server.configure("", "acl")
    assert "but acl.enabled is not set" in refusal(*server.args)


def test_a_damaged_database_is_named(cluster):
    server = cluster.add_server(start=False)
    (server.data_dir / "server").mkdir(parents=True)
    (server.data_dir / "server" / "state.db").write_bytes(b"junk" * 1000)
    assert "state.db is damaged" in refusal(*server.args)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["agent"], "No role is on"),
        (["agent", "-client"], "no server to join"),
        (["agent", "-servers=a:b"], '-servers: "a:b" is not of the form HOST or HOST:PORT'),
        (["agent", "-config=absent.hcl"], "Cannot read absent.hcl"),
        (["server", "-http-port=http"], "-http-port: expected a whole number from 1 to 65535"),
        (["server", "-datadir=x"], "Did you mean -data-dir?"),
        (["server", "-dc=a", "members"], "do not go with 'members'"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(args, message):
    assert message in refusal(*args)


def test_check_refuses_what_a_start_would_and_starts_nothing(tmp_path):
    file = tmp_path / "a.hcl"
    file.write_text(f'data_dir = "{tmp_path}/data"\n')
    assert run_cli("server", "-check", f"-config={file}").stderr == ""
    assert not (tmp_path / "data").exists()
    assert "no server to join" in refusal("agent", "-check", "-client", f"-config={file}")
    assert "Refusing to listen" in refusal("server", "-check", "-bind=0.0.0.0")


def test_config_validate(tmp_path):
    (tmp_path / "a.hcl").write_text("server { enabled = true }\nautopilot {}\n")
    result = run_cli("config", "validate", tmp_path)
    assert result.stderr == f"Warning: {tmp_path}/a.hcl:2:1: autopilot has no effect in trimtab\n"
    (tmp_path / "b.hcl").write_text("server {\n  enabeld = true\n}\n")
    said = refusal("config", "validate", tmp_path)
    assert 'b.hcl:2:3: unknown key "enabeld"; did you mean "enabled"?\n    enabeld = true' in said
