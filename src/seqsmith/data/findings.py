"""What `check` finds in data: repeats, overlap with validation, and rare labels."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.scratch import Spooled, column, first_rows
from seqsmith.data.sources import counted

RARE_BELOW = 5  # training examples
_LABELS_SHOWN, _LONGEST_SHOWN = 10, 60


class Row(NamedTuple):
    """One example, as training understands it."""

    text: str  # what the model is given
    answer: Hashable = None
    labels: tuple[str, ...] = ()
    place: str = ""
    origin: Hashable = None  # tells rows with the same text apart: the folder of an image


class Rows(NamedTuple):
    noun: str
    train: Iterable[Row]
    valid: Iterable[Row]
    scope: str = ""  # which part was looked at, if not all


@dataclass(frozen=True)
class Tally:
    count: int = 0
    example: str | None = None  # the first
    place: str | None = None
    other_place: str | None = None  # of the training example that it meets

    def describe(self, among: int, noun: str, what: str, link: str) -> str:
        if self.example is None:
            return "none"
        text = self.example[:_LONGEST_SHOWN] + "..." * (len(self.example) > _LONGEST_SHOWN)
        where = f", at {self.place}, {link} {self.other_place}" if self.place else ""
        share = f"{self.count:,} of {counted(among, noun)} ({self.count / among:.1%})"
        return f"{share} {what}; the first is {text!r}{where}"


@dataclass(frozen=True)
class Findings:
    """`str()` gives what `seqsmith check` prints."""

    understood: list[str]  # the lines that training prints before it starts
    noun: str
    training: int  # examples that were compared
    validation: int
    duplicates: Tally  # training examples that repeat an earlier one
    conflicts: Tally  # those that give an earlier input another answer
    overlap: Tally  # validation examples whose input is in training
    rare_labels: dict[str, int] | None  # with their training examples; None if the task has no labels
    misaligned: bool | None  # None unless the data has two sides
    warnings: list[str]
    scope: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        training = f"training {self.noun}"
        lines = [
            *self.understood,
            *([f"compared: {self.scope}"] if self.scope else []),
            f"duplicates: {self.duplicates.describe(self.training, training, 'repeat another', 'as at')}",
        ]
        if self.conflicts.count:
            conflicts = self.conflicts.describe(
                self.training, training, "give an input a new answer", "after"
            )
            lines.append(f"different answers: {conflicts}")
        overlap = self.overlap.describe(
            self.validation, f"validation {self.noun}", "are in the training data too", "as at"
        )
        lines.append(f"overlap: {overlap if self.validation else f'no validation {self.noun} to compare'}")
        if self.rare_labels is not None:
            rare = [f"{label!r:.40} ({count})" for label, count in self.rare_labels.items()]
            listed = ", ".join(rare[:_LABELS_SHOWN]) + ", ..." * (len(rare) > _LABELS_SHOWN)
            summary = f"{len(rare):,} with under {RARE_BELOW} examples: {listed}" if rare else "none"
            lines.append(f"rare labels: {summary}")
        if self.misaligned is not None:
            lines.append(f"misalignment: {'likely; see the warning' if self.misaligned else 'no sign of it'}")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


class _Summary(NamedTuple):
    text: str
    place: str
    input: int  # these two are hashes
    example: int


def examine(rows: Rows, understood: list[str], warnings: list[str], misaligned: bool | None) -> Findings:
    labels: Counter[str] = Counter()
    training = 0

    def summaries() -> Iterator[_Summary]:
        nonlocal training
        for weight, part in ((1, rows.train), (0, rows.valid)):
            for text, answer, own, place, origin in part:
                training += weight
                for label in own:
                    labels[label] += weight
                yield _Summary(text, place, hash((text, origin)), hash((text, origin, answer)))

    def tally(found: NDArray[np.bool_], firsts: NDArray[np.int64]) -> Tally:
        if not found.any():
            return Tally()
        row, other = seen[int(found.argmax())], seen[firsts[found.argmax()]]
        return Tally(int(found.sum()), row.text, row.place or None, other.place or None)

    seen = Spooled(summaries())
    inputs, examples = first_rows(column(seen, "input")), first_rows(column(seen, "example"))
    numbers, validation = np.arange(len(seen)), len(seen) - training
    duplicates = tally((numbers < training) & (examples < numbers), examples)
    conflicts = tally((numbers < training) & (examples == numbers) & (inputs < numbers), inputs)
    overlap = tally((numbers >= training) & (inputs < training), inputs)
    rare = sorted((count, label) for label, count in labels.items() if count < RARE_BELOW)
    rare_labels = {label: count for count, label in rare} if labels else None
    tallies = duplicates, conflicts, overlap
    return Findings(
        understood, rows.noun, training, validation, *tallies, rare_labels, misaligned, warnings, rows.scope
    )
