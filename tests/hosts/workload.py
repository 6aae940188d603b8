"""A cluster that runs the jobs, and what the tests compare before and after a step."""

from tests.hosts import jobs, registry
from tests.hosts.fleet import PATIENCE, HostCluster, on_each
from tests.support import wait_for
from tests.support.cluster import NO_HOT_NODES

AGENT, SERVER = "trimtab-agent", "trimtab-server"
# Shorter than the system job's warm-up, so that only the agent's own rule can hold work back.
QUICK_REBALANCE = 'server {\n rebalance {\n settle = "1s"\n }\n }\n'
# On a busy machine, an agent's restart can take as long as the usual grace.
LONG_GRACE = 'server { heartbeat_grace = "90s" }\n'


def install(machines, deb, image, keys, server_hcl=NO_HOT_NODES):
    """Set up a server and two hosts. The operator's keys are copied to the directory `keys`."""
    fleet = HostCluster(machines)
    registry.serve_registry(fleet.operator, image)
    fleet.hand_over(deb)
    fleet.follow("Make the keys")
    fleet.operator.write("/root/trimtab-cluster/server/rebalance.hcl", QUICK_REBALANCE + server_hcl)
    fleet.operator.write("/root/trimtab-cluster/server/grace.hcl", LONG_GRACE)
    fleet.follow("Start the server", "Make the first token", "Allow raw_exec")
    fleet.connect(keys)
    on_each(fleet.hosts[:2], fleet.add)
    for job in (jobs.PROXY, jobs.PLAIN, jobs.WEB):
        fleet.submit(job)
    wait_at_rest(fleet, fleet.hosts[:2])
    wait_for(lambda: fleet.api.get("/v1/job/web/deployment")["Status"] == "successful")
    return fleet


def wait_at_rest(fleet, hosts):
    fleet.wait_spread("proxy", hosts, 1)
    fleet.wait_spread("plain", hosts, 1)
    fleet.wait_spread("web", hosts, jobs.WEB_COUNT // len(hosts))


def running(fleet):
    """What must not change unless a task stops: allocations, containers and processes."""
    allocations = {
        (alloc["ID"], alloc["TaskStates"]["main"]["StartedAt"])
        for job in ("web", "proxy", "plain")
        for alloc in fleet.allocations(job, status="running")
    }
    on_hosts = on_each(fleet.hosts, lambda host: (host.containers(), host.pids(jobs.PLAIN_COMMAND)))
    assert [(len(containers), len(pids)) for containers, pids in on_hosts] == [(3, 1)] * 3
    return allocations, on_hosts


def wait_agents_answer(fleet, hosts):
    """Wait until each agent is connected to the server and has adopted its raw_exec task."""
    for host in hosts:
        (alloc,) = fleet.allocations("plain", host, "running")
        stats = f"/v1/client/allocation/{alloc['ID']}/stats"
        wait_for(lambda stats=stats: fleet.api.get(stats)["Tasks"]["main"], timeout=PATIENCE)
