"""An event loop on which waiting takes no time."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    """Whenever nothing is ready, the clock jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self
        self._clock_resolution = 1e-9

    def time(self):
        return self._now

    def __enter__(self):
        """Plain code in the block runs as if it were a callback, and calls `turn` to go on."""
        asyncio._set_running_loop(self)
        return self

    def __exit__(self, *_):
        self.set_exception_handler(lambda *_: None)
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.turn()
        asyncio._set_running_loop(None)
        self.close()

    def turn(self):
        self._run_once()

    def skip(self, seconds):
        self._now += seconds

    def select(self, timeout):
        assert timeout is not None, "everything waits, and no timer is set"
        self._now += timeout
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def now():
    return asyncio.get_running_loop().time()


class WallClock:
    """One machine's idea of the date, which can be stepped."""

    def __init__(self):
        self._offset = 1_800_000_000 * 10**9

    def __call__(self):
        return self._offset + round(now() * 10**9)

    def step(self, seconds):
        self._offset += int(seconds * 10**9)
