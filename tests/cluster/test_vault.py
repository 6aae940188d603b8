"""Tasks' tokens and secrets from the real Vault, which `nomad setup vault` has prepared."""

import json
import os
import re
import signal
import textwrap
import time
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support import drivers, wait_for
from tests.support.credentials import RECORD, RunningTask, files_on_disk_with, start
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.postgres import PASSWORD, sql
from tests.support.programs import require_program
from tests.support.soak import trials
from tests.support.vault import Vault
from tests.support.waiting import holds_for
from trimtab_cli.secure.authority import issue, new_authority

ROOT = Path(__file__).parents[2]
ROLES = "auth/jwt-nomad/role"
ONCE = NO_RESTART + "reschedule { attempts = 0 }"


def template(text, destination="secrets/out", more='change_mode = "noop"'):
    return f'template {{\n data = {json.dumps(text)}\n destination = "{destination}"\n {more}\n}}\n'


def password_of(job):
    return (
        f'{{{{ with secret "secret/default/{job}/db" }}}}{{{{ .Data.data.password }}}}{{{{ end }}}}'
    )


def vault_config(address, more=""):
    return (
        f'vault {{\n enabled = true\n address = "{address}"\n refresh_interval = "1s"\n {more}\n}}'
    )


@pytest.fixture(scope="module")
def vault(module_cluster, tmp_path_factory):
    claims = 'vault {\n default_identity {\n extra_claims { where = "${node.datacenter}" }\n}\n}'
    server = module_cluster.add_server(claims)
    directory = tmp_path_factory.mktemp("vault")
    authority = new_authority()
    own = issue(authority, ["vault.test"], 1, serves=True)
    for name, pem in (
        ("ca", authority.certificate_pem),
        ("cert", own.certificate_pem),
        ("key", own.key_pem),
    ):
        (directory / f"{name}.pem").write_text(pem)
    with Vault(directory, (directory / "cert.pem", directory / "key.pem")) as vault:
        vault.ca_file = directory / "ca.pem"
        vault.set_up_for(server)
        rights = '["create", "read", "update", "list"]'
        paths = ("kv1/*", "pki/issue/*", "database/*", "secret/*")
        policy = "".join(f'path "{path}" {{ capabilities = {rights} }}\n' for path in paths)
        vault.write("sys/policies/acl/wide", policy=policy)
        usual = vault.call("GET", f"{ROLES}/nomad-workloads")["data"]
        wide = usual | {"token_policies": ["wide"], "bound_claims": {"/extra_claims/where": "dc1"}}
        vault.write(f"{ROLES}/wide", **wide)
        vault.write(f"{ROLES}/brief", **wide | {"token_period": 4})
        vault.write(
            f"{ROLES}/capped", **wide | {"token_period": 0, "token_ttl": 3, "token_max_ttl": 4}
        )
        yield vault


@pytest.fixture(scope="module")
def agent(module_cluster, vault):
    return module_cluster.add_agent(vault_config(vault.address))


@pytest.fixture
def shared(module_cluster, agent):
    yield module_cluster
    for job in module_cluster.api.get("/v1/jobs"):
        module_cluster.api.delete(f"/v1/job/{job['ID']}")


def pending_task(cluster, name, job):
    cluster.submit(job)
    return RunningTask(cluster, wait_for(lambda: cluster.allocations(name))[0])


