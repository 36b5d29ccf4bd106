"""Token-level smoothing: which symbols may stand for each target symbol, and how well."""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.errors import DataError, warn
from seqsmith.runtime.seq2seq_engine import Sequences
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.text.sides import Side
from seqsmith.text.units import UNKNOWN
from seqsmith.text.vectors import vectors_of

_WINDOW = 5
_CONTEXTS = 2000  # the commonest symbols, whose company describes all
_MOST_DIMENSIONS = 100
_SYMBOLS_COUNTED = 5_000_000
_ROWS_AT_ONCE = 1024


def read_vectors(path: Path, side: Side, encoding: str | None) -> Tensor:
    """[symbols, width] from GloVe's or word2vec's text format. Symbols that it lacks share one vector."""
    words = [symbol.strip() for symbol in side.vocabulary.symbols]
    wanted = {*words, *map(str.lower, words)}
    found = {word: vector.tolist() for word, vector in vectors_of(wanted, path, encoding).items()}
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
