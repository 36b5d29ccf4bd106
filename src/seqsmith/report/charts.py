"""A run's records as the curves and axes that the template draws.

Importing matplotlib would cost a short run many times more than its whole report does.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass, field

import numpy as np

from seqsmith.report.wording import F1_SCORES, NOT_SCORES, in_words

MOST_POINTS = 400
_TICKS = 4
# Beyond this ratio of highest to lowest, a linear axis would flatten the end of a loss curve.
_WIDE_RANGE = 20
# Records that place a point or are told in words, and those that another curve repeats.
_NOT_DRAWN = {"step", "epoch", "elapsed", "skipped_steps", "skipped_examples", "smoothed_loss"}
_NOT_DRAWN |= {"steps_per_second", *(f"valid_{name}" for name in NOT_SCORES)}


@dataclass
class Curve:
    steps: MutableSequence[float] = field(default_factory=lambda: array("d"))
    values: MutableSequence[float] = field(default_factory=lambda: array("d"))

    def points(self) -> list[list[float]]:
        """In a long run, each is the mean of several records."""
        records = np.column_stack([self.steps, self.values])
        parts = np.array_split(records, min(len(records), MOST_POINTS))
        return [part.mean(axis=0).tolist() for part in parts]


class Chart:
    def __init__(self, title: str, curves: Mapping[str, Curve], falling: bool = False) -> None:
        self.title, self.curves = title, curves
        self.lines = {label: curve.points() for label, curve in curves.items()}
        values = [value for points in self.lines.values() for _, value in points]
        low, high = min(values), max(values)
        self.logarithmic = falling and high > _WIDE_RANGE * low > 0
        if self.logarithmic:
            self.ticks = [10.0**power for power in ticks(math.log10(low), math.log10(high), least_gap=1)]
        else:
            self.ticks = ticks(low, high)

    def y(self, value: float) -> float:
        """In percent, from the top."""
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(100 * (high - scale(value)) / (high - low), 2)


class History:
    def __init__(self, records: Iterable[Mapping[str, float]] = ()) -> None:
        self.curves: defaultdict[str, Curve] = defaultdict(Curve)
        for record in records:
            self.add(record)

    def add(self, record: Mapping[str, float]) -> None:
        for name, value in record.items():
            # The first step's speed means little.
            early = name.endswith("per_second") and record["step"] == 1
            if isinstance(value, int | float) and math.isfinite(value) and not early:
                self.curves[name].steps.append(record["step"])
                self.curves[name].values.append(value)

    def charts(self, unit: str) -> Iterator[Chart]:
        """Whatever else a task logs gets a chart of its own, unless it never changes."""
        left = {name: curve for name, curve in self.curves.items() if name not in _NOT_DRAWN}

        def take(title: str, labels: Mapping[str, str], falling: bool = False) -> list[Chart]:
            curves = {label: left.pop(name) for name, label in labels.items() if name in left}
            return [Chart(title, curves, falling)] if curves else []

        yield from take("Loss", {"loss": "training", "valid_loss": "validation"}, falling=True)
        if f1 := left.get("valid_f1"):
            chart = take("Validation F1", {f"valid_{name}": in_words(name) for name in F1_SCORES})
            if f1 != left.get("valid_accuracy"):
                yield from chart
        for name in [name for name in left if name.startswith("valid_")]:
            metric = in_words(name.removeprefix("valid_"))
            yield from take(f"Validation {metric}", {name: metric})
        yield from take("Speed", {"per_second": f"{unit}/s"})
        yield from take("Learning rate", {"rate": "rate"})
        yield from take("Gradient norm", {"gradient_norm": "before clipping"}, falling=True)
        for name, curve in left.items():
            if not math.isclose(min(curve.values), max(curve.values), rel_tol=1e-4):
                yield Chart(name.replace("_", " ").capitalize(), {"training": curve})


def ticks(low: float, high: float, least_gap: float = 0) -> list[float]:
    """Round numbers, evenly spaced, from at or under `low` to at or over `high`."""
    if high - low <= 1e-3 * abs(high):
        margin = 0.1 * abs(high) or 1
        low, high = low - margin * (low != 0), high + margin
    unit = max(10 ** math.floor(math.log10((high - low) / _TICKS)), least_gap)
    gap = next(unit * size for size in (1, 2, 5, 10) if unit * size * (_TICKS + 1) >= high - low)
    return [gap * number for number in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
