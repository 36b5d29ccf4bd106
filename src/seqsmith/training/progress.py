"""All that a run remembers apart from tensors. A checkpoint holds it as JSON."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from seqsmith.errors import ModelError
from seqsmith.modelfile import TRAINING, ModelFile
from seqsmith.stored import is_count, is_measurement, is_number

_LONGEST_SECONDS = 1e10


@dataclass
class Progress:
    step: int = 0
    count: float = 0  # symbols, or whatever the task counts, trained on so far
    elapsed: float = 0  # seconds, over all the commands that worked on the run
    began: float = 0  # the part of them that went on starting up
    finished: bool = False
    budget: float | None = None  # the seconds or steps that this state was heading for

    # The schedule.
    factor: float = 0  # on the peak rate, at the latest step
    decay_from: float | None = None  # share of the budget at which the rate began to decay
    closing_from: int = 0  # the step at which validation had stopped improving
    last_step: int | None = None  # set at that step
    rate_scale: float = 1  # lowered by plateaus and rollbacks
    lowest_valid: float | None = None
    stale_validations: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # one entry a validation

    # The watch for divergence.
    first_loss: float | None = None
    lowest_loss: float | None = None
    smoothed_loss: float | None = None
    strikes: int = 0
    good_step: int = 0  # the checkpoint to return to
    trial_step: int | None = None  # a later one, which takes its place once training goes on well from it
    rollbacks: int = 0
    skipped_steps: int = 0
    skipped_examples: int = 0

    @property
    def decaying(self) -> bool:
        return self.decay_from is not None or self.last_step is not None

    @property
    def validated(self) -> bool:
        """At this very step."""
        return bool(self.history) and self.history[-1]["step"] == self.step


_STORED_AS: dict[Any, Any] = {
    int: is_count,
    int | None: lambda value: value is None or is_count(value),
    float: lambda value: is_number(value) and math.isfinite(value),
    float | None: lambda value: value is None or is_number(value),
    bool: lambda value: isinstance(value, bool),
    list[dict[str, float]]: lambda value: isinstance(value, list) and all(map(is_measurement, value)),
}


def progress_of(checkpoint: ModelFile) -> Progress:
    """Raises ModelError unless training can have left it so."""
    try:
        stored = checkpoint.header[TRAINING]["progress"]
        progress = Progress(**stored)
    except (KeyError, TypeError) as error:
        raise ModelError("it holds no readable progress of a run") from error
    for each in fields(Progress):
        if each.name not in stored or not _STORED_AS[each.type](stored[each.name]):
            raise ModelError(f"its progress has no valid {each.name!r}")
    if not _is_consistent(progress):
        raise ModelError("its progress contradicts itself")
    return progress


def _is_consistent(progress: Progress) -> bool:
    earlier = [progress.good_step, progress.trial_step or 0, progress.closing_from]
    return (
        max(earlier + [entry["step"] for entry in progress.history]) <= progress.step
        and (progress.last_step is None or progress.last_step > progress.closing_from)
        and 0 <= (progress.decay_from or 0) <= 1
        and 0 <= progress.rate_scale <= 1
        and abs(progress.elapsed) + abs(progress.began) < _LONGEST_SECONDS
        and (progress.validated or not progress.finished)
    )
