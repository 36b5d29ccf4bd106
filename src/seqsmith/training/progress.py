"""All that a run remembers apart from tensors, and the watch for divergence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from seqsmith.errors import ModelError
from seqsmith.modelfile import TRAINING, ModelFile, is_count, is_measurement, is_number

_LONGEST_SECONDS = 1e10

_STORED_AS: dict[Any, Any] = {
    int: is_count,
    int | None: lambda value: value is None or is_count(value),
    float: lambda value: is_number(value) and math.isfinite(value),
    float | None: lambda value: value is None or is_number(value),
    bool: lambda value: isinstance(value, bool),
    list[dict[str, float]]: lambda value: isinstance(value, list) and all(map(is_measurement, value)),
}

INTERVAL_SUMS = 6  # the fields of an Interval before its extras
_STRIKES_ALLOWED = 1
_SMOOTHING_PER_STEP = 0.99
# A model that is being fine-tuned may start at a loss near 0, which is no measure of an explosion.
_LEAST_EXPLOSION = 1.0


@dataclass
class Progress:
    step: int = 0
    count: float = 0  # symbols, or whatever the task counts, trained on so far
    elapsed: float = 0  # seconds, over all the commands that worked on the run
    began: float = 0  # the part of them that went on starting up
    finished: bool = False
    budget: float | None = None  # the seconds or steps that this state was heading for

    # The scheduler.
    factor: float = 0  # on the peak rate, at the latest step
    decay_from: float | None = None  # share of the budget at which the rate began to decay
    closing_from: int = 0  # the step at which early stopping began its decay
    last_step: int | None = None  # the step at which that decay ends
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


class Interval(NamedTuple):
    """Sums over the steps since they were last read. A skipped step adds only to `steps`."""

    loss: float
    count: float  # type: ignore[assignment]  # hides tuple.count
    gradient_norm: float
    updates: float
    steps: float
    skipped_examples: float
    extras: tuple[float, ...] = ()

    @classmethod
    def of(cls, sums: Sequence[float]) -> Self:
        return cls._make([*sums[:INTERVAL_SUMS], tuple(sums[INTERVAL_SUMS:])])


def has_exploded(progress: Progress, loss: float, slack: float = 1) -> bool:
    """Above the lowest loss by all of the first. A hard stretch after an easy one can do that too."""
    if progress.first_loss is None or progress.lowest_loss is None:
        return False
    return loss > progress.lowest_loss + slack * max(abs(progress.first_loss), _LEAST_EXPLOSION)


def check_divergence(
    progress: Progress, interval: Interval, weights_are_to_blame: Callable[[], bool]
) -> str | None:
    """Takes the interval into `progress`, and names the trouble if the run has to turn back."""
    progress.count += interval.count
    progress.skipped_steps += int(interval.steps - interval.updates)
    progress.skipped_examples += int(interval.skipped_examples)
    trouble = None
    if 2 * interval.updates < interval.steps:
        trouble = "the loss or its gradient is not finite"
    if interval.count:
        loss = interval.loss / interval.count
        if progress.first_loss is None or progress.lowest_loss is None or progress.smoothed_loss is None:
            progress.first_loss = progress.lowest_loss = progress.smoothed_loss = loss
        if has_exploded(progress, loss):
            if weights_are_to_blame():
                trouble = f"the loss has exploded to {loss:.4g}"
            else:
                progress.lowest_loss = loss
        progress.lowest_loss = min(progress.lowest_loss, loss)
        # A plain mean at first, so that the first loss does not linger.
        weight = max(1 - _SMOOTHING_PER_STEP**interval.steps, min(1.0, 2 * interval.steps / progress.step))
        progress.smoothed_loss += weight * (loss - progress.smoothed_loss)
    progress.strikes = progress.strikes + 1 if trouble else 0
    # A checkpoint may hold weights that its last update ruined: only a whole interval after it can tell.
    if trouble:
        progress.trial_step = None
    elif progress.trial_step is not None and progress.trial_step <= progress.step - interval.steps:
        progress.good_step, progress.trial_step = progress.trial_step, None
    return trouble if progress.strikes > _STRIKES_ALLOWED else None
