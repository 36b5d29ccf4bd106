"""The automatic recipe: every setting that was not given, from the data, the budget and the speed.

All follows from how many tokens the run is expected to train on. See docs/training.md.
"""

import math
from typing import Any, NamedTuple, TypeVar

from seqsmith.tasks.encoder.settings import EncoderSettings
from seqsmith.tasks.encoder.spec import Architecture, ChainSpec, EncoderSpec
from seqsmith.tasks.model import Longs
from seqsmith.tasks.speed import measure_speed, muon_operations
from seqsmith.training.recipe import Resources, complete, with_defaults

Settings = TypeVar("Settings", bound=EncoderSettings)

# Candidates, smallest first, as (embedding, units, layers).
_SIZES = [(32, 64, 1), (48, 128, 1), (64, 192, 1), (64, 256, 1), (96, 320, 2), (96, 448, 2), (128, 640, 2)]
_FILTER_SIZES = [(32, 32, 0), (48, 64, 0), (64, 96, 0), (96, 128, 0), (128, 192, 0), (192, 384, 0)]
# A word's nine features blur each other in a narrow sum. _FILTER_SIZES allows for that already.
_WORD_WIDENING = 2.5
# On a CPU, training holds each weight about eight times over, and every step passes through all of them.
# So the embedding is narrowed to keep the network this small.
_MOST_WEIGHTS, _NARROWEST = 5_500_000, 40
_FEWEST_STEPS = 400
_EFFICIENCY = 0.75
_OVERHEAD_SECONDS = 0.004
# An embedding's weight is read and written several times a step; that takes as long as this many operations.
_TABLE_COST = 200
_CRF_COST = 40


class Tuning(NamedTuple):
    """A task's own constants."""

    usual_epochs: float  # of 50,000 tokens
    widths: tuple[int, ...] = (2, 3, 4)
    most_dropout: float = 0.4
    repetition: float = 0.0  # of the data within one epoch, from 0 to 1
    most_units: float | None = None  # by default, from the size of the data


class _Plan(NamedTuple):
    settings: Any  # with the architecture and the batch chosen
    epochs: float  # that the run is expected to take
    steps_per_epoch: float


