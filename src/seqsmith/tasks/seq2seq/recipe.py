"""The automatic recipe: every setting that was not given, from the data, the budget and the speed.

All follows from how many symbols the run is expected to train on. See docs/seq2seq.md.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seqsmith.tasks.seq2seq.corpus import PairCorpus
from seqsmith.tasks.seq2seq.objective import temperature_for
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT, FOR_ATTENTION, FOR_EDITS, POSITION_WIDTH
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings as Settings
from seqsmith.tasks.seq2seq.spec import STAGES, Architecture, positions_of
from seqsmith.tasks.seq2seq.transducer_recipe import transducer_recipe
from seqsmith.tasks.speed import measure_speed, muon_operations
from seqsmith.training.recipe import Resources, complete, with_defaults

# Candidates, smallest first, as (units, encoder layers, decoder layers).
_RECURRENT_SIZES = [(64, 1, 1), (96, 1, 1), *((units, 2, 2) for units in (96, 128, 160, 192, 256, 384, 512))]
_TRANSFORMER_SIZES = [(64, 2, 1), (96, 2, 2), (128, 2, 2), (128, 3, 3), (192, 3, 3), (256, 4, 3)]
_TRANSFORMER_SIZES += [(384, 6, 3), (512, 6, 6)]
# Width is paid for in steps: the best network sees about this many symbols for each weight.
_SYMBOLS_PER_WEIGHT = 3
# With fewer symbols than this in the data, a Transformer loses to a recurrent network.
_TRANSFORMER_SYMBOLS = 1e5
# Of the measured speed, what the many small operations of these networks leave.
_EFFICIENCY = 0.75
_OVERHEAD_SECONDS = 0.006
_GPU_SYMBOLS = 4096  # in a batch that keeps one busy
# Past this, more passes only overfit.
_MOST_EPOCHS = 200
# With no budget, validation is expected to stall after this many epochs or, if sooner, symbols.
_OPEN_EPOCHS, _OPEN_SYMBOLS = 60, 8e6
_REPLACED_SHARE = 0.1


class _Plan(NamedTuple):
    settings: Settings  # with the architecture and the batch chosen
    symbols: float  # that the run is expected to train on, counted as --batch-tokens does
    step_symbols: float
    weights: int


def choose_recipe(corpus: PairCorpus, given: Settings, resources: Resources) -> Settings:
    if given.arch == "transducer" or (given.arch is None and _suits_a_transducer(corpus, given)):
        return transducer_recipe(corpus, given, resources)
    size = float(corpus.train.sizes.sum())
    recurrent_asked = (
        given.input_feeding or given.weight_dropout or given.embedding not in (None, given.hidden)
    )
    suits = corpus.source is not None and corpus.target.has_sentences and size >= _TRANSFORMER_SYMBOLS
    transformer = given.heads or given.feed_forward or (suits and not recurrent_asked)
    given = with_defaults(given, arch="transformer" if transformer else "lstm")
    speed = None if resources.seconds is None else measure_speed(resources.device) * resources.processes
    # A wide network overfits little data faster than dropout can stop it.
    widest = (4.5 if given.arch == "transformer" else 8.2) * size**0.31
    sizes = _TRANSFORMER_SIZES if given.arch == "transformer" else _RECURRENT_SIZES
    plans = [
        _plan(corpus, _with_architecture(given, corpus, *candidate), resources, speed)
        for candidate in sizes
        if candidate[0] <= max(widest, sizes[0][0])
    ]
    affordable = [plan for plan in plans if plan.symbols >= _SYMBOLS_PER_WEIGHT * plan.weights]
    return _with_the_rest(affordable[-1] if affordable else plans[0], corpus)


def _suits_a_transducer(corpus: PairCorpus, given: Settings) -> bool:
    if any(getattr(given, name) for name in FOR_EDITS):
        return True
    sides = (corpus.source, corpus.target)
    if any(getattr(given, name) for name in FOR_ATTENTION) or any(
        not own or own.has_sentences for own in sides
    ):
        return False
    return corpus.can_align and corpus.aligner.keeps_order(corpus.train.sources, corpus.train.targets)


def _with_architecture(
    settings: Settings, corpus: PairCorpus, units: int, encoder_layers: int, layers: int
) -> Settings:
    if corpus.source is None:
        settings = with_defaults(settings, channels=16 if units < 384 else 32)
    if settings.arch == "transformer":
        whole = math.lcm(settings.heads or 1, 2)
        settings = with_defaults(settings, hidden=settings.embedding or math.ceil(units / whole) * whole)
        heads = max(
            count for count in range(1, max(settings.hidden // 32, 2) + 1) if settings.hidden % count == 0
        )
        settings = with_defaults(
            settings, embedding=settings.hidden, heads=heads, feed_forward=3 * settings.hidden
        )
    else:
        settings = with_defaults(settings, hidden=units)
        wide = corpus.source is None or max(len(corpus.source), len(corpus.target)) > 400
        settings = with_defaults(
            settings, embedding=min(max(64, settings.hidden // 32 * 16 * wide), settings.hidden)
        )
    # Whoever gives one depth for a Transformer means both.
    same_depth = settings.layers if settings.arch == "transformer" else None
    return with_defaults(settings, layers=layers, encoder_layers=same_depth or encoder_layers)


def _plan(corpus: PairCorpus, settings: Settings, resources: Resources, speed: float | None) -> _Plan:
    train, shape = corpus.train, Architecture.of(settings)
    size = float(train.sizes.sum())
    matrices = {name: dims for name, dims in shape.shapes(*corpus.symbol_counts).items() if len(dims) == 2}
    for name in ("source.weight", "conditions.weight"):  # only looked up
        matrices.pop(name, None)
    symbols = min(_OPEN_EPOCHS * size, max(_OPEN_SYMBOLS, 2 * size))
    for _ in range(3):  # the batch depends on the run's length, and that on the batch
        wanted = (1400 if settings.arch == "transformer" else 700) * (max(symbols, 1e5) / 4e6) ** 0.33
        if resources.seconds is not None and resources.device.type != "cpu":
            # A small batch would leave a GPU idle, but a large one may spend the epochs before the time.
            lasting = _MOST_EPOCHS * size * _OVERHEAD_SECONDS / max(resources.seconds, _OVERHEAD_SECONDS)
            wanted = max(wanted, min(_GPU_SYMBOLS * resources.processes, lasting))
        shaped = (
            settings
            if settings.batch
            else with_defaults(settings, batch_tokens=int(round(max(min(wanted, size / 8), 50), -1)))
        )
        step_symbols = min(shaped.batch * size / len(train) if shaped.batch else shaped.batch_tokens, size)
        if settings.steps is not None:
            symbols = max(settings.steps, 1) * step_symbols
        elif settings.epochs is not None:
            symbols = settings.epochs * size
        elif speed and resources.seconds is not None:
            work = _epoch_operations(corpus, settings, matrices) * step_symbols / size
            work += muon_operations(dims for name, dims in matrices.items() if name != "target.weight")
            steps = max(resources.seconds / (_OVERHEAD_SECONDS + work / (_EFFICIENCY * speed)), 1)
            symbols = min(steps * step_symbols, _MOST_EPOCHS * size)
    return _Plan(shaped, symbols, step_symbols, sum(map(math.prod, matrices.values())))


def _epoch_operations(
    corpus: PairCorpus, settings: Settings, matrices: Mapping[str, tuple[int, ...]]
) -> float:
    """Forward and backward: 6 each time that a weight is used."""
    bands = (settings.image_height or BAND_HEIGHT) // BAND_HEIGHT
    sources = float(positions_of(corpus.train.sources).sum()) * bands
    targets = float(corpus.train.targets.lengths.sum())
    targets *= 1 + settings.sequence_samples * (bool(settings.sequence_smoothing) and not settings.lazy)
    # These two work a step at a time.
    targets *= (1 + bool(settings.scheduled_sampling)) * (2 if settings.input_feeding else 1)
    uses = {
        name: sources if name.startswith(("source", "encoder", "decoder.keys")) else targets
        for name in matrices
    }
    uses["decoder.bridge.weight"] = len(corpus.train)
    pixels = float(BAND_HEIGHT * POSITION_WIDTH)
    for depth, stage in enumerate(STAGES):
        # With their pools, convolutions run at half the speed.
        uses[f"source.convolutions.{depth}.weight"] = 2 * sources * pixels
        pixels /= math.prod(stage.pool)
    return 6 * sum(uses[name] * math.prod(dims) for name, dims in matrices.items())


def _with_the_rest(plan: _Plan, corpus: PairCorpus) -> Settings:
    settings, size = plan.settings, float(corpus.train.sizes.sum())
    steps, transformer = plan.symbols / plan.step_symbols, settings.arch == "transformer"
    repetition = max(0.0, math.log2(plan.symbols / size / 1.5))  # doublings of the epochs past the first
    if corpus.source is None:
        settings = with_defaults(
            settings, augment=1.0, ctc=0.3 if settings.image_height == BAND_HEIGHT else 0.0
        )
        if settings.ctc:  # it runs on the host
            settings = dataclasses.replace(settings, graphs=False)
    dropout = min(0.04 * repetition, 0.3)
    if settings.schedule is None and not settings.rates and repetition > 2:
        settings = with_defaults(settings, average=0.08)
    if not corpus.valid and (settings.time, settings.steps, settings.epochs) == (None, None, None):
        settings = with_defaults(settings, step_limit=math.ceil(steps))  # no validation will end the run
    settings = with_defaults(
        settings,
        optimizer="muon",
        dropout=round(dropout, 2),
        weight_dropout=None if transformer else round(max(dropout - 0.12, 0.0), 2),
        label_smoothing=0.2 if repetition > 5 else 0.1,
        # On a small validation set, whole sequences are too coarse a count to pick by.
        best_by="bleu" if corpus.target.has_sentences else "token-error",
        step_limit=None if settings.time is None else math.ceil(_MOST_EPOCHS * size / plan.step_symbols),
    )
    if not settings.rates and settings.optimizer in ("muon", "adam", "adamw"):
        adam = 0.002 if transformer else 0.004
        rate = 0.015 * min((3000 / steps) ** 0.25, 1.5) if settings.optimizer == "muon" else adam
        # Fine-tuning at the full rate would wipe out what the model knows.
        settings = with_defaults(settings, rate=float(f"{rate * (0.3 if settings.from_ else 1):.2g}"))
        settings = with_defaults(settings, adam_rate=float(f"{settings.rate / 2:.2g}"))
    if settings.optimizer in ("muon", "adamw"):
        decay = 0.025 * repetition + 0.08 * min(max(repetition - 4.2, 0), 1.5)
        settings = with_defaults(settings, weight_decay=round(decay, 2))
    if settings.schedule in (None, "linear", "cosine", "inverse-sqrt") and not settings.rates:
        settings = with_defaults(settings, warmup=int(min(100, steps // 10)))
    settings = _with_smoothing(settings, corpus, plan)

    # Decoding a pair costs about as much as training on it; this keeps it to a few percent of the run.
    validated = float(corpus.valid.sizes.sum()) if corpus.valid else 0
    between = max(min(plan.symbols / 16, 1e7), 20 * validated, 10 * plan.step_symbols)
    return complete(settings, steps, between / plan.step_symbols)


def _with_smoothing(settings: Settings, corpus: PairCorpus, plan: _Plan) -> Settings:
    # A sigmoid is half way up at step k·ln(k); that is put at a third of the run.
    middle = max(plan.symbols / plan.step_symbols / 3, 3)
    ramp = round(middle / math.log(max(middle / math.log(middle), math.e)), 1)
    if settings.smoothing_schedule == "sigmoid":
        settings = with_defaults(settings, smoothing_ramp=ramp)
    if settings.scheduled_sampling and settings.sampling_schedule == "sigmoid":
        settings = with_defaults(settings, sampling_ramp=ramp)
    if not settings.sequence_smoothing:
        return settings
    pool = float(len(corpus.target) - 2)
    if settings.pool == "batch":  # the symbols that a batch is expected to hold
        counts = corpus.target_counts() * plan.step_symbols / corpus.train.sizes.sum()
        pool = float((1 - np.exp(-counts)).sum()) - 1
    return with_defaults(settings, sequence_temperature=round(temperature_for(_REPLACED_SHARE, pool), 4))
