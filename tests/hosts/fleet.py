"""A cluster on machines, set up from the operator's machine with the manual's commands."""

import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.hosts.manual import steps
from tests.support import Http, wait_for

PATIENCE = 120  # seconds; five machines share the cores with other tests


class HostCluster:
    def __init__(self, machines):
        self.machines = machines
        self.operator, self.server, *self.hosts = machines
        self.api = None  # once the server runs

    def follow(self, *headings, page="install.md", host=""):
        """Run the shell blocks under these headings of the manual."""
        __tracebackhide__ = True
        script = "".join(steps(page, heading) for heading in headings)
        return self.operator.run(script, SERVER=self.server.name, HOST=host)

    def run(self, script, **options):
        """Run commands in the operator's shell, signed in."""
        __tracebackhide__ = True
        return self.operator.run(steps("install.md", "Sign in") + script, **options)

    def hand_over(self, deb):
        self.operator.run("rm -f trimtab_*.deb")
        self.operator.write(f"/root/{deb.name}", deb.read_bytes())

    def connect(self, directory):
        """Reach the API from here, with the operator's certificate and token."""
        for name in ("ca.pem", "cli.pem", "cli-key.pem"):
            (directory / name).write_text(self.operator.run(f"cat trimtab-cluster/cli/{name}"))
        tls = ssl.create_default_context(cafile=directory / "ca.pem")
        tls.load_cert_chain(directory / "cli.pem", directory / "cli-key.pem")
        tls.check_hostname = False  # the machines' names resolve only among themselves
        token = self.operator.run("cat trimtab-cluster/token")
        self.api = Http(f"https://{self.server.address}:4646", token, tls)

    def add(self, host):
        self.follow("Sign in", "Add a host", host=host)
        self.wait_node(host, Status="ready")

    def submit(self, hcl):
        self.run("trimtab job run -detach -", input=hcl.encode())

    def node(self, host):
        """Raises LookupError for a host that has not joined."""
        ids = {node["Name"]: node["ID"] for node in self.api.get("/v1/nodes")}
        return self.api.get(f"/v1/node/{ids[host.name]}")

    def wait_node(self, host, **wanted):
        def matches():
            node = self.node(host)
            assert {key: node[key] for key in wanted} == wanted, node["Events"]
            return node

        return wait_for(matches, f"{host} to have {wanted}", PATIENCE)

    def allocations(self, job, host=None, status=None):
        return [
            alloc
            for alloc in self.api.get(f"/v1/job/{job}/allocations")
            if status in (None, alloc["ClientStatus"])
            and (host is None or host.name == alloc["NodeName"])
        ]

    def wait_spread(self, job, hosts, each):
        """Wait until every host runs `each` of a job's allocations, all in the catalogue."""
        __tracebackhide__ = True

        def at_rest():
            live = [a for a in self.allocations(job) if a["ClientStatus"] in ("pending", "running")]
            seen = Counter((a["NodeName"], a["DesiredStatus"], a["ClientStatus"]) for a in live)
            assert seen == {(host.name, "run", "running"): each for host in hosts}, seen
            listed = {instance["AllocID"] for instance in self.api.get(f"/v1/service/{job}")}
            assert listed == {alloc["ID"] for alloc in live}, f"listed: {listed}"
            return live

        return wait_for(at_rest, f"{each} of {job} on each of {hosts}", PATIENCE)


def on_each(machines, action):
    """Call a function for every item in parallel, and return the results."""
    with ThreadPoolExecutor(len(machines)) as pool:
        return list(pool.map(action, machines))
