"""Stretches of a language model's text, with the scores of their symbols."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from seqsmith.runtime.lm_engine import Floats, Ids
from seqsmith.text.units import BYTE_SYMBOLS, SPLITTERS, UNKNOWN, utf8
from seqsmith.text.vocabulary import Vocabulary

Finish = Literal["stop", "length"]

# The most log-probabilities, positions times symbols, that one call to the engine writes.
SCORES_AT_ONCE = 1 << 18


class Piece(NamedTuple):
    """`symbols`, `logprobs` and `alternatives` run in step, and are empty unless they were asked for."""

    index: int  # type: ignore[assignment]  # which of the texts this belongs to
    text: str
    symbols: list[str]
    logprobs: list[float]  # the model's own, before any setting has changed them
    alternatives: list[dict[str, float]]  # the likeliest symbols at each place, best first
    finish: Finish | None  # set on a text's last piece
    written: int  # symbols drawn for this piece, with those of an item's end or of a stop string


def read_scores(
    table: Floats, ids: Ids, count: int, symbols: Sequence[str]
) -> tuple[list[float], list[dict[str, float]]]:
    """From table [positions, symbols]: each id's log-probability, and the `count` likeliest known symbols."""
    chosen = table[np.arange(len(ids)), ids].tolist()
    count = min(count, len(symbols) - 1)
    if not count:
        return chosen, [{} for _ in chosen]
    costs = -table[:, UNKNOWN + 1 :]
    best = np.sort(np.argpartition(costs, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(np.take_along_axis(costs, best, 1), axis=1, kind="stable")
    best = np.take_along_axis(best, order, 1) + UNKNOWN + 1
    return chosen, [
        {symbols[symbol]: value for symbol, value in zip(*row, strict=True)}
        for row in zip(best.tolist(), np.take_along_axis(table, best, 1).tolist(), strict=True)
    ]


def symbols_of(text: str, ids: Ids, vocabulary: Vocabulary) -> list[str]:
    """The symbols that `text` was cut into. Unknown ones keep their own text."""
    if vocabulary.unit == "char":
        return list(text)
    if vocabulary.unit == "byte":
        return [BYTE_SYMBOLS[value] for value in utf8(text)]
    if vocabulary.unit in SPLITTERS:
        return SPLITTERS[vocabulary.unit](text)
    return [vocabulary.symbols[symbol] for symbol in ids.tolist()]
