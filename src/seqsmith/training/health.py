"""Tells a diverging run from a noisy one."""

from typing import NamedTuple

from seqsmith.training.progress import Progress

_STRIKES_ALLOWED = 1
_SMOOTHING_PER_STEP = 0.99


class Interval(NamedTuple):
    """Sums over the steps since they were last read. A skipped step adds only to `steps`."""

    loss: float
    count: float
    gradient_norm: float
    updates: float
    steps: float
    skipped_examples: float


def examine(progress: Progress, interval: Interval) -> str | None:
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
        # Above the lowest loss by all of the first: no hard stretch of data does that for long.
        if loss > progress.lowest_loss + abs(progress.first_loss):
            trouble = f"the loss has exploded to {loss:.4g}"
        progress.lowest_loss = min(progress.lowest_loss, loss)
        # A plain mean at first, so that the first loss does not linger.
        weight = max(1 - _SMOOTHING_PER_STEP**interval.steps, min(1.0, 2 * interval.steps / progress.step))
        progress.smoothed_loss += weight * (loss - progress.smoothed_loss)
    progress.strikes = progress.strikes + 1 if trouble else 0
    return trouble if progress.strikes > _STRIKES_ALLOWED else None