def test_a_task_gets_its_token_and_secrets_and_none_reaches_the_disk(shared, vault, agent):
    vault.write("secret/data/default/web/db", data={"password": "swordfish", "port": 5432})
    shared.api.put("/v1/var/nomad/jobs/web", {"Items": {"word": "open-sesame"}})
    blocks = """
      secret "db" {
        provider = "vault"
        path     = "secret/data/default/${NOMAD_JOB_ID}/db"
        config { engine = "kv_v2" }
      }
      secret "own" {
        provider = "nomad"
        path     = "nomad/jobs/web"
      }
      env { URL = "${secret.own.word}:${secret.db.password}@db:${secret.db.port}" }
    """
    text = '{{ with secret "secret/data/default/web/db" }}{{ .Data.data | toJSON }} '
    text += '{{ .Data.metadata.version }}{{ end }} {{ secrets "secret/default/web" }}'
    job = shell_job("web", RECORD, job="vault {}", task=blocks + template(text))
    task = start(shared, "web", job)

    token = task.env["VAULT_TOKEN"]
    assert task.read("secrets/vault_token") == token
    assert task.env["URL"] == "open-sesame:swordfish@db:5432"
    assert task.read("secrets/out") == '{"password":"swordfish","port":5432} 1 [db]'
    about = vault.call("GET", "auth/token/lookup-self", as_token=token)["data"]
    assert about["policies"] == ["default", "nomad-workloads"]
    assert shared.node(agent)["Attributes"]["vault.version"]
    for secret in (token, "swordfish", "open-sesame"):
        assert files_on_disk_with(shared.directory, secret) == []

    shared.api.delete("/v1/job/web")
    wait_for(lambda: shared.allocations("web", "complete"))
    with pytest.raises(OSError, match="403"):
        vault.call("GET", "auth/token/lookup-self", as_token=token)


