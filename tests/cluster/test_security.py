"""A cluster with TLS and ACLs on, set up by the commands of docs/security.md."""

import asyncio
import json
import re
import shlex
import shutil
import socket
import ssl
import stat
import subprocess
import uuid
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from tests.hosts.manual import steps
from tests.support import TRIMTAB, Http, run_cli, wait_for
from tests.support.daemon import clean_environment
from tests.support.jobs import shell_job
from tests.support.programs import require_program
from trimtab_shared.link import messages
from trimtab_shared.link.requests import ImportDisk, WatchInput
from trimtab_shared.model.node import NodeInfo

PASSWORD = "canary-4f1d8e"
SHOP = shell_job(
    "shop",
    'ln -s /etc "$NOMAD_TASK_DIR/out"; ln -s ../secrets "$NOMAD_TASK_DIR/in"; exec sleep 3600',
    task="""
      template {
        destination = "secrets/db.env"
        env         = true
        data        = "DB={{ with nomadVar \\"databases/shop\\" }}{{ .password }}{{ end }}"
      }""",
)


class Secured:
    def __init__(self, cluster):
        self.cluster, self.keys = cluster, cluster.directory / "trimtab-cluster"
        self.env = {"SERVER": "127.0.0.1"}
        self.follow("Make the keys")
        self.server = self._install(cluster.add_server(start=False), "server")
        self.agent = self._install(cluster.add_agent(start=False), "agent")
        self.api = self.server.api
        self.env["TRIMTAB_ADDR"] = self.api.url  # it wins over the usual port in env.sh
        self.agent.start()
        cluster.start(self.server)
        self.follow("Bootstrap")
        self.api.token = self.agent.api.token = self.env["NOMAD_TOKEN"]
        self.agent.node_id = wait_for(lambda: self.api.get("/v1/nodes"))[0]["ID"]
        self.join_token = re.search(r'join_token = "(.*)"', self.read("agent/agent.hcl"))[1]

    def follow(self, heading):
        """Run a section's commands, and keep the variables that they set."""
        script = f'trimtab() {{ {shlex.join(TRIMTAB)} "$@"; }}\n{steps("security.md", heading)}'
        done = subprocess.run(
            ["bash", "-euac", f"{script}\nenv -0 >&2"],
            env=clean_environment() | self.env,
            cwd=self.cluster.directory,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        self.env |= re.findall(r"(?:^|[\0\n])(NOMAD_\w+|DEPLOY_TOKEN)=([^\0]*)", done.stderr)
        return done.stdout

    def read(self, name):
        return (self.keys / name).read_text()

    def tls(self, role="cli", keys=None):
        context = ssl.create_default_context(cafile=self.keys / "ca/ca.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        if role:
            own = (keys or self.keys) / role
            context.load_cert_chain(own / f"{role}.pem", own / f"{role}-key.pem")
        return context

    def cli(self, *args, **options):
        return run_cli(*args, env=self.env, **options)

    def nomad(self, *args, **options):
        env = self.env | {"NOMAD_ADDR": self.api.url, "CHECKPOINT_DISABLE": "1"}
        return run_cli(*args, program=[require_program("nomad")], env=env, **options)

    def _install(self, daemon, role):
        """Give a daemon the config that `init` wrote, with the test's paths and on loopback."""
        config = self.read(f"{role}/{role}.hcl").replace("/etc/trimtab.d", str(self.keys))
        config = re.sub(r"servers +=.*", "", config).replace("0.0.0.0", "127.0.0.1")
        daemon.configure(config.replace("dns = 8600", ""), role)  # a port that tests would share
        daemon.configure('log_level = "TRACE"')
        daemon.api = Http(f"https://127.0.0.1:{daemon.http_port}", tls=self.tls())
        return daemon


@pytest.fixture(scope="module")
def secured(module_cluster):
    return Secured(module_cluster)


@pytest.fixture(scope="module")
def shop(secured):
    """The running allocation of a job that reads a secret through an attached policy."""
    secured.follow("Make a token that may do less")
    secured.follow("Let a job read more variables")
    secured.api.put("/v1/var/databases/shop", {"Items": {"password": PASSWORD}})
    secured.api.put("/v1/var/databases/bank", {"Items": {"password": PASSWORD}})
    file = secured.cluster.job_file(SHOP)
    secured.cli("job", "run", "-detach", f"-token={secured.env['DEPLOY_TOKEN']}", file)
    return secured.cluster.wait_running("shop")[0]


def test_a_job_reads_what_its_policy_allows_and_no_more(secured, shop):
    command = ("alloc", "exec", shop["ID"], "sh", "-c", 'echo "$DB"')
    assert secured.cli(*command).stdout.strip() == PASSWORD
    deployer = f"-token={secured.env['DEPLOY_TOKEN']}"
    refused = secured.cli(*command[:2], deployer, *command[2:], code=1)
    assert "Permission denied" in refused.stderr
    secured.cluster.submit(SHOP.replace('job "shop"', 'job "thief"'))
    wait_for(lambda: "may not read" in json.dumps(secured.cluster.allocations("thief")))


def test_the_real_nomad_cli_manages_acls(secured):
    def nomad(*args, **options):
        return secured.nomad("acl", *args, **options).stdout

    assert "already done" in secured.nomad("acl", "bootstrap", code=1).stderr
    rules = 'namespace "default" { policy = "read" }'
    nomad(
        "policy", "apply", "-description=Looks", "-namespace=a", "-job=b", "look", "-", input=rules
    )
    assert re.search(r"look +Looks", nomad("policy", "list"))
    assert rules in nomad("policy", "info", "look")
    assert secured.api.get("/v1/acl/policy/look")["JobACL"]["JobID"] == "b"
    token = json.loads(nomad("token", "create", "-policy=look", "-ttl=1h", "-json"))
    accessor, with_token = token["AccessorID"], f"-token={token['SecretID']}"
    assert accessor in nomad("token", "self", with_token)
    assert "look" in nomad("policy", "self", with_token)
    assert "Permission denied" in secured.nomad("node", "status", with_token, code=1).stderr
    nomad("token", "update", "-name=renamed", accessor)
    assert "renamed" in nomad("token", "info", accessor)
    assert "renamed" in nomad("token", "list")
    nomad("token", "delete", accessor)
    nomad("policy", "delete", "look")
    assert "not found" in secured.nomad("job", "status", with_token, code=1).stderr


def test_the_real_nomad_cli_bootstraps(secured):
    index = re.search(r"index: (\d+)", secured.api.request("PUT", "/v1/acl/bootstrap").text)[1]
    (secured.server.data_dir / "server/acl-bootstrap-reset").write_text(index)
    assert json.loads(secured.nomad("acl", "bootstrap", "-json").stdout)["Type"] == "management"


def test_our_own_commands_manage_acls(secured):
    def acl(*args, **options):
        return secured.cli("acl", *args, **options).stdout

    secured.api.put("/v1/acl/policy/nodes", {"Rules": 'node { policy = "read" }'})
    accessor = re.search(r"Accessor ID = (\S+)", acl("token", "create", "-type=management"))[1]
    assert "nodes" in acl("token", "update", "-type=client", "-policy=nodes", accessor[:8])
    assert re.search(rf"{accessor[:8]} .* client +nodes +never", acl("token", "list"))
    assert 'node { policy = "read" }' in acl("policy", "info", "nodes")
    assert "nodes" in acl("policy", "list")
    acl("token", "delete", accessor)
    acl("policy", "delete", "nodes")
    assert "no policy" in secured.cli("acl", "token", "create", "-policy=nodes", code=1).stderr


def test_each_port_wants_a_certificate_of_this_cluster_and_the_api_a_token(secured, tmp_path):
    run_cli("init", "-server=127.0.0.1", tmp_path)
    for port in (secured.server.http_port, secured.server.rpc_port, secured.agent.http_port):
        for tls in (secured.tls(None), secured.tls(keys=tmp_path)):
            with pytest.raises((ConnectionError, ssl.SSLError)):
                Http(f"https://127.0.0.1:{port}", tls=tls).request("GET", "/v1/agent/health")
        with pytest.raises(ConnectionError):
            Http(f"http://127.0.0.1:{port}").request("GET", "/v1/agent/health")
    for api in (secured.api, secured.agent.api):
        assert api.get("/v1/nodes")
        assert Http(api.url, tls=api.tls).request("GET", "/v1/nodes").status == 403
        assert (
            api.request("GET", "/v1/nodes", headers={"Origin": "https://a.example"}).status == 403
        )


@asynccontextmanager
async def link(secured, role="agent", node_id=None, **hello):
    """Connect as an agent would. Yields the link and the server's first answer."""
    url = f"https://{secured.server.rpc_address}{messages.PATH}"
    node = NodeInfo(id=node_id or str(uuid.uuid4()), name="other", cpu=1, memory_mb=1, disk_mb=1)
    said = {"secret": "its own", "process": "1", "join_token": secured.join_token} | hello
    async with aiohttp.ClientSession() as http, http.ws_connect(url, ssl=secured.tls(role)) as ws:

        async def ask(message=None):
            if message:
                await ws.send_bytes(messages.encode(message))
            return messages.to_agent.decode(await ws.receive_bytes(timeout=30))

        yield ask, await ask(messages.Hello(protocol=messages.PROTOCOL_VERSION, node=node, **said))


def test_an_agent_proves_its_role_its_membership_and_its_node(secured):
    async def reason(**how):
        async with link(secured, **how) as (_, answer):
            return answer.reason

    assert "client.global.nomad" in asyncio.run(reason(role="cli"))
    assert "join_token is required" in asyncio.run(reason(join_token=""))
    assert "join_token is not the server's" in asyncio.run(reason(join_token="wrong"))
    assert "another secret" in asyncio.run(reason(node_id=secured.agent.node_id))
    assert "join_token is not the server's" in asyncio.run(reason(join_token="wrong again"))
    assert secured.server.log.count("join_token is not the server's") == 1


def test_an_agent_with_the_wrong_certificates_says_which(secured, tmp_path):
    run_cli("init", "-server=127.0.0.1", tmp_path / "other")
    other = tmp_path / "other" / "agent"
    mistakes = {
        f'ca_file = "{other}/ca.pem"': "tls.ca_file must hold the server's CA",
        f'cert_file = "{other}/agent.pem"\nkey_file = "{other}/agent-key.pem"': "of tls.cert_file",
        "rpc = false": "does it want tls.rpc?",
    }
    agent = secured._install(secured.cluster.add_agent(start=False), "agent")
    for mistake, advice in mistakes.items():
        agent.configure(f"tls {{\n{mistake}\n}}", "wrong")
        agent.start()
        wait_for(lambda advice=advice: advice in agent.log)
        agent.stop()


def test_an_agent_gets_nothing_of_another_node(secured, shop):
    node_id = str(uuid.uuid4())

    async def pry():
        async with link(secured, node_id=node_id) as (ask, _):
            work = await ask()
            assert (work.allocations, work.jobs) == ((), {})
            variable = WatchInput(shop["ID"], "variable", "databases/shop", "main")
            assert (await ask(messages.Open(1, variable))).status == 404
            assert (await ask(messages.Open(3, ImportDisk(shop["ID"])))).status == 404

    asyncio.run(pry())
    secured.api.put(f"/v1/node/{node_id}/purge")


def test_the_file_routes_stay_inside_the_allocation(secured, shop):
    def read(route, path):
        return secured.api.request("GET", f"/v1/client/fs/{route}/{shop['ID']}", path=path)

    wait_for(lambda: '"in"' in read("ls", "main/local").text)
    outside = ("main/local/out/passwd", "../../../config/agent.hcl", "main/../../../client")
    for path in (*outside, "main/secrets/db.env", "main/local/in/db.env"):
        for route in ("cat", "readat", "stream", "stat", "ls"):
            assert read(route, path).status == 403, (route, path)


def test_renewed_certificates_are_served_after_sighup_and_broken_ones_are_not(secured):
    server, agent = secured.server, secured.agent

    def serials():
        for port in (server.http_port, server.rpc_port, agent.http_port):
            with socket.create_connection(("127.0.0.1", port), 30) as plain:
                tls = secured.tls().wrap_socket(plain, server_hostname="localhost")
                with tls:
                    yield tls.getpeercert()["serialNumber"]

    before = set(serials())
    secured.follow("Renew the certificates")
    assert set(serials()) == before
    server.reload()
    agent.reload()
    wait_for(lambda: before.isdisjoint(serials()))
    renewed, key = set(serials()), secured.keys / "server/server-key.pem"
    sound = key.read_text()
    shutil.copy(secured.keys / "agent/agent-key.pem", key)
    server.reload()
    wait_for(lambda: "the key is another certificate's" in server.log)
    assert set(serials()) == renewed
    key.write_text(sound)
    assert agent.api.get("/v1/nodes")[0]["Status"] == "ready"
    assert "lost the server" not in agent.log


def world_readable(directory):
    """Each world-readable file and its text. The daemons create and delete files meanwhile."""
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode) and mode & stat.S_IXOTH:
                yield from world_readable(path)
            elif stat.S_ISREG(mode) and mode & stat.S_IROTH:
                yield path, path.read_text(errors="replace")


def events_until(api, job):
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), 30) as plain:
        tls = api.tls.wrap_socket(plain, server_hostname="localhost")
        request = f"GET /v1/event/stream?index=1 HTTP/1.0\r\nX-Nomad-Token: {api.token}\r\n\r\n"
        tls.sendall(request.encode())
        with tls, tls.makefile() as lines:
            for line in lines:
                yield line
                if f'"Key":"{job}"' in line:
                    return


