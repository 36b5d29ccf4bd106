"""A language model's loss on a text, and how much it copies from a corpus."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from seqsmith.data.sources import Source
from seqsmith.tasks.lm.data import Split, load_corpus
from seqsmith.tasks.lm.generation import Originals, Piece
from seqsmith.tasks.lm.settings import DEFAULT_NOVEL_SPAN
from seqsmith.tasks.lm.spec import Engine, Floats, Ids, LanguageModelSpec, Longs

_SYMBOLS_AT_ONCE = 1 << 18
_ITEMS_AT_ONCE = 1 << 13

# The arguments of one Engine.read: previous, states, ids and lengths.
_Reading = tuple[Ids, Floats | None, Ids, Longs]

_SAMPLE_ITEMS = 1000
_SAMPLE_TEXTS, _SAMPLE_LENGTH = 20, 1000
_DATA_SYMBOLS = 1 << 20


def load_text(spec: LanguageModelSpec, data: Source, encoding: str | None) -> Split:
    return load_corpus(
        data, lines=spec.lines, holdout=0, encoding=encoding, base=spec.vocabulary, frozen=True
    ).train


def evaluate(
    spec: LanguageModelSpec, engine: Engine, threads: int, text: Split, context: int | None
) -> dict[str, float]:
    if spec.lines:
        readings = _items(text, spec.start)
    elif context is None:
        readings = _one_stream(text, spec.start, engine.state_size)
    else:
        readings = _windows(text, min(context, len(text.ids)))

    nats, symbols, characters = 0.0, 0, 0
    decode = spec.vocabulary.decoder()
    for previous, states, ids, lengths in readings:
        log_probabilities = np.empty(len(ids), np.float32)
        engine.read(previous, states, ids, lengths, log_probabilities, threads)
        nats -= float(log_probabilities.sum(dtype=np.float64))
        symbols += len(ids)
        characters += len(decode(ids, False))
    loss = nats / symbols
    return {
        "loss": loss,
        "bits_per_char": nats / math.log(2) / max(characters, 1),
        "perplexity": math.exp(min(loss, 700)),
        "symbols": symbols,
    }


def _one_stream(text: Split, start: int, state_size: int) -> Iterator[_Reading]:
    previous, states = np.array([start], np.int32), np.zeros((1, state_size), np.float32)
    for first in range(0, len(text.ids), _SYMBOLS_AT_ONCE):
        ids = text.ids[first : first + _SYMBOLS_AT_ONCE].astype(np.int32)
        yield previous, states, ids, np.array([len(ids)], np.int64)


def _windows(text: Split, context: int) -> Iterator[_Reading]:
    """The last window may be shorter, so that every symbol but the first is predicted once."""
    span = max(_SYMBOLS_AT_ONCE // context, 1) * context
    for first in range(0, len(text.ids) - 1, span):
        ids = text.ids[first : first + span + 1].astype(np.int32)
        starts = np.arange(0, len(ids) - 1, context)
        yield ids[starts], None, ids[1:], np.diff(starts, append=len(ids) - 1)


def _items(text: Split, start: int) -> Iterator[_Reading]:
    assert text.starts is not None
    for first in range(0, len(text.starts) - 1, _ITEMS_AT_ONCE):
        starts = text.starts[first : first + _ITEMS_AT_ONCE + 1]
        ids = text.ids[starts[0] + 1 : starts[-1] + 1].astype(np.int32)
        yield np.full(len(starts) - 1, start, np.int32), None, ids, np.diff(starts)


def measure_copying(
    spec: LanguageModelSpec,
    compose: Callable[..., Iterator[Piece]],
    data: Split,
    originals: Originals,
    span: int | None,
) -> dict[str, float]:
    """Percentages of items or, for running text or with a `span`, of characters."""
    text = spec.vocabulary.decode(data.ids[:_DATA_SYMBOLS])
    count = _SAMPLE_ITEMS if spec.lines else _SAMPLE_TEXTS
    sample = [""] * count
    for piece in compose(count=count, seed=0, length=None if spec.lines else _SAMPLE_LENGTH):
        sample[piece.index] += piece.text

    def share(texts: Iterable[str]) -> float:
        if span or not spec.lines:
            return originals.copied(texts, span or DEFAULT_NOVEL_SPAN)
        found = [item in originals for item in texts]
        return 100 * sum(found) / max(len(found), 1)

    given = text.split("\n")[1:-1] if spec.lines else [text]
    return {"sample_copied": share(sample), "data_copied": share(given)}
