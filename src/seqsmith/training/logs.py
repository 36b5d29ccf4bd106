"""What training tells of itself: the terminal's display, metrics.jsonl, TensorBoard and the report."""

import dataclasses
import heapq
import json
import math
import os
import sys
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from seqsmith.data.sources import counted
from seqsmith.errors import ModelError, flag, warn
from seqsmith.files import write_atomically, writing
from seqsmith.modelfile import ModelFile, peek_at_header, read_file
from seqsmith.report.charts import History
from seqsmith.report.page import ReportPage, State
from seqsmith.report.wording import as_flag_value, clock, shown_metrics
from seqsmith.terminal import tell
from seqsmith.training.devices import Device, describe_device
from seqsmith.training.progress import Interval, Progress
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.scheduler import FEWEST_STEPS
from seqsmith.training.settings import TRANSIENT, TrainingSettings
from seqsmith.training.task import OUTCOMES_AT_ONCE, Task, criterion

if TYPE_CHECKING:
    from rich.live import Live

_SECONDS_BETWEEN_REDRAWS = 0.2
_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_SAMPLES = 15
_WIDTH = 80
# Left out of the printed recipe: shown elsewhere, or of little account for the model. config.toml has all.
_UNSHOWN = {*TRANSIENT, "precision", "deterministic", "log_every", "checkpoint_every", "valid_every"}
_UNSHOWN |= {"momentum", "beta2", "warmup"}
_SKIPPED_STEPS = "step(s) whose loss or gradient was not finite"
_SKIPPED_EXAMPLES = "example(s) that do not fit in memory"
# The report's search for errors: never more than these seconds at a time, nor this share of --time.
_MOST_SEARCH_SECONDS, _SEARCH_SHARE = 2.0, 0.003
_ERRORS_SHOWN = 20


class Display:
    """Lines and a live bar on standard error."""

    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self._live: Live | None = None
        self._shown_at = -float("inf")

    def say(self, text: str) -> None:
        if not self.quiet:
            # While the bar is live, it stands in for sys.stderr and prints lines above itself.
            tell(text)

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