def test_no_secret_reaches_a_log_an_event_a_metric_or_a_world_readable_file(secured, shop):
    api, server, agent = secured.api, secured.server, secured.agent
    credentials = shell_job(
        "last",
        image="registry.invalid/app",
        count=0,
        config=f'auth {{\n username = "u"\n password = "{PASSWORD}"\n}}',
        task=f"""artifact {{
          source = "https://u:{PASSWORD}@files.invalid/a?signature={PASSWORD}"
          headers {{ Authorization = "{PASSWORD}" }}
        }}""",
    )
    secured.cluster.submit(credentials)
    assert (
        api.request("GET", "/v1/nodes", headers={"X-Nomad-Token": f"{api.token}\0"}).status == 400
    )
    places = {
        "logs": server.log + agent.log,
        "events": "".join(events_until(api, "last")),
        "metrics": api.checked("GET", "/v1/metrics", format="prometheus").text,
        "self": json.dumps([api.get("/v1/agent/self"), api.get(f"/v1/node/{agent.node_id}")]),
        **dict(world_readable(server.data_dir)),
        **dict(world_readable(agent.data_dir)),
    }
    for secret in (PASSWORD, api.token, secured.env["DEPLOY_TOKEN"], secured.join_token):
        assert [place for place, text in places.items() if secret in text] == []
