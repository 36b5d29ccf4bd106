"""Tells a diverging run from a noisy one."""

from collections.abc import Callable
from typing import NamedTuple

from seqsmith.training.progress import Progress

_STRIKES_ALLOWED = 1
_SMOOTHING_PER_STEP = 0.99
# A model that is being fine-tuned may start at a loss near 0, which is no measure of an explosion.
_LEAST_EXPLOSION = 1.0


class Interval(NamedTuple):
    """Sums over the steps since they were last read. A skipped step adds only to `steps`."""

    loss: float
    count: float  # type: ignore[assignment]  # hides tuple.count
    gradient_norm: float
    updates: float
    steps: float
    skipped_examples: float
    extras: tuple[float, ...] = ()


def has_exploded(progress: Progress, loss: float, slack: float = 1) -> bool:
    """Above the lowest loss by all of the first. A hard stretch after an easy one can do that too."""
    if progress.first_loss is None or progress.lowest_loss is None:
        return False
    return loss > progress.lowest_loss + slack * max(abs(progress.first_loss), _LEAST_EXPLOSION)


def examine(progress: Progress, interval: Interval, weights_are_to_blame: Callable[[], bool]) -> str | None:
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