class Logger:
    """Only the main process may call its methods, but for those that a quiet display turns off."""

    def __init__(
        self, task: Task, settings: TrainingSettings, device: Device, folder: RunFolder, display: Display
    ) -> None:
        self._task, self._settings, self._device = task, settings, device
        self._folder, self._display = folder, display
        self.page = ReportPage(folder.report)
        self.shows_samples = not display.quiet and settings.sample_every != 0
        self._events = folder.events / f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        # A run's first and last steps are logged after their checkpoint, and so again when it resumes.
        self._kept: set[tuple[float, str]] = set()
        self._latest: dict[str, float] = {}
        self._best: Mapping[str, float] | None = None  # the best model's metrics, once the report has read it
        self._examples: dict[str, Any] = {}
        self._sampled_at = self._read_at = time.monotonic()
        self._read_step = 0
        self._row_limit = math.inf

    def rewind(self, step: int) -> None:
        """Forgets the records after `step`, which are about to be written again."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        with writing(self._folder.metrics):
            records = [record for record in self._folder.log_records() if record["step"] <= step]
            lines = "".join(json.dumps(record) + "\n" for record in records)
            write_atomically(self._folder.metrics, lines.encode())
            self._events.parent.mkdir(exist_ok=True)
        self._kept = {(step, name) for record in records if record["step"] == step for name in record}
        self.page.history = History(records)
        if not self._events.exists():
            self._add_event(file_version="brain.Event:2")
        # TensorBoard hides what earlier sessions logged from this step on.
        self._add_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        self._read_at, self._read_step, self._latest = time.monotonic(), step, {}

    def training(self, progress: Progress, interval: Interval, share: float, row_limit: int | None) -> None:
        """`share` is that of the budget which is spent."""
        if row_limit and row_limit < self._row_limit:
            self._row_limit = row_limit
            warn(f"out of memory: batches are now worked through {row_limit:,} example(s) at a time")
        for skipped, added, what in (
            (progress.skipped_steps, interval.steps - interval.updates, _SKIPPED_STEPS),
            (progress.skipped_examples, interval.skipped_examples, _SKIPPED_EXAMPLES),
        ):
            # Each time the count doubles: a steady trickle must not drown the display.
            if skipped.bit_length() > int(skipped - added).bit_length():
                warn(f"by step {progress.step:,}, training has skipped {skipped:,} {what}")

        now = time.monotonic()
        steps_per_second = (progress.step - self._read_step) / max(now - self._read_at, 1e-9)
        self._read_at, self._read_step = now, progress.step
        record = {
            "rate": self._settings.rate * progress.factor,
            "per_second": steps_per_second * interval.count / interval.steps,
            "steps_per_second": steps_per_second,
            "skipped_steps": progress.skipped_steps,
            "skipped_examples": progress.skipped_examples,
        }
        if interval.count and progress.smoothed_loss is not None:
            record["loss"] = interval.loss / interval.count
            record["smoothed_loss"] = progress.smoothed_loss
            record["gradient_norm"] = interval.gradient_norm / interval.updates
            for name, total in zip(self._task.extras, interval.extras, strict=True):
                record[name] = float(f"{total / interval.count:.5g}")  # the sums are fp32
        self._log(progress, record)

        left = (progress.elapsed - progress.began) * (1 - share) / share if share else None
        if progress.step > 1:  # the first step's speed means little
            self._display.training(self._latest, self._task.counted, share, left)

    def validation(self, progress: Progress, metrics: dict[str, float], best: bool) -> None:
        if best and not self._examples:  # the first is shown at once, which also measures the page's cost
            self.page.due_at = 0.0
        if best:
            self._best = None
        if metrics:
            self._log(progress, {f"valid_{name}": value for name, value in metrics.items()})
            self._display.say(f"step {progress.step:,}  {describe_validation(metrics)}{'  (best)' * best}")

    def finish(self, progress: Progress) -> None:
        self._display.close()
        remark = self._remark(progress)
        self.report(progress, "finished", remark)
        self._display.say(f"finished after {counted(progress.step, 'step')} and {clock(progress.elapsed)}")
        if remark:
            self._display.say(f"note: {remark}")
        totals = {_SKIPPED_STEPS: progress.skipped_steps, _SKIPPED_EXAMPLES: progress.skipped_examples}
        if skips := [f"{total:,} {what}" for what, total in totals.items() if total]:
            warn(f"in all, training skipped {' and '.join(skips)}")

    def sample_is_due(self, step: int, validating: bool) -> bool:
        if every := self._settings.sample_every:
            return self.shows_samples and step % every == 0
        waited = time.monotonic() - self._sampled_at
        return self.shows_samples and validating and waited > _SECONDS_BETWEEN_SAMPLES

    def sample(self, model: ModelFile, step: int) -> None:
        self._sampled_at = time.monotonic()
        try:
            with self._device.generators_kept():
                if text := self._task.sample(model, step):
                    self._display.say(f"sample at step {step:,}:\n  | " + text.replace("\n", "\n  | "))
        except ModelError as error:  # weights that are not finite; the trainer deals with those
            self._display.say(f"no sample at step {step:,}: {error}")

    def report(self, progress: Progress, state: State = "training", remark: str | None = None) -> None:
        """Writes report.html; during training, only if that is due."""
        if state != "training" or time.monotonic() >= self.page.due_at:
            self.page.write(state, remark, lambda: self._describe_run(progress))

    def mend_report(self, progress: Progress) -> None:
        """A finished run may have been killed just before its last."""
        if not self.page.says_finished():
            self.page.history = History(self._folder.log_records())
            self.report(progress, "finished", self._remark(progress))

    def _remark(self, progress: Progress) -> str | None:
        own = self._task.remark(peek_at_header(self._folder.model) or {})
        usual = remark_on(progress, self._settings)
        return ". Also, ".join(filter(None, (own, usual))) or None

    def _log(self, progress: Progress, values: dict[str, float]) -> None:
        """Appends are not atomic: a line that a kill cut short is dropped when the run resumes."""
        from tensorboard.compat.proto.summary_pb2 import Summary

        step, epoch = progress.step, progress.step / max(self._task.steps_per_epoch, 1)
        record = {"step": step, "epoch": epoch, "elapsed": round(progress.elapsed, 3)} | values
        self._latest |= record
        finite = {name: value for name, value in record.items() if math.isfinite(value)}
        if self._kept.issuperset((step, name) for name in finite):
            return
        with writing(self._folder.metrics), self._folder.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=finite[name]) for name in finite if name != "step"]
        self._add_event(step=step, summary=Summary(value=scalars))
        self.page.history.add(record)
        with self._device.generators_kept():
            self._task.observe(record)

    def _add_event(self, **fields: Any) -> None:
        # Not SummaryWriter: its thread would hide a full disk from us.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with writing(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _describe_run(self, progress: Progress) -> dict[str, Any]:
        if self._best is None:
            with suppress(ModelError):  # there is none before the first validation
                model = read_file(self._folder.model)
                self._best, self._examples = model.header["metrics"], self._find_examples(model)
        return {
            "name": self._folder.path.resolve().name,
            "task": self._folder.record["task"],
            "given": self._folder.record["given"],
            "settings": {
                name: value for name, value in vars(self._settings).items() if name not in TRANSIENT
            },
            "device": describe_device(self._device.target),
            "parameters": sum(parameter.numel() for parameter in self._task.network.parameters()),
            "unit": self._task.counted,
            "progress": vars(progress),
            "best": self._best or {},
            "examples": self._examples,
        }

    def _find_examples(self, model: ModelFile) -> dict[str, Any]:
        """The model's worst errors, or else a sample. A task need offer neither."""
        seconds = min(_MOST_SEARCH_SECONDS, _SEARCH_SHARE * (self._settings.time or math.inf))
        deadline = time.monotonic() + seconds
        wrong, seen, cut_short = [], 0, False
        try:
            with warnings.catch_warnings(action="ignore"), self._device.generators_kept():
                for seen, outcome in enumerate(self._task.outcomes(model), start=1):
                    if outcome.error > 0:
                        wrong.append(outcome)
                    if cut_short := seen % OUTCOMES_AT_ONCE == 0 and time.monotonic() > deadline:
                        break
                if not seen:
                    return {"sample": self._task.sample(model, model.header["metrics"]["step"])}
        except Exception as error:
            return {"failure": repr(error)}
        worst = heapq.nlargest(_ERRORS_SHOWN, wrong, key=lambda outcome: outcome.error)
        return {"worst": worst, "wrong": len(wrong), "seen": seen, "cut_short": cut_short}


