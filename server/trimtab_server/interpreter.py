"""Keeping the interpreter's own pauses short: its garbage collector's, and its lock's."""

import asyncio
import gc
import sys

YOUNG_COLLECTION_SECONDS = 0.1
GROWTH_CHECK_SECONDS = 10.0
# Records hold no reference cycles, so a full collection walks the whole state and frees almost
# nothing. It runs only once this many more blocks of memory are in use than after the last.
BLOCKS_BETWEEN_FULL_COLLECTIONS = 8_000_000
_NEVER = 2**31 - 1


def tune() -> None:
    gc.freeze()
    gc.set_threshold(2_000, 1, _NEVER)
    # While a thread computes, the event loop waits this long for the interpreter's lock after every
    # system call.
    sys.setswitchinterval(0.0001)


async def keep_collecting_garbage() -> None:
    """Python collects once more objects were made than freed, and then walks all that are new.

    Where each new object replaces an old one, as samples of use do, that is rare and takes long.
    """
    fewest = sys.getallocatedblocks()
    while True:
        for _ in range(round(GROWTH_CHECK_SECONDS / YOUNG_COLLECTION_SECONDS)):
            await asyncio.sleep(YOUNG_COLLECTION_SECONDS)
            gc.collect(1)
        fewest = min(fewest, blocks := sys.getallocatedblocks())
        if blocks - fewest > BLOCKS_BETWEEN_FULL_COLLECTIONS:
            gc.collect()
            fewest = sys.getallocatedblocks()
