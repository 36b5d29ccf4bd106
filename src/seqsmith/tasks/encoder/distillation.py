"""A teacher's answers to unlabelled texts, which its student trains on."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from seqsmith.data.cells import one_line
from seqsmith.data.holdout import Holdout
from seqsmith.data.queries import InputFile
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched
from seqsmith.errors import DataError, ModelError
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.modelfile import is_number
from seqsmith.tasks import load_model
from seqsmith.tasks.encoder.settings import TransferSettings


class Teacher:
    def __init__(self, settings: TransferSettings, task: str) -> None:
        assert settings.teacher
        self.model: Any = load_model(settings.teacher, settings.threads)
        if self.model.task != task:
            raise ModelError(
                f"--teacher {settings.teacher} is a model of the task {self.model.task}; give a {task}"
            )
        self._settings, self.count = settings, 0

    def has_held_out(self, holdout: Holdout) -> bool:
        """All that its student does. That of --valid is taken on trust."""
        own = self.model.file.header.get("held_out")
        return holdout.share <= (own if is_number(own) else 0)

    def require_labels(self, own: Iterable[str], given: Collection[str]) -> None:
        """A label that the teacher lacks would drown among its answers."""
        if lacking := sorted(set(given).difference(own)):
            raise ModelError(
                f"--teacher does not know the label {lacking[0]!r:.60}. Give a teacher of this data"
            )

    def questions(self, labelled: Iterable[str]) -> Iterator[list[tuple[str, str]]]:
        """The texts of --unlabelled with their places, some at a time. None repeats, or is labelled."""
        assert self._settings.unlabelled
        reading = Reading.recalled(self.model.file.header, encoding=self._settings.encoding)
        file, seen = (
            InputFile(Path(self._settings.unlabelled), reading, self.model.reader),
            set(map(_key, labelled)),
        )
        file.inputs = 1

        def new() -> Iterator[tuple[str, str]]:
            for first, lines in file.lines():
                for number, line in enumerate(lines, first):
                    text = one_line(line if isinstance(line, str) else " ".join(line))
                    if text and (key := _key(text)) not in seen:
                        seen.add(key)
                        self.count += 1
                        yield text, file.file.place(number)

        yield from batched(new(), INPUTS_AT_ONCE)
        if not self.count:
            raise DataError(
                f"--unlabelled {file} has no text that the data lacks. Give further texts of its kind"
            )


def _key(text: str) -> int:
    return hash("".join(text.casefold().split()))