def describe_recipe(settings: TrainingSettings, has_steps: bool = True) -> str:
    """What was given or chosen, as the flags that would override it."""
    unused = {
        "adam_rate": settings.optimizer != "muon" and getattr(settings, "tuned_layers", None) is None,
        "decay": settings.schedule not in ("linear", "cosine"),
        "step_limit": settings.steps is not None or settings.epochs is not None,
        "accumulate": settings.accumulate == 1,
    }
    unused |= dict.fromkeys(("rate_factor", "rate_period"), settings.rate_factor == 1)
    if not has_steps:
        unused = {field.name: True for field in dataclasses.fields(TrainingSettings)} | {"holdout": False}
    lines = ["recipe:"]
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        if value == field.default or value is False or name in _UNSHOWN or unused.get(name):
            continue
        words = flag(name) if value is True else f"{flag(name)} {as_flag_value(value)}"
        if len(lines[-1]) + len(words) >= _WIDTH:
            lines.append(" " * len("recipe:"))
        lines[-1] += f" {words}"
    return "\n".join(lines)


def describe_validation(metrics: Mapping[str, float]) -> str:
    return ("cross-validated " if "folds" in metrics else "valid ") + ", ".join(
        f"{name} {value}" for name, value in shown_metrics(metrics).items()
    )


def remark_on(progress: Progress, settings: TrainingSettings) -> str | None:
    """What the user should know of a finished run that fell short of, or outlasted, its use."""
    scored = [entry for entry in progress.history if "loss" in entry]
    best_step = min(scored, key=criterion)["step"] if scored else progress.step
    over = progress.elapsed - (settings.time or progress.elapsed)
    is_late = over > 0.02 * progress.elapsed and 2 * progress.began > progress.elapsed
    if is_late or (over > 0 and progress.step <= FEWEST_STEPS):
        return f"the run went {over:.1f} s over --time, which is too little for this data; give a larger one"
    if settings.time is not None and progress.step == settings.step_limit:
        return "the run ended early, at its --step-limit: more steps would only learn the data by heart"
    if best_step == 0 < progress.step:
        start = "the model of --from" if settings.from_ else "the frozen encoder"
        return f"training never beat {start}, which stays the best; try a lower --rate"
    if 2 * best_step < progress.step and progress.last_step is None:
        return f"validation was best at step {best_step:,}: more data or --dropout would help, not more steps"
    return None
