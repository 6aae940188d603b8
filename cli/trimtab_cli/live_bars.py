"""Progress bars that redraw in place. The only module that loads rich."""

from collections.abc import Sequence

import click
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from trimtab_cli.output import Bar, Styled, styled


class LiveBars:
    """Progress bars on a terminal.

    All text goes in as `Text`, which rich never reads as markup.
    """

    def __init__(self) -> None:
        colour = click.get_current_context().color is not False
        self._console = Console(color_system="auto" if colour else None)
        self._live = Live(console=self._console, refresh_per_second=8)
        self._spinner = Spinner("dots", style="cyan")
        self._bars: Sequence[Bar] = ()
        self._live.start()

    def show(self, bars: Sequence[Bar]) -> None:
        self._bars = bars
        self._draw(self._spinner)

    def print(self, line: Sequence[Styled]) -> None:
        self._console.print(Text.assemble(*line), soft_wrap=True)

    def close(self) -> None:
        self._draw(Text("·"))
        self._live.stop()

    def _draw(self, unfinished: Spinner | Text) -> None:
        grid = Table.grid(padding=(0, 1))
        for bar in self._bars:
            grid.add_row(
                Text("✓", "green") if bar.done >= bar.total else unfinished,
                Text(styled(bar.label).text, "bold"),
                ProgressBar(max(bar.total, 1), bar.done, width=24, complete_style="cyan"),
                Text(styled(bar.note).text),
            )
        self._live.update(grid)
