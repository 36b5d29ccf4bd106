"""The automatic recipe of an edit transducer.

Little data needs few weights and many epochs, and the time that is left goes to more members. Much data gets
one member, as large as the time allows, and n-grams for what it has no time to learn by heart.
"""

import math
from typing import NamedTuple

from seqsmith.errors import SettingError
from seqsmith.tasks.seq2seq.corpus import PairCorpus
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings as Settings
from seqsmith.tasks.seq2seq.spec import Architecture
from seqsmith.tasks.speed import measure_speed, muon_operations, operations_per_symbol
from seqsmith.training.recipe import Resources, complete, with_defaults

# Candidates, as (units, encoder layers, the fewest symbols of data that suit them).
_SIZES = [(64, 1, 0), (96, 1, 0), (96, 2, 3e3), (128, 2, 3e3), (128, 3, 5e4), (160, 3, 1e5), (192, 3, 2e5)]
_SIZES += [(224, 3, 3e5), (256, 3, 1.5e6), (384, 3, 3e6), (512, 4, 1e7)]
_SYMBOLS_PER_WEIGHT = 5  # that a network must see to beat the next smaller one
_MOST_MEMBERS, _MOST_WEIGHTS = 8, 1.6e6  # of all members; each costs a prediction as much as the first
NGRAM_SYMBOLS, _NGRAMS = 2e4, 7  # on less data they add nothing
_EDITS_PER_SYMBOL = 1.15
_OVERHEAD_SECONDS, _GPU_OVERHEAD_SECONDS = 0.0008, 0.003  # of a step; the second for each member
_GPU_SYMBOLS = 4096  # in a batch that keeps one busy
_OPEN_SYMBOLS = 1.5e7  # with no budget, what all members together train on at most


class _Plan(NamedTuple):
    settings: Settings  # with the architecture and the batch chosen
    symbols: float  # that each member is expected to train on, counted as --batch-tokens does
    step_symbols: float
    weights: int  # of one member


def transducer_recipe(corpus: PairCorpus, given: Settings, resources: Resources) -> Settings:
    if not corpus.can_align:
        raise SettingError(
            "a transducer needs sources of text, with fewer or shorter pairs and fewer symbols than these; "
            "use --arch lstm or transformer"
        )
    size = float(corpus.train.sizes.sum())
    speed = None if resources.seconds is None else measure_speed(resources.device) * resources.processes
    given = with_defaults(given, arch="transducer", layers=1)

    def plan_for(units: int, depth: int, members: int) -> _Plan:
        settings = with_defaults(given, hidden=units, encoder_layers=depth, members=members)
        return _plan(corpus, with_defaults(settings, embedding=min(64, settings.hidden)), resources, speed)

    suited = [(units, depth) for units, depth, least in _SIZES if size >= least]
    plans = {shape: plan_for(*shape, 1) for shape in suited}
    enough, _ = _useful_symbols(corpus)
    affordable = [
        shape
        for shape, own in plans.items()
        if own.symbols >= min(_SYMBOLS_PER_WEIGHT * own.weights, enough / 2)
    ]
    shape = affordable[-1] if affordable else suited[0]
    plan = plans[shape]
    if given.steps is None and given.epochs is None:
        for members in range(2, min(_MOST_MEMBERS, int(_MOST_WEIGHTS / plan.weights)) + 1):
            if (larger := plan_for(*shape, members)).symbols >= enough:
                plan = larger
    return _with_the_rest(plan, corpus)


def _useful_symbols(corpus: PairCorpus) -> tuple[float, float]:
    """Past the first figure, another member brings more than training on. Past the second, nothing does."""
    size = float(corpus.train.sizes.sum())
    epochs = min(150 * (1200 / size) ** 0.55, 300)
    if not corpus.copies and size < 2e5:
        # A small lexicon is soon learnt by heart: a longer run would be at its best before the rate falls.
        return (symbols := max(0.55 * epochs, 30) * size), symbols
    return (symbols := max(epochs, 45) * size), 2 * symbols


