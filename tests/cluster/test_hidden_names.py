"""Metrics and orphans name only the jobs that the token may read."""

from tests.support import Http, wait_for

ACL = "acl { enabled = true }"
JOB = """
job "%s" {
  namespace = "%s"
  group "main" {
    task "main" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
    }
  }
}
"""
RULES = """
agent { policy = "read" }
node { policy = "read" }
namespace "*" { capabilities = ["list-jobs"] }
namespace "payroll" { policy = "deny" }
"""


def test_metrics_and_orphans_hide_other_namespaces(cluster):
    server = cluster.add_server(ACL)
    api = server.api

    def bootstrap():
        api.token = ""
        api.token = api.put("/v1/acl/bootstrap")["SecretID"]
        api.put("/v1/acl/policy/watch", {"Rules": RULES})
        return api.put("/v1/acl/token", {"Type": "client", "Policies": ["watch"]})["SecretID"]

    def text(daemon, token, path):
        return Http(daemon.api.url, token).checked("GET", path).text

    token = bootstrap()
    agent = cluster.add_agent(ACL)
    api.put("/v1/namespace/payroll", {"Name": "payroll"})
    for names in (("shop", "default"), ("wages", "payroll"), ("bonuses", "payroll")):
        api.put("/v1/jobs", {"Job": api.put("/v1/jobs/parse", {"JobHCL": JOB % names})})

    def running():
        gauges = Http(api.url, token).get("/v1/metrics")["Gauges"]
        series = (each for each in gauges if each["Name"] == "nomad_nomad_job_summary_running")
        return {each["Labels"]["job"]: each["Value"] for each in series}

    wait_for(lambda: running() == {"shop": 1, "(hidden)": 2})
    for daemon in (server, agent):
        path = "/v1/metrics?format=prometheus"
        limited, whole = text(daemon, token, path), text(daemon, api.token, path)
        assert ('job="shop"' in limited, 'job="wages"' in whole) == (True, True)
        assert [name for name in ("payroll", "wages", "bonuses") if name in limited] == []

    server.configure(f'server {{ data_dir = "{cluster.directory}/empty" }}\n{ACL}')
    api.token = ""
    cluster.restart(server)
    token = bootstrap()
    (node,) = wait_for(lambda: api.get("/v1/nodes"))
    assert "wages.main[0]" in [orphan["Name"] for orphan in node["Orphans"]]
    for path in ("/v1/nodes", f"/v1/node/{node['ID']}"):
        limited = text(server, token, path)
        assert ("shop.main[0]" in limited, "wages" in limited) == (True, False)
    guess = 'any Orphans as o { o.Name == "wages.main[0]" }'
    assert Http(api.url, token).get("/v1/nodes", filter=guess) == []
