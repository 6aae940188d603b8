"""Two servers on one PostgreSQL database. The tests share them, and leave both running."""

import gzip
import json
import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.request import urlopen

import pytest

from tests.support import Http, run_cli, wait_for
from tests.support.jobs import shell_job
from tests.support.load import WriteLoad
from tests.support.postgres import PASSWORD, add_server_on
from tests.support.relay import Relay
from tests.support.tasks import logs

TAKEOVER_SECONDS = 10


@pytest.fixture(scope="module")
def pair(module_cluster, postgres):
    """Each server reaches the database through its `relay`. Two allocations of `steady` run."""
    cluster, url = module_cluster, postgres.new_database()
    with ExitStack() as relays:

        def add_server():
            relay = relays.enter_context(closing(Relay(postgres.port)))
            server = add_server_on(cluster, url.replace(f":{postgres.port}/", f":{relay.port}/"))
            server.relay = relay

        add_server()
        cluster.add_agent()  # is told of the first server alone, before there is a second
        add_server()
        agent = cluster.add_agent(start=False)  # is told of the follower alone
        config = agent.config_dir / "0-client.hcl"
        config.write_text(config.read_text().replace(f'"{cluster.server.rpc_address}", ', ""))
        cluster.start(agent)
        cluster.submit(shell_job("steady", "echo hello; exec sleep 3600", count=2))
        cluster.steady = [alloc["ID"] for alloc in cluster.wait_running("steady", 2)]
        wait_for(lambda: all(logs(cluster, {"ID": id}) for id in cluster.steady))
        cluster.pids = cluster.task_pids()
        yield cluster


def roles(cluster):
    """The leader and the follower, once both agree."""

    def agreed():
        address, other = (server.api.get("/v1/status/leader") for server in cluster.servers)
        assert address == other
        return sorted(cluster.servers, key=lambda server: server.rpc_address != address)

    return wait_for(agreed)


def assert_undisturbed(cluster, server):
    """Both agents are linked to the leader, and nothing was placed twice or started again."""
    for alloc in cluster.steady:
        wait_for(lambda alloc=alloc: server.api.get(f"/v1/client/fs/ls/{alloc}"))
    listed = server.api.get("/v1/job/steady/allocations")
    assert sorted(alloc["ID"] for alloc in listed) == sorted(cluster.steady)
    assert len({alloc["NodeID"] for alloc in listed}) == 2
    assert cluster.task_pids() == cluster.pids


def test_an_agent_that_was_redirected_names_the_leader(pair):
    leader, _ = roles(pair)
    assert re.findall(r"joined the server at (\S+)", pair.agents[1].log)[-1] == leader.rpc_address


def test_a_compressed_body_gets_the_same_answer_at_every_port(pair):
    sound = gzip.compress(b'{"Items": {"k": "v"}}')
    too_large = gzip.compress(b" " * (9 << 20))
    for daemon in *roles(pair), pair.agents[0]:
        statuses = [
            daemon.api.request("PUT", "/v1/var/packed", body, {"Content-Encoding": "gzip"}).status
            for body in (sound, too_large, b"not packed at all")
        ]
        assert statuses == [200, 413, 400], daemon.name


def test_a_follower_passes_on_calls_streams_and_websockets(pair):
    leader, follower = roles(pair)
    env = {"TRIMTAB_ADDR": follower.api.url}
    with urlopen(f"{follower.api.url}/v1/event/stream?topic=Job:new", timeout=30) as events:
        pair.cli("job", "run", "-detach", pair.job_file(shell_job("new", count=0)), env=env)
        (event, *_) = next(filter(None, map(json.loads, events)))["Events"]
    assert event["Key"] == leader.api.get("/v1/job/new")["ID"]
    assert follower.api.request("GET", "/v1/job/absent").status == 404

    assert pair.cli("alloc", "logs", pair.steady[0], env=env).stdout == "hello\n"
    assert pair.cli("alloc", "exec", pair.steady[0], "cat", input="echo", env=env).stdout == "echo"

    members = [line.split() for line in pair.cli("server", "members", env=env).stdout.splitlines()]
    assert [(row[0], row[3], row[4]) for row in members[1:]] == [
        (f"{leader.name}.global", "alive", "true"),
        (f"{follower.name}.global", "alive", "false"),
    ]


