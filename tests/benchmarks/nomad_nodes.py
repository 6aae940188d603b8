"""`trimtab simulate` for Nomad: nodes that heartbeat, fetch their work and report it, over RPC."""

import argparse
import asyncio
import random
import signal
from ipaddress import IPv4Address

import msgpack
import uvloop

from tests.benchmarks.products import node_record

# Nomad limits the connections from one address, so each node has its own, on loopback.
FIRST_ADDRESS = IPv4Address("127.100.0.1")
JOINS_AT_ONCE = 100
# Nomad wakes an empty node's query for other nodes' work. Asking again at once would cost it more.
EMPTY_NODE_PAUSE = 5
SECOND = 1e9


class RpcConnection:
    """A connection to Nomad's RPC port, for one call at a time.

    It sends one byte that names the protocol. Then each call and reply is a header and a body.
    """

    def __init__(self, reader, writer, secret):
        self._reader, self._writer, self._secret = reader, writer, secret
        self._unpacker = msgpack.Unpacker(strict_map_key=False, unicode_errors="replace")
        self._turn = asyncio.Lock()
        writer.write(b"\x01")

    async def call(self, method, **body):
        body = {"Region": "global", "AuthToken": self._secret} | body
        async with self._turn:
            self._writer.write(msgpack.packb({"ServiceMethod": method}) + msgpack.packb(body))
            replies = []
            while len(replies) < 2:
                if not (chunk := await self._reader.read(65_536)):
                    raise ConnectionError("Nomad closed the connection")
                self._unpacker.feed(chunk)
                replies.extend(self._unpacker)
        if error := replies[0].get("Error"):
            raise RuntimeError(f"{method}: {error}")
        return replies[1]


class SimulatedNomadNode:
    def __init__(self, number, shape, tasks, batch_runs):
        self._record = node_record(number, *shape, datacenters=1)
        self._id, self._address = self._record["ID"], str(FIRST_ADDRESS + number)
        self._tasks, self._batch_runs = tasks, batch_runs
        self._statuses = {}

    async def join(self, host, port, turn):
        async def dial():
            streams = await asyncio.open_connection(host, port, local_addr=(self._address, 0))
            return RpcConnection(*streams, self._record["SecretID"])

        async with turn:
            self._link = await dial()
            reply = await self._link.call("Node.Register", Node=self._record, AuthToken="")
            self._tasks.create_task(self._heartbeat(reply["HeartbeatTTL"]))
            self._tasks.create_task(self._watch(await dial()))

    async def _heartbeat(self, ttl):
        while True:
            await asyncio.sleep(ttl / SECOND * random.uniform(0.9, 1))
            reply = await self._link.call("Node.UpdateStatus", NodeID=self._id, Status="ready")
            ttl = reply["HeartbeatTTL"]

    async def _watch(self, link):
        index, known = 0, None
        query = {"NodeID": self._id, "SecretID": self._record["SecretID"], "AllowStale": True}
        while True:
            reply = await link.call("Node.GetClientAllocs", MinQueryIndex=index, **query)
            index, listed = max(reply["Index"], 1), reply["Allocs"] or {}
            if changed := [key for key in listed if (known or {}).get(key) != listed[key]]:
                reply = await link.call("Alloc.GetAllocs", AllocIDs=changed, AllowStale=True)
                self._take(reply["Allocs"])
            elif not listed and known is not None:
                await asyncio.sleep(EMPTY_NODE_PAUSE)
            known = listed

    def _take(self, allocations):
        for alloc in allocations:
            key, status = alloc["ID"], self._statuses.get(alloc["ID"])
            if alloc["DesiredStatus"] != "run" and status != "complete":
                self.report(key, "complete")
            elif status is None:
                self.report(key, "running")
                if alloc["Job"]["Type"] == "batch":
                    self._batch_runs.append((self, key))
                elif alloc.get("DeploymentID"):
                    wait = alloc["Job"]["TaskGroups"][0]["Update"]["MinHealthyTime"] / SECOND
                    asyncio.get_running_loop().call_later(wait, self._turn_healthy, key)

    def _turn_healthy(self, key):
        if self._statuses[key] == "running":
            self.report(key, "running", DeploymentStatus={"Healthy": True})

    def report(self, key, status, **more):
        self._statuses[key] = status
        tasks = {"t": {"State": "running" if status == "running" else "dead"}}
        alloc = {"ID": key, "NodeID": self._id, "ClientStatus": status, "TaskStates": tasks}
        self._tasks.create_task(self._link.call("Node.UpdateAlloc", Alloc=[alloc | more]))


async def main(options):
    host, port = options.servers.split(":")
    shapes = [tuple(map(int, shape.split(":"))) for shape in options.shapes.split(",")]
    batch_runs, turn = [], asyncio.Semaphore(JOINS_AT_ONCE)

    def end_batch_run():
        node, key = batch_runs.pop(0)
        node.report(key, "complete")

    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, end_batch_run)
    async with asyncio.TaskGroup() as tasks:
        nodes = [
            SimulatedNomadNode(n, shapes[n % len(shapes)], tasks, batch_runs)
            for n in range(options.nodes)
        ]
        await asyncio.gather(*(node.join(host, int(port), turn) for node in nodes))
        print(f"{len(nodes)} of {len(nodes)} nodes connected", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-servers", required=True)
    parser.add_argument("-nodes", type=int, required=True)
    parser.add_argument("-shapes", required=True)
    uvloop.run(main(parser.parse_args()))
