"""The automatic recipe: every setting that was not given, from the data, the budget and the speed.

All follows from how many tokens the run is expected to train on. See docs/training.md.
"""

import math
from typing import NamedTuple, TypeVar

from seqsmith.tasks.classifier.settings import ClassifierSettings
from seqsmith.tasks.encoder.settings import LabellingSettings, PooledSettings
from seqsmith.tasks.encoder.spec import Architecture, LabellingSpec
from seqsmith.tasks.encoder.task import Examples
from seqsmith.tasks.speed import measure_speed, muon_operations
from seqsmith.training.recipe import Resources, complete, with_defaults

Settings = TypeVar("Settings", bound=LabellingSettings)

# Candidates, smallest first, as (embedding, units, layers).
_SIZES = [(32, 64, 1), (48, 128, 1), (64, 192, 1), (64, 256, 1), (96, 320, 2), (96, 448, 2), (128, 640, 2)]
_FILTER_SIZES = [(32, 32, 0), (48, 64, 0), (64, 96, 0), (96, 128, 0), (128, 192, 0), (192, 384, 0)]
# A word's nine features blur each other in a narrow sum. _FILTER_SIZES allows for that already.
_WORD_WIDENING = 2.5
_USUAL_EPOCHS = {"tagger": 36, "segmenter": 28, "classifier": 24, "ranker": 5}  # of 50,000 tokens
_FEWEST_STEPS = 400
_EFFICIENCY = 0.75
_OVERHEAD_SECONDS = 0.004
# An embedding's weight is read and written several times a step; that takes as long as this many operations.
_TABLE_COST = 200
_CRF_COST = 40


class _Plan(NamedTuple):
    settings: LabellingSettings  # with the architecture and the batch chosen
    epochs: float  # that the run is expected to take
    steps_per_epoch: float


def choose_recipe(
    spec: LabellingSpec, train: Examples, valid: Examples | None, given: Settings, resources: Resources
) -> Settings:
    size = float(train.sizes.sum())
    if isinstance(given, PooledSettings):
        given = with_defaults(
            given, arch="lstm" if given.layers or given.weight_dropout else "cnn", pool="max"
        )
    given = with_defaults(given, arch="lstm")
    speed = None if resources.seconds is None else measure_speed(resources.device) * resources.processes
    sizes = _FILTER_SIZES if given.arch == "cnn" else _SIZES
    widest = 9.5 * size**0.31 if given.arch == "cnn" else 23.2 * size**0.2
    if spec.task == "ranker":  # it learns from the relevant pairs, and soon knows them by heart
        widest = 4.5 * float(train.sizes[train.columns["label"] > 0].sum()) ** 0.31
    plans = [
        _plan(spec, train, _with_architecture(given, spec, *candidate), resources, speed)
        for candidate in sizes
        if candidate[1] <= max(widest, sizes[1 if given.arch == "cnn" else 2][1])
    ]
    affordable = [
        plan for plan in plans if plan.epochs >= 0.5 * _most_epochs(spec, size, plan.steps_per_epoch)
    ]
    plan = affordable[-1] if affordable and speed else plans[-1] if not speed else plans[0]
    settings: Settings = _with_the_rest(plan, spec, train, valid)  # type: ignore[assignment]
    return settings


def _most_epochs(spec: LabellingSpec, size: float, steps_per_epoch: float) -> float:
    """Past this, more passes only overfit."""
    usual = _USUAL_EPOCHS[spec.task] * math.pow(size / 5e4, -0.25)
    return max(usual, _FEWEST_STEPS / steps_per_epoch)


def _with_architecture(
    settings: Settings, spec: LabellingSpec, embedding: int, units: int, layers: int
) -> Settings:
    if settings.arch == "cnn":
        widths = (2, 3) if spec.task == "ranker" else (2, 3, 4)
        return with_defaults(settings, embedding=embedding, hidden=units, widths=widths)
    widening = _WORD_WIDENING if spec.features.unit == "word" else 1
    return with_defaults(settings, embedding=round(embedding * widening), hidden=units, layers=layers)