def test_a_changed_secret_restarts_a_group_in_turn(shared, vault):
    vault.write("secret/data/default/pair/db", data={"password": "first"})
    block = template("WORD=" + password_of("pair"), more='env = true\n splay = "0s"')
    policy = 'update {\n min_healthy_time = "1s"\n health_check = "task_states"\n}'
    shared.submit(shell_job("pair", RECORD, count=2, group=policy, task="vault {}\n" + block))
    tasks = [RunningTask(shared, alloc) for alloc in shared.wait_running("pair", 2)]
    wait_for(lambda: shared.api.get("/v1/job/pair/deployment")["Status"] == "successful")
    vault.write("secret/data/default/pair/db", data={"password": "second"})
    wait_for(lambda: all(task.env["WORD"] == "second" for task in tasks))
    wait_for(lambda: all(task.state["Restarts"] == 1 for task in tasks))
    earlier, later = sorted(task.state["LastRestart"] for task in tasks)
    assert (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds() >= 1


def test_kv_version_1_and_a_certificate_that_is_issued_again(shared, vault):
    vault.write("sys/mounts/kv1", type="kv")
    vault.write("kv1/app", word="one")
    vault.write("sys/mounts/pki", type="pki")
    vault.write("pki/root/generate/internal", common_name="root", key_type="ec", ttl="1h")
    vault.write("pki/roles/web", allow_any_name=True, key_type="ec")
    request = '"pki/issue/web" "common_name=web.test" "ttl=5s"'
    blocks = 'vault {\n role = "wide"\n env = false\n disable_file = true\n}\n'
    blocks += template('{{ with secret "kv1/app" }}{{ .Data.word }}{{ end }}')
    blocks += template(
        f"{{{{ with pkiCert {request} }}}}{{{{ .Cert }}}}{{{{ end }}}}", "secrets/cert"
    )
    key = f"{{{{ with secret {request} }}}}{{{{ .Data.private_key }}}}{{{{ end }}}}"
    task = start(
        shared, "pki", shell_job("pki", RECORD, task=blocks + template(key, "secrets/key"))
    )
    assert "VAULT_TOKEN" not in task.env
    assert not (task.directory / "secrets/vault_token").exists()

    def certificate():
        found = x509.load_pem_x509_certificate(task.read("secrets/cert").encode())
        private = load_pem_private_key(task.read("secrets/key").encode(), None)
        assert found.public_key() == private.public_key()
        return found

    first = wait_for(certificate)
    assert task.read("secrets/out") == "one"
    vault.write("kv1/app", word="two")
    wait_for(lambda: task.read("secrets/out") == "two")
    wait_for(
        lambda: certificate() != first and certificate().not_valid_after_utc > datetime.now(UTC)
    )


@pytest.fixture(scope="module")
def database(vault, postgres):
    """Logs in to a PostgreSQL whose users Vault makes."""
    vault.write("sys/mounts/database", type="database")
    url = f"postgresql://trimtab:{PASSWORD}@{vault.reach(postgres.port)}/postgres"
    plugin = "postgresql-database-plugin"
    vault.write("database/config/db", plugin_name=plugin, connection_url=url, allowed_roles="*")
    create = "CREATE ROLE \"{{name}}\" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'"
    for name, ttl, most in (("brief", "3s", "6s"), ("long", "1h", "2h")):
        settings = {"creation_statements": create, "default_ttl": ttl, "max_ttl": most}
        vault.write(f"database/roles/{name}", db_name="db", **settings)

    def accepts(login):
        try:
            return bool(sql(f"postgresql://{login}@127.0.0.1:{postgres.port}/postgres", "SELECT 1"))
        except psycopg.OperationalError:
            return False

    return accepts


def login_from(role):
    fields = "{{ .Data.username }}:{{ .Data.password }}"
    return template(f'{{{{ with secret "database/creds/{role}" }}}}{fields}{{{{ end }}}}')


def test_a_lease_is_renewed_and_replaced_before_its_maximum(shared, vault, database):
    blocks = 'vault { role = "brief" }\n' + login_from("brief")
    task = start(shared, "leased", shell_job("leased", RECORD, task=blocks))
    first = task.read("secrets/out")
    (lease,) = vault.call("LIST", "sys/leases/lookup/database/creds/brief")["data"]["keys"]
    lookup = {"lease_id": f"database/creds/brief/{lease}"}
    wait_for(lambda: vault.write("sys/leases/lookup", **lookup)["data"]["last_renewal"])
    wait_for(lambda: task.read("secrets/out") != first and database(task.read("secrets/out")))
    assert task.state["Restarts"] == 0  # its token, which lasts 4 s, has been renewed too


def test_a_revoked_token_is_replaced_with_its_leases(shared, vault, database):
    blocks = 'vault {\n role = "brief"\n change_mode = "signal"\n}\n' + login_from("long")
    blocks += template('{{ env "VAULT_TOKEN" }}', "secrets/copy")
    task = start(shared, "revoked", shell_job("revoked", RECORD, task=blocks))
    token, login = task.env["VAULT_TOKEN"], task.read("secrets/out")
    vault.write("auth/token/revoke", token=token)
    wait_for(lambda: task.read("local/signals"))
    wait_for(lambda: task.read("secrets/copy") == task.read("secrets/vault_token") != token)
    wait_for(lambda: task.read("secrets/out") != login and database(task.read("secrets/out")))
    assert task.state["Restarts"] == 0


def test_tasks_run_on_while_vault_is_sealed_or_absent_and_the_agent_restarts(
    shared, vault, agent, database
):
    vault.write("secret/data/default/steady/db", data={"password": "first"})
    blocks = 'vault { role = "wide" }\n' + login_from("long").replace("noop", "restart")
    blocks += template(password_of("steady"), "secrets/word")
    blocks += 'secret "db" {\n provider = "vault"\n path = "secret/default/steady/db"\n}\n'
    # Nomad adds this constraint, so an imported job has it.
    blocks += 'constraint {\n attribute = "${attr.vault.version}"\n semver = ">= 0.6.1"\n}'
    task = start(shared, "steady", shell_job("steady", RECORD, task=blocks))
    given = task.read("secrets/vault_token"), task.read("secrets/out")

    vault.seal()
    wait_for(lambda: "Vault is sealed" in task.events)
    late = pending_task(shared, "late", shell_job("late", RECORD, task="vault {}"))
    wait_for(lambda: "Vault is sealed" in late.events)
    vault.kill()
    shared.restart(agent)
    assert shared.node(agent)["Attributes"]["vault.version"]
    vault.start()
    vault.unseal()

    vault.write("secret/data/default/steady/db", data={"password": "second"})
    wait_for(lambda: task.read("secrets/word") == "second")
    wait_for(lambda: late.env["VAULT_TOKEN"])
    holds_for(lambda: task.state["Restarts"] == 0, 1)
    assert (task.read("secrets/vault_token"), task.read("secrets/out")) == given
    assert database(given[1])
    assert [alloc["ID"] for alloc in shared.allocations("steady")] == [task.alloc["ID"]]


def outlast_its_token(shared, vault, task):
    token = task.env["VAULT_TOKEN"]
    vault.kill()
    holds_for(lambda: task.state["Restarts"] == 0, 5)
    vault.start()
    vault.unseal()
    wait_for(lambda: task.env["VAULT_TOKEN"] != token)
    vault.call("GET", "auth/token/lookup-self", as_token=task.env["VAULT_TOKEN"])


def lose_the_server(shared, vault, task):
    shared.server.kill()
    try:
        time.sleep(5)  # longer than the token and the identity last unless they are renewed
        vault.call("GET", "auth/token/lookup-self", as_token=task.env["VAULT_TOKEN"])
        crash(shared, task)
    finally:
        shared.start(shared.server)


def crash_while_sealed(shared, vault, task):
    vault.seal()
    try:
        crash(shared, task)
    finally:
        vault.unseal()


def crash(shared, task):
    before = task.env
    (task.directory / "secrets/seen").unlink()
    os.kill(int(task.read("local/pid")), signal.SIGKILL)
    wait_for(lambda: task.env)
    assert [task.env[name] for name in ("WORD", "VAULT_TOKEN")] == ["first", before["VAULT_TOKEN"]]


def meet_the_maximum_ttl(shared, vault, task):
    token = task.env["VAULT_TOKEN"]
    wait_for(lambda: task.env["VAULT_TOKEN"] != token)
    assert "Cannot" not in task.events


TRIALS = [
    ("capped", meet_the_maximum_ttl),
    ("brief", outlast_its_token),
    ("brief", lose_the_server),
    ("wide", crash_while_sealed),
]


@pytest.mark.soak
@pytest.mark.parametrize(("role", "trial"), trials(TRIALS[-1:], TRIALS))
def test_a_task_comes_through(shared, vault, role, trial):
    name = trial.__name__
    vault.write(f"secret/data/default/{name}/db", data={"password": "first"})
    blocks = f"""
      vault {{ role = "{role}" }}
      restart {{ delay = "100ms" }}
      identity {{
        name = "vault_default"
        aud  = ["vault.io"]
        ttl  = "3s"
      }}
      secret "db" {{
        provider = "vault"
        path     = "secret/default/{name}/db"
        config {{ engine = "kv_v2" }}
      }}
      env {{ WORD = "${{secret.db.password}}" }}
    """
    script = f'echo $$ > "$NOMAD_TASK_DIR/pid"; {RECORD}'
    trial(shared, vault, start(shared, name, shell_job(name, script, task=blocks)))


def test_a_static_roles_password_follows_its_rotation(shared, vault, postgres, database):
    sql(postgres.new_database(), "CREATE ROLE shop LOGIN")
    vault.write("database/static-roles/shop", db_name="db", username="shop", rotation_period="1h")
    blocks = 'vault { role = "wide" }\n' + login_from("shop").replace("/creds", "/static-creds")
    task = start(shared, "static", shell_job("static", RECORD, task=blocks))
    first = task.read("secrets/out")
    vault.write("database/rotate-role/shop")
    wait_for(lambda: task.read("secrets/out") != first and database(task.read("secrets/out")))


def test_a_wrong_role_path_or_key_gives_an_event_that_names_it(shared, vault):
    vault.write("secret/data/default/mistake/db", data={"password": "swordfish"})
    block = 'secret "db" {\n provider = "vault"\n path = "secret/default/mistake/db"\n'
    block += 'config { engine = "kv_v2" }\n}\nvault {}\n'
    misuse = (
        '{{ with secret "secret/default/mistake/db" }}{{ sprig_fail .Data.data.password }}{{ end }}'
    )
    mistyped = '{{ with secret "secret/default/mistake/db" }}{{ .Data.data.pasword }}{{ end }}'
    cases = {
        'vault { role = "nope" }': 'the role "nope"',
        "vault {}\n" + template(password_of("other")): 'default/other/db" in Vault at http',
        "vault {}\n" + template(password_of("mistake/no")): f"{vault.address}: not found",
        block + 'env { A = "${secret.db.pasword}" }': 'no key "pasword". Its keys are: password',
        "vault {}\n" + template(misuse): "[redacted]",
        "vault {}\n" + template(mistyped): "line 1: the value to print is missing",
        block + 'user = "${secret.db.password}"': "${secret.db.password}",
    }
    for blocks, expected in cases.items():
        shared.submit(shell_job("mistake", type="batch", group=ONCE, task=blocks))
        alloc = wait_for(lambda: shared.allocations("mistake"))[-1]
        task = RunningTask(shared, alloc)
        wait_for(lambda task=task, expected=expected: expected in task.events, expected)
        assert "swordfish" not in json.dumps(task.state)
        shared.api.delete("/v1/job/mistake", purge="true")
    assert files_on_disk_with(shared.directory, "swordfish") == []


def test_a_task_that_vault_refuses_is_not_its_own_failed_sibling(shared):
    shared.submit(shell_job("alone", type="batch", group=ONCE, task='vault { role = "nope" }'))
    (alloc,) = wait_for(lambda: shared.allocations("alone", "failed"))
    assert alloc["TaskStates"]["main"]["Events"][-1]["Type"] == "Not Restarting"


def test_job_run_shows_why_vault_refuses_a_task(shared, tmp_path):
    never = ONCE + '\nupdate { progress_deadline = "0s" }'
    path = tmp_path / "job.nomad.hcl"
    path.write_text(shell_job("refused", group=never, task='vault { role = "nope" }'))
    said = shared.cli("job", "run", path, code=None)
    assert 'Vault: Cannot log in to Vault with the role "nope"' in said.stdout + said.stderr


@pytest.fixture
def use(agent, vault):
    """Reloads the agent with another `vault` block, until the test ends."""

    def reload(address, more=""):
        reloads = agent.log.count("reloaded the configuration")
        agent.configure(vault_config(address, more))
        agent.reload()
        wait_for(lambda: agent.log.count("reloaded the configuration") > reloads)

    yield reload
    reload(vault.address)


def test_the_manuals_commands_give_trimtab_an_auth_method_beside_nomads(shared, vault, use):
    require_program("jq")
    section = (ROOT / "docs/nomad.md").read_text().partition("### Vault\n")[2].partition("\n#")[0]
    script = "".join(map(textwrap.dedent, re.findall(r"```sh\n(.*?) *```", section, re.DOTALL)))
    own = f"http://{vault.reach(shared.server.http_port)}"
    script = re.sub(r"jwks_ca_pem=\S+", "", script.replace("https://trimtab.internal:4646", own))
    before = vault.call("GET", "sys/policies/acl/nomad-workloads")["data"]["policy"]
    vault.run("bash", "-euo", "pipefail", "-c", script)
    assert before.strip() in vault.call("GET", "sys/policies/acl/nomad-workloads")["data"]["policy"]

    use(vault.address, 'jwt_auth_backend_path = "jwt-trimtab"')
    vault.write("secret/data/default/moved/db", data={"password": "kept"})
    job = shell_job("moved", RECORD, task="vault {}\n" + template(password_of("moved")))
    task = start(shared, "moved", job)
    assert task.read("secrets/out") == "kept"
    about = vault.call("GET", "auth/token/lookup-self", as_token=task.env["VAULT_TOKEN"])
    assert about["data"]["path"] == "auth/jwt-trimtab/login"


def test_an_exec_task_reads_its_token_and_not_the_agents_copy(shared):
    drivers.require_root()
    script = '[ "$(cat /secrets/vault_token)" = "$VAULT_TOKEN" ] && [ -z "$(ls -A /private)" ]'
    shared.submit(drivers.exec_runner().job("jailed", script, type="batch", task="vault {}"))
    wait_for(lambda: shared.allocations("jailed", "complete"))


def test_a_wrong_address_gives_an_event_and_a_reload_mends_it(shared, vault, use, free_ports):
    use(closed := f"http://127.0.0.1:{free_ports[0]}")
    task = pending_task(shared, "lost", shell_job("lost", RECORD, task="vault {}"))
    wait_for(lambda: f"at {closed}: Connection refused" in task.events)
    use(shared.api.url)
    wait_for(lambda: f"at {shared.api.url}: its answer (404) is not one of Vault's" in task.events)
    use(vault.tls_address)
    wait_for(lambda: f"at {vault.tls_address}: its certificate is not trusted" in task.events)
    use(vault.tls_address, f'ca_file = "{vault.ca_file}"\n tls_server_name = "vault.test"')
    wait_for(lambda: task.env["VAULT_TOKEN"])
