"""Decides when the report is written, and keeps its faults and its cost away from the run."""

import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal
from xml.etree.ElementTree import Element

from seqsmith.errors import ModelError
from seqsmith.files import write_atomically
from seqsmith.modelfile import read_file
from seqsmith.settings.training import TrainingSettings
from seqsmith.terminal import tell
from seqsmith.training.devices import Device, describe_device
from seqsmith.training.page.curves import History
from seqsmith.training.page.examples import examples
from seqsmith.training.page.layout import Run, render
from seqsmith.training.page.markup import tag
from seqsmith.training.progress import Progress
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.task import Task

State = Literal["training", "stopped", "failed", "finished"]

_LEAST_PAUSE_SECONDS = 10
_SHARE_OF_TIME = 0.01  # that refreshes may take
# The search for errors in one refresh: never more than these seconds, nor this share of --time.
_MOST_SEARCH_SECONDS, _SEARCH_SHARE = 2.0, 0.003


class ReportPage:
    def __init__(self, task: Task, settings: TrainingSettings, device: Device, folder: RunFolder) -> None:
        self._task, self._settings, self._device, self._folder = task, settings, device, folder
        self.cost = 0.0  # seconds that the slowest refresh took
        self._history = History()
        self._best: Mapping[str, float] = {}
        self._examples: list[Element] = []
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
                page = render(self._run(), state, remark, progress, self._history, self._best, self._examples)
                write_atomically(path, page)
        except Exception as error:
            self._complain(
                f"{path} could not be refreshed, which does the run no harm: {error.__cause__ or error}"
            )
        now = time.monotonic()
        self.cost = max(self.cost, now - began)
        self._due_at = now + max(_LEAST_PAUSE_SECONDS, (now - began) / _SHARE_OF_TIME)

    def _run(self) -> Run:
        parameters = sum(parameter.numel() for parameter in self._task.network.parameters())
        record = self._folder.read_record() or {}
        name, device = self._folder.path.resolve().name, describe_device(self._device.target)
        return Run(name, record, self._settings, self._task.counted, parameters, device)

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
                self._examples = examples(self._task, model, seconds)
        except Exception as error:
            self._examples = [tag("h2", "Examples"), tag("p", f"None could be made: {error!r}")]

    def _complain(self, message: str) -> None:
        if not self._has_complained:
            tell(f"warning: {message}")  # not `warn`, which a caller's filter may turn into an error
        self._has_complained = True
