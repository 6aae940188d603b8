"""Shows progress: live bars on a terminal, and a plain line for each change in a pipe."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from trimtab_cli.api import ApiClient
from trimtab_cli.errors import ServerUnreachable
from trimtab_cli.output import Bar, Styled, say, styled

if TYPE_CHECKING:
    from trimtab_cli.live_bars import LiveBars

T = TypeVar("T")

_RETRY_SECONDS = 0.5
# A busy cluster answers every blocking query at once.
_MIN_PAUSE_SECONDS = 0.1


class Progress:
    """Reports on work that the server does, retrying for `retry_seconds` if it is unreachable.

    `interrupt_message` is printed after Ctrl-C, which stops the monitoring but not the work.
    """

    def __init__(self, interrupt_message: str, retry_seconds: float = 120) -> None:
        self.interrupt_message = interrupt_message
        self._retry_seconds = retry_seconds
        self._live: LiveBars | None = None
        self._last: dict[object, object] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        self.end_bars()
        if kind is KeyboardInterrupt:
            say(f"\n{self.interrupt_message}", err=True, end="")

    def event(self, *parts: object) -> None:
        line = [Styled(time.strftime("%H:%M:%S  "), "dim"), *map(styled, parts)]
        if self._live:
            self._live.print(line)
        else:
            say(*line)

    def on_change(self, key: object, *parts: object) -> None:
        """Print an event, unless it equals the last one printed under `key`."""
        if self._last.get(key) != parts:
            self._last[key] = parts
            self.event(*parts)

    def bars(self, bars: Sequence[Bar]) -> None:
        if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
            for bar in bars:
                self.on_change(("bar", bar.label), f"{bar.label}: {bar.note}")
            return
        if self._live is None:
            from trimtab_cli.live_bars import LiveBars

            self._live = LiveBars()
        self._live.show(bars)

    def end_bars(self) -> None:
        """Leave the bars as they stand, so that other output can follow."""
        if self._live:
            self._live.close()
            self._live = None

    def with_retries(self, read: Callable[[], T]) -> T:
        """Return `read()`, retrying while the server is unreachable, up to the time limit."""
        failing_since = None
        while True:
            try:
                result = read()
            except ServerUnreachable as error:
                if failing_since is None:
                    failing_since = time.monotonic()
                    cause = error.message.partition("\n")[0].rstrip(".")
                    self.event(Styled(f"{cause}. Trying again.", "yellow"))
                if time.monotonic() - failing_since > self._retry_seconds:
                    raise
                time.sleep(_RETRY_SECONDS)
            else:
                if failing_since is not None:
                    self.event("The server is reachable again")
                return result

    def watch(self, api: ApiClient, path: str, **query: object) -> Iterator[Any]:
        """Yield the resource at `path`: now, after each change, and at least once a second."""
        index = 0

        def read() -> Any:
            nonlocal index
            reply = api.request("GET", path, None, index=index, wait="1s", **query)
            index = reply.change_index
            return reply.body

        while True:
            began = time.monotonic()
            yield self.with_retries(read)
            time.sleep(max(0, began + _MIN_PAUSE_SECONDS - time.monotonic()))


class Throttle:
    """Keeps a costly side query to about a tenth of the time, and to once a second."""

    def __init__(self) -> None:
        self._next = 0.0

    def run(self, work: Callable[[], None]) -> None:
        began = time.monotonic()
        if began >= self._next:
            work()
            self._next = began + max(1, 10 * (time.monotonic() - began))