class Recipe:
    def __init__(
        self, spec: EncoderSpec, tuning: Tuning, sizes: Longs, valid_tokens: int, resources: Resources
    ) -> None:
        """`sizes` has each training example's tokens."""
        self.spec, self.tuning, self.resources = spec, tuning, resources
        self.examples, self.tokens, self.valid_tokens = len(sizes), float(sizes.sum()), valid_tokens
        self.is_chain = isinstance(spec, ChainSpec)
        self.speed = (
            0.0 if resources.seconds is None else measure_speed(resources.device) * resources.processes
        )

    def choose(self, given: Settings) -> Settings:
        if not self.is_chain:
            given = with_defaults(
                given, arch="lstm" if given.layers or given.weight_dropout else "cnn", pool="max"
            )
        given = with_defaults(given, arch="lstm")
        if given.arch == "cnn":
            sizes, fewest_units, most_units = _FILTER_SIZES, 64, 9.5 * self.tokens**0.31
        else:
            sizes, fewest_units, most_units = _SIZES, 192, 23.2 * self.tokens**0.2
        if self.tuning.most_units is not None:
            most_units = self.tuning.most_units
        plans = [
            self._plan(self._with_architecture(given, embedding, units, layers))
            for embedding, units, layers in sizes
            if units <= max(most_units, fewest_units)
        ]
        if self.speed:  # the largest that there is time for, or else the smallest
            plans[1:] = [plan for plan in plans if plan.epochs >= self._most_epochs(plan.steps_per_epoch) / 2]
        settings: Settings = self._with_the_rest(*plans[-1])
        return settings

    def _most_epochs(self, steps_per_epoch: float) -> float:
        """Past this, more passes only overfit."""
        usual = self.tuning.usual_epochs * math.pow(self.tokens / 5e4, -0.25)
        return max(usual, _FEWEST_STEPS / steps_per_epoch)

    def _with_architecture(self, settings: Settings, embedding: int, units: int, layers: int) -> Settings:
        if settings.arch != "cnn" and self.spec.features.unit == "word":
            embedding = round(embedding * _WORD_WIDENING)
        body = {"widths": self.tuning.widths} if settings.arch == "cnn" else {"layers": layers}
        settings = with_defaults(settings, hidden=units, **body)
        if self.resources.device.type == "cpu":
            wide = Architecture.of(with_defaults(settings, embedding=embedding))
            room = _MOST_WEIGHTS - sum(map(math.prod, wide.body_shapes(self.spec.vector_width).values()))
            embedding = min(embedding, max(room // len(self.spec.features) // 8 * 8, _NARROWEST))
        return with_defaults(settings, embedding=embedding)

    def _plan(self, settings: EncoderSettings) -> _Plan:
        tokens, resources = self.tokens, self.resources
        wanted = 600 * (tokens / 5e4) ** 0.2
        if not self.is_chain:  # an example has one label, however long it is
            wanted = max(wanted, 32 * tokens / self.examples)
        if self.speed and resources.device.type != "cpu":  # a small batch would leave a GPU idle
            wanted = max(wanted, min(4096 * resources.processes, tokens / 50))
        if not settings.batch:
            settings = with_defaults(settings, batch_tokens=int(round(max(min(wanted, tokens / 8), 20), -1)))
        batches = self.examples / settings.batch if settings.batch else tokens / settings.batch_tokens
        steps_per_epoch = max(batches, 1)
        epochs = self._most_epochs(steps_per_epoch)
        if settings.steps is not None:
            epochs = max(settings.steps, 1) / steps_per_epoch
        elif settings.epochs is not None:
            epochs = settings.epochs
        elif resources.seconds is not None:
            steps = max(resources.seconds / self._step_seconds(settings, tokens / steps_per_epoch), 1)
            epochs = min(epochs, steps / steps_per_epoch)
        return _Plan(settings, epochs, steps_per_epoch)

    def _step_seconds(self, settings: EncoderSettings, tokens: float) -> float:
        shapes = Architecture.of(settings).body_shapes(self.spec.vector_width).values()
        matrices = [shape for shape in shapes if len(shape) == 2]
        tags = len(self.spec.labels) if self.is_chain else 0
        per_token = 6 * sum(map(math.prod, matrices)) + tags * (6 * settings.hidden + _CRF_COST * tags)
        table = _TABLE_COST * len(self.spec.features) * settings.embedding
        work = per_token * tokens + muon_operations(matrices) + table
        return _OVERHEAD_SECONDS + work / (_EFFICIENCY * self.speed)

    def _with_the_rest(self, settings: Settings, epochs: float, steps_per_epoch: float) -> Settings:
        steps, chain = epochs * steps_per_epoch, self.is_chain
        repetition = min(math.log2(max(epochs, 1)) / 5 + self.tuning.repetition, 1)  # 1 at 32 epochs
        if settings.schedule is None and not settings.rates and epochs > 4:
            # A long average at the full rate overfits less than a long decay does.
            settings = with_defaults(settings, average=0.3 if chain else 0.15, decay=0.1 if chain else None)
        if settings.steps is None and settings.epochs is None:
            limit = math.ceil(self._most_epochs(steps_per_epoch) * steps_per_epoch)
            settings = with_defaults(settings, step_limit=limit)
        settings = with_defaults(
            settings,
            optimizer="muon",
            # With a small one, Adam moves the row of a rare feature as far as that of a common one.
            epsilon=5e-5 if chain else 1e-8,
            dropout=round(self.tuning.most_dropout * repetition, 2),
            weight_dropout=None if settings.arch == "cnn" else round(0.4 * repetition, 2),
            feature_dropout=round(0.03 + 0.12 * repetition, 2),
        )
        if not settings.rates and settings.optimizer in ("muon", "adam", "adamw"):
            rate = 0.01 if settings.optimizer == "muon" else 0.005
            # Fine-tuning at the full rate would wipe out what the model knows.
            settings = with_defaults(settings, rate=float(f"{rate * (0.3 if settings.from_ else 1):.2g}"))
            settings = with_defaults(settings, adam_rate=float(f"{settings.rate * (2 if chain else 1):.2g}"))
        if settings.optimizer in ("muon", "adamw"):
            settings = with_defaults(settings, weight_decay=round(0.1 * repetition, 2))
        # Validating an example costs about as much as training on it; this keeps it to a few percent.
        return complete(
            settings, steps, max(steps / 20, 5 * self.valid_tokens / self.tokens * steps_per_epoch, 10)
        )
