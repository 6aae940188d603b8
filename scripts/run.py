"""`make run`: a server and three agents on this machine, running an example job."""

import argparse
import os

from local_cluster import EXAMPLES, TRIMTAB, local_cluster

_NEXT = """
The cluster is up at {address}, with its logs in {directory}.
In another terminal, try:

  export PATH="{bin}:$PATH" TRIMTAB_ADDR={address}
  curl http://{instance[Address]}:{instance[Port]}/
  trimtab job status hello
  trimtab alloc logs {instance[AllocID]:.8}
  trimtab job scale hello 5
  trimtab node status

Ctrl-C stops it all."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=4646, help="the API's port")
    with local_cluster(parser.parse_args().port) as cluster:
        print("Starting a server and three agents...", flush=True)
        cluster.start_server()
        cluster.add_agents(3)
        cluster.trimtab("job", "run", os.path.relpath(EXAMPLES / "hello.nomad.hcl"))
        cluster.wait_until(lambda: cluster.get("/service/hello"))
        print(
            _NEXT.format(
                address=cluster.address,
                directory=cluster.directory,
                bin=TRIMTAB.parent,
                instance=cluster.get("/service/hello")[0],
            ),
            flush=True,
        )
        cluster.wait_until(lambda: False)


if __name__ == "__main__":
    main()
