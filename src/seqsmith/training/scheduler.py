"""The budget, the learning rate along the way, and early stopping."""

import math

from seqsmith.training.progress import Progress
from seqsmith.training.settings import TrainingSettings

# Once validation stops improving, the rate decays over this share of the steps taken so far.
_EARLY_STOPPING_SHARE = 0.3
# A validation counts as a gain only if it lowers the loss, or the task's criterion, by this share. And by
# this amount, since a loss that is nearly 0 can halve for ever.
_LEAST_GAIN, _LEAST_AMOUNT = 0.002, 5e-4
# However little of --time the start-up leaves, training gets this share of it, and this many steps.
USUAL_LEAST_SHARE, FEWEST_STEPS = 0.5, 50


def training_seconds(budget: float, overhead: float, least_share: float = USUAL_LEAST_SHARE) -> float:
    return max(budget - overhead, least_share * budget)


def _is_gain(value: float, lowest: float) -> bool:
    return value < lowest - max(_LEAST_GAIN * abs(lowest), _LEAST_AMOUNT)


class Scheduler:
    def __init__(
        self, settings: TrainingSettings, steps_per_epoch: int, least_share: float = USUAL_LEAST_SHARE
    ) -> None:
        self.least_share = least_share
        self._settings, self._steps_per_epoch = settings, steps_per_epoch
        self.steps = (
            settings.steps if settings.epochs is None else math.ceil(settings.epochs * steps_per_epoch)
        )
        self.budget: float | None = self.steps if settings.time is None else settings.time
        if settings.time is not None:
            self.steps = settings.step_limit
        if not steps_per_epoch:
            self.steps = 0
        # Seconds kept back for the last validation, the last save and the exit.
        self.reserve = 0.0

    def share_done(self, progress: Progress) -> float:
        """From 0 to 1; 0 while no end is in sight."""
        shares = [
            progress.step / end if end else 1.0 for end in (self.steps, progress.last_step) if end is not None
        ]
        if self._settings.time is not None:
            allowed = training_seconds(self._settings.time, self.reserve + progress.began, self.least_share)
            shares.append(min((progress.elapsed - progress.began) / allowed, progress.step / FEWEST_STEPS))
        return min(max(shares, default=0.0), 1.0)

    def decay_is_due(self, progress: Progress) -> bool:
        settings = self._settings
        decays = settings.schedule in ("linear", "cosine") and self.budget is not None
        return (
            decays
            and progress.decay_from is None
            and progress.step >= settings.warmup
            and (self.share_done(progress) >= 1 - settings.decay)
        )

    def factor(self, progress: Progress) -> float:
        """What the peak rate is multiplied by at the next step."""
        warmup = min(1.0, (progress.step + 1) / max(self._settings.warmup, 1))
        return warmup * self._shape(progress.step) * self._decay(progress) * progress.rate_scale

    def note_validation(self, progress: Progress, loss: float) -> None:
        """Counts the validations with no gain, and cuts the rate on a plateau."""
        settings, lowest = self._settings, progress.lowest_valid
        if lowest is None or _is_gain(loss, lowest):
            progress.lowest_valid, progress.stale_validations = loss, 0
            return
        # An error rate often goes on falling after the loss has turned.
        criteria = [entry["criterion"] for entry in progress.history if "criterion" in entry]
        if len(criteria) > 1 and _is_gain(criteria[-1], min(criteria[:-1])):
            progress.stale_validations = 0
            return
        progress.stale_validations += 1
        if (
            settings.schedule == "plateau"
            and progress.stale_validations % math.ceil(settings.rate_period) == 0
        ):
            progress.rate_scale *= settings.rate_factor

    def early_stopping_is_due(self, progress: Progress) -> bool:
        patience = self._settings.patience or math.inf
        limit = (self.budget is None and self._settings.step_limit) or math.inf
        return progress.last_step is None and (
            progress.stale_validations >= patience or progress.step >= limit
        )

    def begin_early_stopping(self, progress: Progress) -> None:
        progress.last_step = progress.step + math.ceil(_EARLY_STOPPING_SHARE * progress.step)
        progress.closing_from = progress.step

    def _shape(self, step: int) -> float:
        settings, epoch = self._settings, step / self._steps_per_epoch
        match settings.schedule:
            case "inverse-sqrt":
                return min(1.0, math.sqrt(max(settings.warmup, 1) / (step + 1)))
            case "step":
                return settings.rate_factor ** math.floor(epoch / settings.rate_period)
            case "exponential":
                return settings.rate_factor**step
            case "list":
                assert settings.rates
                listed = min(int(epoch), len(settings.rates) - 1)
                return settings.rates[listed] / settings.rate * settings.rate_factor ** (int(epoch) - listed)
        return 1.0

    def _decay(self, progress: Progress) -> float:
        done = 0.0
        if progress.decay_from is not None and progress.decay_from < 1:
            done = (self.share_done(progress) - progress.decay_from) / (1 - progress.decay_from)
        if progress.last_step is not None:
            done = max(
                done, (progress.step - progress.closing_from) / (progress.last_step - progress.closing_from)
            )
        done = max(done, 0.0)
        return (1 + math.cos(math.pi * done)) / 2 if self._settings.schedule == "cosine" else 1 - done
