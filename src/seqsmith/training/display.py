"""What training shows on standard error: a live bar on a terminal, plain lines in a pipe."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from seqsmith.terminal import tell

if TYPE_CHECKING:
    from rich.live import Live

_SECONDS_BETWEEN_REDRAWS = 0.2
_SECONDS_BETWEEN_LINES = 5.0


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


class Display:
    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self._live: Live | None = None
        self._shown_at = -float("inf")

    def say(self, text: str) -> None:
        if not self.quiet:
            # While the bar is live, it stands in for sys.stderr and prints lines above itself.
            tell(text)

    def sample(self, step: int, text: str) -> None:
        self.say(f"sample at step {step:,}:\n" + "\n".join(f"  | {line}" for line in text.split("\n")))

    def encoding(self, done: int, total: int) -> None:
        text = f"encoding the corpus, once, outside any --time: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        self._status(done / max(total, 1), "", text)

    def training(self, record: Mapping[str, float], counted: str, share: float, left: float | None) -> None:
        """`record` holds the latest value of everything logged."""
        names = {"loss": "loss", "smoothed_loss": "smoothed", "valid_loss": "valid"}
        parts = [f"{label} {record[name]:.4f}" for name, label in names.items() if name in record]
        parts += [f"{record['per_second']:,.0f} {counted}/s", f"{record['steps_per_second']:.1f} steps/s"]
        remaining = "until validation stalls" if left is None else f"{clock(left)} left"
        self._status(
            None if left is None else share, f"step {record['step']:,}  {remaining}", "  ".join(parts)
        )

    def close(self) -> None:
        """Takes the bar away; the next status brings a new one."""
        if self._live:
            with suppress(OSError):
                self._live.stop()
        self._live, self._shown_at = None, -float("inf")

    def _status(self, share: float | None, heading: str, text: str) -> None:
        terminal = self._live is not None or sys.stderr.isatty()
        pause = _SECONDS_BETWEEN_REDRAWS if terminal else _SECONDS_BETWEEN_LINES
        if self.quiet or time.monotonic() - self._shown_at < pause:
            return
        self._shown_at = time.monotonic()
        if terminal:
            with suppress(OSError):
                self._draw(share, heading, text)
        else:
            self.say(f"{heading}  {text}".strip())

    def _draw(self, share: float | None, heading: str, text: str) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            # No refresh thread: it would compete with training for the interpreter.
            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total=None if share is None else 1, completed=share or 0, width=36), Text(heading)
        )
        self._live.update(Group(top, Text(text)), refresh=True)