FAULTS = {
    "killed": (lambda server: server.kill(), lambda server: server.start()),
    "frozen": (lambda server: server.pause(), lambda server: server.resume()),
    "isolated": (lambda server: server.relay.cut(), lambda server: server.relay.mend()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_leader_fails_over_with_nothing_lost_or_placed_twice(pair, fault):
    old, new = roles(pair)
    cause, mend = FAULTS[fault]
    job = {"Job": new.api.post("/v1/jobs/parse", {"JobHCL": shell_job(fault, count=1)})}
    with WriteLoad([old.api, new.api], pause=0.05) as load, ThreadPoolExecutor() as clients:
        wait_for(lambda: len(load.acknowledged) > 3)
        cause(old)
        began = time.monotonic()
        try:
            # Both servers are asked for the same job, and the old one may still think it leads.
            clients.submit(old.api.request, "PUT", "/v1/jobs", job)
            wait_for(lambda: new.api.put("/v1/jobs", job))
            took = time.monotonic() - began
            wait_for(lambda: len(pair.task_pids() - pair.pids) == 1, "the new job to run")
        finally:
            mend(old)
        assert roles(pair) == [new, old]

    print(f"{fault}: the next write succeeded after {took:.1f} s")
    assert took < TAKEOVER_SECONDS
    assert load.lost(old.api) == set()
    assert load.refusals <= {503}
    assert len(pair.allocations(fault)) == 1
    old.api.delete(f"/v1/job/{fault}")
    wait_for(lambda: pair.task_pids() == pair.pids)
    assert_undisturbed(pair, new)


def test_while_the_database_is_unreachable_calls_get_503_and_tasks_go_on(pair, postgres):
    leader, _ = roles(pair)
    postgres.stop()
    try:
        for server in pair.servers:
            assert server.api.request("PUT", "/v1/var/a", {"Items": {"k": "v"}}).status == 503
            wait_for(lambda api=server.api: api.request("GET", "/v1/job/steady").status == 503)
            assert server.api.request("GET", "/v1/agent/health").status == 503
        assert leader.api.request("GET", "/v1/operator/snapshot").status == 200
        assert pair.task_pids() == pair.pids
    finally:
        postgres.start()
    wait_for(lambda: leader.api.put("/v1/var/a", {"Items": {"k": "v"}}))
    assert_undisturbed(pair, leader)
    assert all(PASSWORD not in server.log for server in pair.servers)


def test_a_leader_that_is_stopped_leaves_the_list_and_another_key_is_refused(pair):
    old, new = roles(pair)
    assert old.stop() == 0
    wait_for(lambda: new.api.get("/v1/status/peers") == [new.rpc_address])
    assert_undisturbed(pair, new)

    key, old.env = old.env, {}
    old.start()
    assert old.process.wait(60) == 1
    assert "another encryption key" in old.log.splitlines()[-1]
    old.env = key
    pair.start(old)


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres.port)) as relay:
        yield relay


def test_with_tls_and_acls_a_follower_asks_in_its_callers_name_and_for_its_own_node(
    cluster, postgres, relay
):
    run_cli("init", "-server=127.0.0.1", cluster.directory / "keys")
    keys, url = cluster.directory / "keys", postgres.new_database()
    tls = ssl.create_default_context(cafile=keys / "ca/ca.pem")
    tls.load_cert_chain(keys / "cli/cli.pem", keys / "cli/cli-key.pem")
    hcl = (keys / "server/server.hcl").read_text().replace("/etc/trimtab.d", str(keys))
    hcl = hcl.replace("0.0.0.0", "127.0.0.1")
    leader = add_server_on(cluster, url, start=False)
    relayed = url.replace(f":{postgres.port}/", f":{relay.port}/")
    follower = add_server_on(cluster, relayed, start=False, client=True)
    follower.configure(f"client {{ {re.search('join_token.*', hcl)[0]} }}", "token")
    for server in leader, follower:
        server.configure(hcl, "secure")
        server.api = Http(f"https://127.0.0.1:{server.http_port}", tls=tls)
        server.start()
        wait_for(lambda api=server.api: api.get("/v1/status/leader"))

    token = follower.api.put("/v1/acl/bootstrap")["SecretID"]
    assert follower.api.request("GET", "/v1/nodes").status == 403
    leader.api.token = follower.api.token = token
    (node,) = wait_for(lambda: follower.api.get("/v1/nodes"))
    assert follower.api.get("/v1/agent/self")["stats"]["client"]["node_id"] == node["ID"]
    assert "client" not in leader.api.get("/v1/agent/self")["stats"]

    relay.cut()  # so that the follower cannot take over before it is asked
    leader.kill()
    refusal = follower.api.request("GET", "/v1/nodes")
    assert refusal.text == f"cannot reach the server at {leader.api.url}: Connection refused"
    relay.mend()
    wait_for(lambda: follower.api.get("/v1/nodes"))


def test_servers_that_advertise_one_address_say_so(cluster, postgres):
    url = postgres.new_database()
    first = add_server_on(cluster, url)
    second = add_server_on(cluster, url, f'advertise {{ rpc = "{first.rpc_address}" }}')
    for one, other in (first, second), (second, first):
        complaint = f"{other.name} advertises {first.rpc_address} too"
        wait_for(lambda one=one, complaint=complaint: complaint in one.log)