def _plan(
    spec: LabellingSpec,
    train: Examples,
    settings: LabellingSettings,
    resources: Resources,
    speed: float | None,
) -> _Plan:
    size = float(train.sizes.sum())
    wanted = 600 * (size / 5e4) ** 0.2
    if spec.task in ("classifier", "ranker"):  # an example has one label, however long it is
        wanted = max(wanted, 32 * size / len(train))
    if speed and resources.device.type != "cpu":  # a small batch would leave a GPU idle
        wanted = max(wanted, min(4096 * resources.processes, size / 50))
    if not settings.batch:
        settings = with_defaults(settings, batch_tokens=int(round(max(min(wanted, size / 8), 20), -1)))
    steps_per_epoch = max(len(train) / settings.batch if settings.batch else size / settings.batch_tokens, 1)
    epochs = _most_epochs(spec, size, steps_per_epoch)
    if settings.steps is not None:
        epochs = max(settings.steps, 1) / steps_per_epoch
    elif settings.epochs is not None:
        epochs = settings.epochs
    elif speed and resources.seconds is not None:
        shapes = Architecture.of(settings).body_shapes(spec.vector_width).values()
        matrices = [shape for shape in shapes if len(shape) == 2]
        token = 6 * sum(map(math.prod, matrices))
        if spec.task in ("tagger", "segmenter"):
            token += len(spec.labels) * (6 * settings.hidden + _CRF_COST * len(spec.labels))
        work = (
            token * size / steps_per_epoch
            + muon_operations(matrices)
            + _TABLE_COST * len(spec.features) * settings.embedding
        )
        steps = max(resources.seconds / (_OVERHEAD_SECONDS + work / (_EFFICIENCY * speed)), 1)
        epochs = min(epochs, steps / steps_per_epoch)
    return _Plan(settings, epochs, steps_per_epoch)


def _with_the_rest(
    plan: _Plan, spec: LabellingSpec, train: Examples, valid: Examples | None
) -> LabellingSettings:
    settings, size = plan.settings, float(train.sizes.sum())
    steps = plan.epochs * plan.steps_per_epoch
    repetition = min(max(math.log2(max(plan.epochs, 1)) / 5, 0), 1)  # 1 at 32 epochs
    if spec.task == "ranker":  # each query comes with many candidates, so even one epoch repeats it
        repetition = min(repetition + 0.5, 1)
    chain = not isinstance(settings, PooledSettings)
    if settings.schedule is None and not settings.rates and plan.epochs > 4:
        # A long average at the full rate overfits less than a long decay does.
        settings = with_defaults(settings, average=0.3 if chain else 0.15, decay=0.1 if chain else None)
    settings = with_defaults(
        settings,
        optimizer="muon",
        # With a small one, Adam moves the row of a rare feature as far as that of a common one.
        epsilon=5e-5 if chain else 1e-8,
        dropout=round((0.5 if spec.task == "ranker" else 0.4) * repetition, 2),
        weight_dropout=None if settings.arch == "cnn" else round(0.4 * repetition, 2),
        feature_dropout=round(0.03 + 0.12 * repetition, 2),
        step_limit=None
        if settings.steps is not None or settings.epochs is not None
        else math.ceil(_most_epochs(spec, size, plan.steps_per_epoch) * plan.steps_per_epoch),
    )
    if isinstance(settings, ClassifierSettings):
        settings = with_defaults(settings, label_smoothing=0.05)
    if not settings.rates and settings.optimizer in ("muon", "adam", "adamw"):
        rate = 0.01 if settings.optimizer == "muon" else 0.005
        # Fine-tuning at the full rate would wipe out what the model knows.
        settings = with_defaults(settings, rate=float(f"{rate * (0.3 if settings.from_ else 1):.2g}"))
        settings = with_defaults(settings, adam_rate=float(f"{settings.rate * (2 if chain else 1):.2g}"))
    if settings.optimizer in ("muon", "adamw"):
        settings = with_defaults(settings, weight_decay=round(0.1 * repetition, 2))
    # Validating an example costs about as much as training on it; this keeps it to a few percent of the run.
    between = max(
        steps / 20, 5 * (float(valid.sizes.sum()) if valid else 0) / size * plan.steps_per_epoch, 10
    )
    return complete(settings, steps, between)
