"""The automatic recipe: every setting that was not given, from the corpus, the budget and the speed.

All follows from how many symbols the run is expected to train on. See docs/lm.md.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from seqsmith.errors import warn
from seqsmith.tasks.lm.counting import MOST_SYMBOLS, frequencies
from seqsmith.tasks.lm.data import Corpus, Split
from seqsmith.tasks.lm.settings import LanguageModelSettings as Settings
from seqsmith.tasks.lm.spec import Architecture
from seqsmith.tasks.speed import measure_speed, muon_operations, operations_per_symbol, rows_in_parallel
from seqsmith.training.recipe import Resources, complete, with_defaults

# Unless --window says otherwise, a longer item is cut: all of an item's activations are held at once.
LONGEST_ITEM = 4096

# Candidates, smallest first, as (layers, units).
_SIZES = [(1, units) for units in (32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640)]
_SIZES += [(2, 512), (2, 640), (2, 768), (2, 1024), (3, 1024), (3, 1536)]
# Under --time, width is paid for in steps: the best network sees about this many symbols for each weight.
# Beside n-grams, which know much of what a wider one would learn first, it sees more.
_SYMBOLS_PER_WEIGHT, _SYMBOLS_PER_WEIGHT_WITH_NGRAMS = 12, 24
# Past this, more passes only overfit, however strong the dropout.
_MOST_EPOCHS = 60
_FEWEST_STEPS_IN_AN_EPOCH = 12
# With no budget, validation is expected to stall after this many epochs or, if sooner, symbols.
_OPEN_EPOCHS, _OPEN_SYMBOLS = 16, 3e7
# From this many symbols on, the output layer is a large share of the weights and of the work.
_LARGE_VOCABULARY = 400
# The activations of this many units × symbols stay in a CPU's last cache.
_CACHED_ACTIVATIONS = 1.2e6
# What a step costs whatever its size: the interpreter on a CPU, kernel launches on a GPU.
_CPU_OVERHEAD_SECONDS, _GPU_OVERHEAD_SECONDS = 0.0005, 0.0015
# A context whose symbols, taken one by one, carry more information than this seldom comes twice.
_CONTEXT_NATS, _MOST_ORDERS = 22, 12
_OPERATIONS_PER_ORDER = 10_000  # that take as long as a symbol's look-ups in the table


class _Plan(NamedTuple):
    settings: Settings  # with the architecture, the window and the batch chosen
    symbols: float  # that the run is expected to train on
    step_symbols: float
    weights: int
    affordable_weights: float


def choose_recipe(corpus: Corpus, given: Settings, resources: Resources, novelty: float = 1) -> Settings:
    """`novelty` is the share of the text in symbols that the starting weights have never seen."""
    if given.lines:
        longest = max(int(lengths.max()) for lengths in corpus.train.item_lengths())
        given = with_defaults(given, window=min(longest, LONGEST_ITEM))
    given = with_defaults(given, ngrams=_ngram_orders(corpus))
    # Processes on a CPU were measured with their own share of the threads.
    speed = None if resources.seconds is None else measure_speed(resources.device) * resources.processes
    # A wide network overfits a small corpus faster than dropout can stop it.
    widest = 8 * len(corpus.train.ids) ** 0.31
    plans = [
        _plan(corpus, _with_architecture(given, len(corpus.vocabulary), layers, units), resources, speed)
        for layers, units in _SIZES
        if units <= max(widest, _SIZES[0][1])
    ]
    affordable = [plan for plan in plans if plan.weights <= plan.affordable_weights]
    plan = affordable[-1] if affordable else plans[0]
    for name in ("window", "batch"):
        asked, used = getattr(given, name), getattr(plan.settings, name)
        if asked not in (None, used):
            warn(f"the corpus is too small for --{name} {asked}; using {used}")
    return _with_the_rest(plan, corpus, resources, novelty)


def _ngram_orders(corpus: Corpus) -> int:
    if len(corpus.vocabulary) > MOST_SYMBOLS:
        return 0
    shares = frequencies(corpus)
    entropy = -(shares * np.log(shares)).sum()
    return min(round(_CONTEXT_NATS / max(float(entropy), 1)), _MOST_ORDERS)


def _with_architecture(settings: Settings, vocabulary: int, layers: int, units: int) -> Settings:
    settings = with_defaults(
        settings, arch="lstm", layers=layers if settings.hidden is None else 1, hidden=units
    )
    settings = with_defaults(settings, tie=vocabulary >= _LARGE_VOCABULARY and settings.embedding != 0)
    width = max(32, settings.hidden // 64 * 16) if settings.tie else 64
    return with_defaults(settings, embedding=min(width, settings.hidden))


def _plan(corpus: Corpus, settings: Settings, resources: Resources, speed: float | None) -> _Plan:
    size, vocabulary, architecture = len(corpus.train.ids), len(corpus.vocabulary), Architecture.of(settings)
    symbols = min(_OPEN_EPOCHS * size, max(_OPEN_SYMBOLS, size))
    affordable = None
    shapes, operations = architecture.shapes(vocabulary), _operations(architecture, vocabulary)
    muon = muon_operations(dims for name, dims in shapes.items() if "layers" in name and len(dims) == 2)
    # Time steps follow one another, so only rows can fill a GPU or many cores. Without --time, the hardware
    # must not shape the result.
    least_rows = 1 if speed is None else resources.processes * rows_in_parallel(resources.device)
    for _ in range(3):  # the batch depends on the run's length, and that on the batch
        shaped = _with_batches(settings, corpus, symbols, least_rows)
        step_symbols = shaped.batch * _example_symbols(corpus.train, shaped)
        if settings.steps is not None:
            symbols = max(settings.steps, 1) * step_symbols
        elif settings.epochs is not None:
            symbols = settings.epochs * examples_per_epoch(corpus.train, shaped) * step_symbols / shaped.batch
        elif resources.seconds is not None and speed is not None:
            overhead = _CPU_OVERHEAD_SECONDS if resources.device.type == "cpu" else _GPU_OVERHEAD_SECONDS
            step_seconds = overhead + (step_symbols * operations + muon) / speed
            steps = max(resources.seconds / step_seconds, 1)
            symbols = min(steps * step_symbols, _MOST_EPOCHS * size)
            # Where the output layer takes most of the time, more units cost few steps.
            recurrent_share = _operations(architecture, 0) / operations
            per_weight = _SYMBOLS_PER_WEIGHT_WITH_NGRAMS if settings.ngrams else _SYMBOLS_PER_WEIGHT
            affordable = steps * step_symbols / per_weight / recurrent_share
    if affordable is None:  # width costs only patience: an epoch of a megabyte takes a CPU under a minute
        affordable = min(max(symbols / 3, 1e5), 5e5 * max(symbols / _OPEN_SYMBOLS, 1) ** 0.45)
    # Each row of an embedding learns from its own symbol alone, and costs little.
    weights = sum(math.prod(shape) for name, shape in shapes.items() if name != "embedding")
    return _Plan(shaped, symbols, step_symbols, weights, affordable)


def _operations(architecture: Architecture, symbols: int) -> float:
    looked_up = {"layers.0.input_weight"} | (set() if architecture.tie else {"embedding"})
    shapes = architecture.shapes(symbols).items()
    weights = sum(math.prod(dims) for name, dims in shapes if len(dims) == 2 and name not in looked_up)
    network = operations_per_symbol(weights, architecture.layers * architecture.hidden, symbols)
    return network + _OPERATIONS_PER_ORDER * architecture.ngrams


def examples_per_epoch(split: Split, settings: Settings) -> int:
    if split.starts is not None:
        return len(split.starts) - 1
    if settings.windows == "offsets":
        return len(split.ids) - settings.window
    return (len(split.ids) - 1) // settings.window


def _example_symbols(train: Split, settings: Settings) -> float:
    item = math.inf if train.starts is None else len(train.ids) / (len(train.starts) - 1)
    return min(item, settings.window)


def _with_batches(settings: Settings, corpus: Corpus, symbols: float, least_rows: int) -> Settings:
    """Longer runs take larger steps. Both the window and the batch shrink to fit a small corpus."""
    train, size = corpus.train, len(corpus.train.ids)
    wanted = 1250 * max(symbols / 2e6, 0.3) ** 0.4
    wanted /= 2 if len(corpus.vocabulary) >= _LARGE_VOCABULARY else 1
    window = 16 if size < 2000 else 32 if symbols < 5e6 else 48 if symbols < 1e8 else 96
    settings = with_defaults(settings, window=window)
    if not settings.lines:
        settings = dataclasses.replace(settings, window=min(settings.window, size - 1))
    example = _example_symbols(train, settings)
    rows = min(max(wanted / example, least_rows), size / _FEWEST_STEPS_IN_AN_EPOCH / example)
    # The kernels work on six rows at a time in each thread.
    settings = with_defaults(settings, batch=12 * round(rows / 12) if rows >= 12 else max(round(rows), 1))
    return dataclasses.replace(settings, batch=min(settings.batch, examples_per_epoch(train, settings)))


def _with_the_rest(plan: _Plan, corpus: Corpus, resources: Resources, novelty: float) -> Settings:
    settings, size = plan.settings, len(corpus.train.ids)
    steps = plan.symbols / plan.step_symbols
    # Doublings of the epochs past the first; a network too small to learn the text by heart needs less.
    repetition = max(0.0, math.log2(min(plan.symbols, 60 * plan.weights) / size / 1.2))
    # A network with more weights than the text has symbols needs more still.
    repetition += min(repetition, max(0.0, math.log2(plan.weights / size)))
    if settings.schedule is None and not settings.rates and repetition > 2:
        # Averaging quiets the noise as a decay does, so the rate can stay high for longer.
        settings = with_defaults(settings, average=0.06, decay=0.4)
    if not corpus.valid and (settings.time, settings.steps, settings.epochs) == (None, None, None):
        settings = with_defaults(settings, step_limit=math.ceil(steps))  # no validation will end the run
    settings = with_defaults(
        settings,
        optimizer="muon",
        dropout=round(min(0.06 * repetition, 0.4), 2),
        weight_dropout=round(min(max(0.09 * repetition - 0.16, 0.0), 0.06 * repetition, 0.7), 2),
        reset=round(settings.window / 640, 3) if settings.window < 640 else 1.0,
        valid_symbols=int(round(min(max(plan.symbols / 40, 2e4), 5e5), -3)),
        step_limit=None if settings.time is None else math.ceil(_MOST_EPOCHS * size / plan.step_symbols),
        accumulate=_microbatches(plan, resources),
    )
    if settings.optimizer == "muon" and not settings.rates:
        rate = 0.04 * min((900 / steps) ** 0.33, 1) * min(math.sqrt(plan.step_symbols / 1024), 1)
        # Fine-tuning at the full rate would wipe out what the model knows.
        rate *= 0.3 + 0.7 * novelty
        settings = with_defaults(settings, rate=float(f"{rate:.2g}"))
        # A tied embedding starts small, and its many rare rows have far to go.
        adam_rate = settings.rate * (1.3 if settings.tie else 1 / 3)
        settings = with_defaults(settings, adam_rate=float(f"{adam_rate:.2g}"))
    if settings.optimizer in ("muon", "adamw"):
        decay = max(0.01 * repetition, 0.03 * repetition - 0.12, 0.04 if steps > 700 else 0)
        settings = with_defaults(settings, weight_decay=round(decay, 2))

    # Validating a symbol costs a third of training on it; this keeps it to a few percent of the run.
    validated = min(settings.valid_symbols, len(corpus.valid.ids)) if corpus.valid else 0
    between = max(min(plan.symbols / 16, 2e7), 12 * validated, 10 * plan.step_symbols)
    return complete(settings, steps, between / plan.step_symbols)


def _microbatches(plan: _Plan, resources: Resources) -> int:
    """On a CPU a large batch runs faster, and in far less memory, a part at a time."""
    if resources.device.type != "cpu":
        return 1
    settings = plan.settings
    activations = plan.step_symbols / resources.processes * settings.hidden * settings.layers
    most = settings.batch // resources.processes // rows_in_parallel(resources.device)
    return max(1, min(round(activations / _CACHED_ACTIVATIONS), most))
