"""Both ends of a link in one process, and an allocation's directory."""

import asyncio
import functools

import uvloop

from trimtab_shared.link.messages import encode, to_agent
from trimtab_shared.link.streams import Streams


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return uvloop.run(asyncio.wait_for(test(*args, **kwargs), 120))

    return run


async def until(condition):
    async with asyncio.timeout(45):
        while not condition():
            await asyncio.sleep(0.01)


def link(handler):
    """The end that asks, and the end that answers with `handler`."""
    loop = asyncio.get_running_loop()

    def sender(receiver):
        return lambda frame: loop.call_soon(receiver().receive, to_agent.decode(encode(frame)))

    asking = Streams(sender(lambda: answering), None, dialled=True)
    answering = Streams(sender(lambda: asking), handler, dialled=False)
    return asking, answering


def make_alloc(directory, tasks=("web", "other")):
    for name in ("data", "logs", "tmp"):
        (directory / "alloc" / name).mkdir(parents=True)
    for task in tasks:
        for name in ("local", "secrets", "tmp"):
            (directory / task / name).mkdir(parents=True)
    return directory


def contents(directory):
    """Each regular file's bytes, by its relative path."""
    files = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