def _plan(corpus: PairCorpus, settings: Settings, resources: Resources, speed: float | None) -> _Plan:
    size, is_cpu = float(corpus.train.sizes.sum()), resources.device.type == "cpu"
    shapes = Architecture.of(settings).shapes(*corpus.symbol_counts)
    matrices = [
        dims
        for name, dims in shapes.items()
        if len(dims) == 2
        and name.split(".")[1] == "0"
        and name.split(".")[2] not in ("source", "actions", "conditions")
    ]
    weights, (enough, most) = sum(map(math.prod, matrices)), _useful_symbols(corpus)
    units = settings.hidden * (settings.layers + settings.encoder_layers)
    work = _EDITS_PER_SYMBOL * operations_per_symbol(weights, units, 2 * len(corpus.target))
    symbols = min(enough, max(_OPEN_SYMBOLS / settings.members, 2 * size))
    for _ in range(3):  # the batch depends on the run's length, and that on the batch
        wanted = 1200 * (symbols / 4e6) ** 0.5 if symbols < 4e6 else 1200 * (symbols / 4e6) ** 0.3
        if not is_cpu and symbols > 1e6:
            wanted = max(wanted, _GPU_SYMBOLS * resources.processes)
        tokens = int(round(max(min(wanted, size / 5), 50), -1))
        shaped = settings if settings.batch else with_defaults(settings, batch_tokens=tokens)
        step_symbols = min(
            shaped.batch * size / len(corpus.train) if shaped.batch else shaped.batch_tokens, size
        )
        if settings.steps is not None:
            symbols = max(settings.steps, 1) * step_symbols
        elif settings.epochs is not None:
            symbols = settings.epochs * size
        elif speed and resources.seconds is not None:
            each = (work * step_symbols + muon_operations(matrices)) / speed + _GPU_OVERHEAD_SECONDS * (
                not is_cpu
            )
            steps = max(resources.seconds / (_OVERHEAD_SECONDS + settings.members * each), 1)
            symbols = min(steps * step_symbols, most)
    return _Plan(shaped, symbols, step_symbols, weights)


def _with_the_rest(plan: _Plan, corpus: PairCorpus) -> Settings:
    settings, size = plan.settings, float(corpus.train.sizes.sum())
    steps = plan.symbols / plan.step_symbols
    repetition = max(0.0, math.log2(plan.symbols / size / 1.5))  # doublings of the epochs past the first
    # Spelling out a long affix needs a steadier decoder than writing a phone for each letter does.
    has_affixes = corpus.copies and size > 4000
    dropout = min(0.0035 * repetition**3, 0.3 if has_affixes else 0.4)
    is_open = (settings.time, settings.steps, settings.epochs) == (None, None, None)
    settings = with_defaults(
        settings,
        optimizer="muon",
        dropout=round(dropout, 2),
        weight_dropout=round(max(dropout - 0.2, 0.0), 2),
        label_smoothing=0.1 if repetition > 2.5 and not has_affixes else 0.0,
        made_up=0.35 if corpus.copies and size < 1e5 else 0.0,
        ngrams=_NGRAMS if size >= NGRAM_SYMBOLS and not corpus.conditions else 0,
        # Few held-out pairs would pick an early model by chance.
        best_by="token-error" if len(corpus.valid or ()) >= 400 else "loss",
        step_limit=math.ceil(steps) if is_open else None,
    )
    if settings.time is not None:
        settings = with_defaults(
            settings, step_limit=math.ceil(_useful_symbols(corpus)[1] / plan.step_symbols)
        )
    if not settings.rates and settings.optimizer in ("muon", "adam", "adamw"):
        rate = 0.015 * min((3000 / steps) ** 0.25, 1) if settings.optimizer == "muon" else 0.005
        # Fine-tuning at the full rate would wipe out what the model knows, but new symbols must catch up.
        if settings.from_:
            settings = with_defaults(settings, adam_rate=float(f"{rate / 2:.2g}"))
        settings = with_defaults(settings, rate=float(f"{rate * (0.3 if settings.from_ else 1):.2g}"))
        settings = with_defaults(settings, adam_rate=float(f"{settings.rate / 2:.2g}"))
    if settings.optimizer in ("muon", "adamw"):
        settings = with_defaults(
            settings, weight_decay=round(min(0.04 + 60 / max(steps, 1) ** 0.8 * (repetition > 3.5), 0.3), 2)
        )
    validated = float(corpus.valid.sizes.sum()) if corpus.valid else 0
    between = max(min(plan.symbols / 8, 1e7), 60 * validated, 10 * plan.step_symbols)
    return complete(settings, steps, between / plan.step_symbols)
