"""What training shows on standard error: its recipe, a live bar and its outcome."""

import dataclasses
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from seqsmith.settings import flag
from seqsmith.terminal import tell
from seqsmith.training.progress import Progress
from seqsmith.training.scheduler import FEWEST_STEPS
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import criterion

_SECONDS_BETWEEN_REDRAWS = 0.2
_SECONDS_BETWEEN_LINES = 5.0

_WIDTH = 80
# Shown elsewhere, or of no account for the model. config.toml has them all.
_UNSHOWN = {"quiet", "device", "threads", "processes", "precision", "deterministic"}
_UNSHOWN_METRICS = ("loss", "symbols", "step", "criterion")
_SPAN_RATES = ("f1", "precision", "recall")
_UP_TO_ONE = ("map", "mrr")  # the other rates run to 100


if TYPE_CHECKING:
    from rich.live import Live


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


_UNSHOWN |= {"log_every", "checkpoint_every", "valid_every", "valid_symbols", "momentum", "beta2", "warmup"}


def describe_recipe(settings: TrainingSettings) -> str:
    """What was given or chosen, as the flags that would override it."""
    unused = {
        "adam_rate": settings.optimizer != "muon",
        "decay": settings.schedule not in ("linear", "cosine"),
        "step_limit": settings.steps is not None or settings.epochs is not None,
        "accumulate": settings.accumulate == 1,
    }
    unused |= dict.fromkeys(("rate_factor", "rate_period"), settings.rate_factor == 1)
    lines = ["recipe:"]
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        if value == field.default or value is False or name in _UNSHOWN or unused.get(name):
            continue
        words = flag(name) if value is True else f"{flag(name)} {as_text(value)}"
        if len(lines[-1]) + len(words) >= _WIDTH:
            lines.append(" " * len("recipe:"))
        lines[-1] += f" {words}"
    return "\n".join(lines)


def as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_validation(metrics: Mapping[str, float]) -> str:
    rates = (f", {name} {value}" for name, value in shown_rates(metrics).items())
    return f"valid loss {metrics['loss']:.4f}{''.join(rates)}"


def shown_rates(metrics: Mapping[str, float]) -> dict[str, str]:
    # A model file sorts its metrics by name, which would put a tagger's accuracy before its F1.
    names = sorted(metrics, key=lambda name: name not in _SPAN_RATES)
    rates = {name: metrics[name] for name in names if name not in _UNSHOWN_METRICS}
    if "accuracy" in rates and all(rates.get(name) == rates["accuracy"] for name in _SPAN_RATES):
        rates = {"accuracy": rates["accuracy"]}  # as they always are for plain tags
    return {
        name: f"{value:.{4 if name in _UP_TO_ONE or 0 < abs(value) < 1 else 2}f}"
        for name, value in rates.items()
    }


def remark_on(progress: Progress, settings: TrainingSettings) -> str | None:
    """What the user should know of a finished run that fell short of, or outlasted, its use."""
    scored = [entry for entry in progress.history if "loss" in entry]
    best_step = min(scored, key=criterion)["step"] if scored else progress.step
    over = progress.elapsed - (settings.time or progress.elapsed)
    if over > 0 and (progress.step <= FEWEST_STEPS or progress.began > progress.elapsed - progress.began):
        return f"the run went {over:.1f} s over --time, which left too little to train; give a larger --time"
    if settings.time is not None and progress.step == settings.step_limit:
        return "the run ended early, at its --step-limit: more steps would only learn the data by heart"
    if best_step == 0 < progress.step:
        return "training never beat the model of --from, which stays the best; try a lower --rate"
    if 2 * best_step < progress.step and progress.last_step is None:
        return f"validation was best at step {best_step:,}: more data or --dropout would help, not more steps"
    return None
