"""The server's own garbage collection, in a process whose collector it may tune."""

import subprocess
import sys

SCRIPT = """
import asyncio, gc, weakref
from trimtab_server import interpreter

class Cycle:
    def __init__(self):
        self.itself = self

async def until_freed(reference):
    while reference() is not None:
        await asyncio.sleep(0.01)

async def main():
    interpreter.tune()
    gc.disable()  # Python's own trigger, which is not to be relied on
    interpreter.GROWTH_CHECK_SECONDS = 0.1
    interpreter.BLOCKS_BETWEEN_FULL_COLLECTIONS = 100_000
    collector = asyncio.create_task(interpreter.keep_collecting_garbage())
    survivor = Cycle()
    await until_freed(weakref.ref(Cycle()))
    old, survivor = weakref.ref(survivor), None
    await until_freed(weakref.ref(Cycle()))
    assert old() is not None, "a full collection ran although the heap had not grown"
    growth = [object() for _ in range(200_000)]
    await until_freed(old)
    print("freed")

asyncio.run(main())
"""


def test_young_cycles_are_freed_on_a_timer_and_old_ones_once_the_heap_has_grown():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=120)
    assert done.stdout == b"freed\n", done.stderr.decode()
