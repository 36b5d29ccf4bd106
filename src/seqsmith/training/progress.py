"""All that a run remembers apart from tensors. A checkpoint holds it as JSON."""

from dataclasses import dataclass, field

from seqsmith.modelfile import TRAINING, ModelFile


@dataclass
class Progress:
    step: int = 0
    count: float = 0  # symbols, or whatever the task counts, trained on so far
    elapsed: float = 0  # seconds, over all the commands that worked on the run
    began: float = 0  # `elapsed` at the first step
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


def progress_of(checkpoint: ModelFile) -> Progress:
    return Progress(**checkpoint.header[TRAINING]["progress"])
