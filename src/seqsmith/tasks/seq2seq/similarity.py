"""Token-level smoothing: which symbols may stand for each target symbol, and how well."""

import math
from collections.abc import Container
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.errors import DataError, warn
from seqsmith.runtime.seq2seq_engine import Sequences
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.text.decoding import read_lines
from seqsmith.text.sides import Side
from seqsmith.text.units import UNKNOWN

_WINDOW = 5
_CONTEXTS = 2000  # the commonest symbols, whose company describes all
_MOST_DIMENSIONS = 100
_SYMBOLS_COUNTED = 5_000_000
_ROWS_AT_ONCE = 1024
_LARGEST = float(np.finfo(np.float32).max)


def read_vectors(path: Path, side: Side, encoding: str | None) -> Tensor:
    """[symbols, width] from GloVe's or word2vec's text format. Symbols that it lacks share one vector."""
    words = [symbol.strip() for symbol in side.vocabulary.symbols]
    found = _vectors_of({*words, *map(str.lower, words)}, path, encoding)
    vectors = [found.get(word) or found.get(word.lower()) for word in words]
    if not any(vectors):
        raise DataError(
            f"{path} has a vector for none of the target's symbols. Give another, or drop --vectors"
        )
    if lacking := sum(
        vector is None for symbol, vector in enumerate(vectors) if symbol not in (UNKNOWN, side.end)
    ):
        warn(f"{path} has no vector for {lacking:,} of the {len(side) - 2:,} target symbols; those share one")
    shared = [1.0] * len(next(iter(found.values())))
    return torch.tensor([vector or shared for vector in vectors])


def _vectors_of(words: Container[str], path: Path, encoding: str | None) -> dict[str, list[float]]:
    """Other words' numbers are not parsed: a file may hold millions."""
    found: dict[str, list[float]] = {}
    width = width_line = 0
    for number, line in enumerate(read_lines(path, encoding), start=1):
        # Not split(): a word may hold a no-break space.
        fields = [field for field in line.replace("\t", " ").split(" ") if field]
        if not fields:
            continue
        if not width:
            width_line = number
            if len(fields) == 2 and all(map(str.isdecimal, fields)):  # word2vec's count and width
                width = int(fields[1])
                continue
            width = len(fields) - 1
        extra = len(fields) - 1 - width
        if extra > 0 and number > width_line and not _numbers([fields[extra]]):  # a word with spaces
            continue
        if not extra and number > width_line and fields[0] not in words:
            continue
        if extra or not (values := _numbers(fields[1:])):
            count = f"{width:,} numbers, as line {width_line:,} implies" if number > width_line else "numbers"
            raise DataError(
                f"{path}, line {number:,}: this is not a word followed by {count}. Mend or remove the line; "
                "spaces or tabs must separate the numbers, which are written like -0.25"
            )
        found.setdefault(fields[0], values)
    return found


def _numbers(fields: list[str]) -> list[float]:
    """None at all, unless every field is a number that fits in fp32."""
    try:
        values = list(map(float, fields))
    except ValueError:
        return []
    return values if all(abs(value) <= _LARGEST for value in values) else []


def learn_vectors(targets: Sequences, symbols: int) -> Tensor:
    """The main components of each symbol's positive mutual information with its neighbours."""
    ids = targets.values[:_SYMBOLS_COUNTED].astype(np.int64)
    line = np.repeat(np.arange(len(targets.lengths)), targets.lengths)[: len(ids)]
    contexts = min(symbols, _CONTEXTS)
    rank = np.argsort(np.argsort(-np.bincount(ids, minlength=symbols), kind="stable"))
    counts = np.zeros(symbols * contexts, np.float32)
    for distance in range(1, _WINDOW + 1):
        together = line[distance:] == line[:-distance]
        left, right = ids[:-distance][together], ids[distance:][together]
        for symbol, company in ((left, rank[right]), (right, rank[left])):
            np.add.at(counts, (symbol * contexts + company)[company < contexts], 1 / distance)
    together_counts = torch.from_numpy(counts).view(symbols, contexts)
    company_shares = together_counts.sum(dim=0) ** 0.75  # flattened, or rare company would count too much
    expected = together_counts.sum(dim=1, keepdim=True) * company_shares / company_shares.sum()
    information = (together_counts / expected).log().nan_to_num(0.0).clamp(min=0)
    _, directions = torch.linalg.eigh(information.T @ information)
    vectors: Tensor = information @ directions[:, -min(_MOST_DIMENSIONS, contexts) :]
    return vectors


def neighbour_table(
    vectors: Tensor, counts: NDArray[np.int64], end: int, settings: Seq2SeqSettings
) -> tuple[Tensor, Tensor]:
    """For each symbol, its likeliest stand-ins and their probabilities: both [symbols, neighbours].

    The end and the unknown symbol stand for themselves alone.
    """
    unit = torch.nn.functional.normalize(vectors.double(), dim=1)
    frequency = torch.from_numpy(counts).double().clamp(min=1)
    symbols = torch.arange(len(unit))
    special = (symbols == end) | (symbols == UNKNOWN)
    ids, probabilities = [], []
    for rows in symbols.split(_ROWS_AT_ONCE):
        itself = rows[:, None] == symbols
        cosine = (unit[rows] @ unit.T).masked_fill(itself, 1)
        ratio = frequency[rows, None] / frequency
        logits = (cosine - 1) / 2 / settings.token_temperature - settings.rare_promotion * ratio.minimum(
            1 / ratio
        )
        logits = logits.masked_fill((special[rows, None] | special) & ~itself, -math.inf)
        best = logits.topk(min(settings.neighbours, len(unit)), dim=1)
        ids.append(best.indices)
        probabilities.append(best.values.softmax(dim=1).float())
    return torch.cat(ids), torch.cat(probabilities)
