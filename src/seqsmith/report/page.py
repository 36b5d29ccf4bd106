"""Fills in the report's template, and keeps its faults and its cost away from the run."""

import base64
import dataclasses
import difflib
import heapq
import io
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import jinja2
import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import ModelError
from seqsmith.files import write_atomically
from seqsmith.modelfile import ModelFile, read_file
from seqsmith.report.charts import History, in_words, ticks
from seqsmith.settings import flag
from seqsmith.terminal import printable, tell
from seqsmith.training.devices import Device, describe_device
from seqsmith.training.display import as_text, clock, shown_rates
from seqsmith.training.progress import Progress
from seqsmith.training.resuming import TRANSIENT
from seqsmith.training.runfolder import REPORT_MARK, RunFolder
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import OUTCOMES_AT_ONCE, Outcome, Task

State = Literal["training", "stopped", "failed", "finished"]

_LEAST_PAUSE_SECONDS = 10
_SHARE_OF_TIME = 0.01  # that refreshes may take
# The search for errors in one refresh: never more than these seconds, nor this share of --time.
_MOST_SEARCH_SECONDS, _SEARCH_SHARE = 2.0, 0.003
_ERRORS_SHOWN = 20
_WIDEST_IMAGE = 1024

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclasses.dataclass
class Examples:
    """What the best model makes of some examples: its worst errors, or else a sample."""

    worst: list[Outcome] = dataclasses.field(default_factory=list)
    wrong: int = 0
    seen: int = 0
    cut_short: bool = False
    sample: str | None = None
    failure: str | None = None


class ReportPage:
    def __init__(self, task: Task, settings: TrainingSettings, device: Device, folder: RunFolder) -> None:
        self._task, self._settings, self._device, self._folder = task, settings, device, folder
        self.cost = 0.0  # seconds that the slowest refresh took
        self._template = _TEMPLATES.get_template("report.html.jinja")  # compiling is no part of that
        self._history = History()
        self._best: Mapping[str, float] = {}
        self._examples = Examples()
        self._model_is_new = True
        self._due_at = 0.0
        self._has_complained = False

    def rewind(self, records: Iterable[Mapping[str, float]]) -> None:
        self._history = History(records)

    def add(self, record: Mapping[str, float]) -> None:
        self._history.add(record)

    def note_best_model(self) -> None:
        self._model_is_new = True
        if not self._best:  # the first is shown at once, which also measures what the last will cost
            self._due_at = 0.0

    def says_finished(self) -> bool:
        return b'data-state="finished"' in self._folder.report_opening()

    def refresh_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self._due_at:
            self.write(progress, "training")

    def write(self, progress: Progress, state: State, remark: str | None = None) -> None:
        """Raises nothing: a run matters more than its report."""
        began, path = time.monotonic(), self._folder.report
        try:
            if path.exists() and not self._folder.has_report():
                self._complain(f"{path} is not Seqsmith's, so it is left alone; move it to get a report")
            else:
                self._look_at_best_model()
                write_atomically(path, self._render(progress, state, remark))
        except Exception as error:
            self._complain(
                f"{path} could not be refreshed, which does the run no harm: {error.__cause__ or error}"
            )
        now = time.monotonic()
        self.cost = max(self.cost, now - began)
        self._due_at = now + max(_LEAST_PAUSE_SECONDS, (now - began) / _SHARE_OF_TIME)

    def _render(self, progress: Progress, state: State, remark: str | None) -> bytes:
        settings = dataclasses.asdict(self._settings)
        page = self._template.render(
            name=self._folder.path.resolve().name,
            record=self._folder.read_record(),
            device=describe_device(self._device.target),
            settings={name: value for name, value in settings.items() if name not in TRANSIENT},
            parameters=sum(parameter.numel() for parameter in self._task.network.parameters()),
            unit=self._task.counted,
            state=state,
            remark=remark,
            progress=progress,
            history=self._history,
            best=self._best,
            examples=self._examples,
        )
        return printable(page).encode(errors="replace")  # a file's name may hold lone surrogates

    def _look_at_best_model(self) -> None:
        model = None
        if self._model_is_new:
            with suppress(ModelError):  # there is none before the first validation
                model = read_file(self._folder.model)
        if model is None:
            return
        self._best, self._model_is_new = model.header["metrics"], False
        limit = self._settings.time
        seconds = min(_MOST_SEARCH_SECONDS, _SEARCH_SHARE * limit) if limit else _MOST_SEARCH_SECONDS
        try:
            with warnings.catch_warnings(action="ignore"), self._device.generators_kept():
                self._examples = _find_examples(self._task, model, seconds)
        except Exception as error:
            self._examples = Examples(failure=repr(error))

    def _complain(self, message: str) -> None:
        if not self._has_complained:
            tell(f"warning: {message}")  # not `warn`, which a caller's filter may turn into an error
        self._has_complained = True


def _find_examples(task: Task, model: ModelFile, seconds: float) -> Examples:
    """Looks for errors for about that long. A task need offer neither errors nor samples."""
    deadline = time.monotonic() + seconds
    wrong, seen, cut_short = [], 0, False
    for seen, outcome in enumerate(task.outcomes(model), start=1):
        if outcome.error > 0:
            wrong.append(outcome)
        if cut_short := seen % OUTCOMES_AT_ONCE == 0 and time.monotonic() > deadline:
            break
    if not seen:
        return Examples(sample=task.sample(model, model.header["metrics"]["step"]))
    worst = heapq.nlargest(_ERRORS_SHOWN, wrong, key=lambda outcome: outcome.error)
    return Examples(worst, len(wrong), seen, cut_short)


def _differences(wanted: str, found: str) -> list[list[tuple[str, bool]]]:
    """Each text in parts, marking the words that differ or, in single words, the letters."""
    joint = " " if " " in wanted + found else ""
    sides = [text.split(" ") if joint else list(text) for text in (wanted, found)]
    matcher = difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False)
    if matcher.ratio() < (0.4 if joint else 0.5):  # nearly all would be marked
        return [[(wanted, False)], [(found, False)]]
    marked: list[list[tuple[str, bool]]] = [[], []]
    for change, *bounds in matcher.get_opcodes():
        for parts, side, start, end in zip(marked, sides, bounds[::2], bounds[1::2], strict=True):
            if start < end:
                parts += [(joint if parts else "", False), (joint.join(side[start:end]), change != "equal")]
    return marked


def _png(pixels: NDArray[np.uint8]) -> str:
    from PIL import Image

    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_WIDEST_IMAGE, _WIDEST_IMAGE))
    image.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


_TEMPLATES.globals.update(
    as_text=as_text,
    clock=clock,
    differences=_differences,
    flag=flag,
    in_words=in_words,
    mark=REPORT_MARK,
    png=_png,
    shown_rates=shown_rates,
    strftime=time.strftime,
    ticks=ticks,
)
