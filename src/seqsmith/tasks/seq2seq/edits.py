"""Pairs as edits: whether they copy and align, their actions, and the n-grams of those.

An action is 2 × the symbol that it writes, plus 1 if it then moves on. native/decode/edits.h has the rest.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import concatenated
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.seq2seq.spec import Side

COPY = 1
_ROUNDS = 12
_CELLS_AT_ONCE = 1_500_000  # a pair has one for each two of its symbols
_PAIRS_JUDGED = 1000
_MOST_GRAPHONES = 2_000_000  # that are counted; they make about 2 MB of n-grams


def spread(sources: Sequences, targets: Sequences, most: int | None = None) -> tuple[Sequences, Sequences]:
    """Pairs from all over the data, as many as can be aligned in a moment."""
    cells = int((sources.lengths * targets.lengths).sum())
    count = len(sources.lengths)
    rows = np.arange(0, count, max(-(-cells // _CELLS_AT_ONCE), -(-count // (most or count))))
    return sources.take(rows), targets.take(rows)


def are_copied(source: Side, target: Side, sources: Sequences, targets: Sequences) -> bool:
    """Whether most of a source comes again in its target, whatever its letters. Phones only share some."""
    shared = np.array(_core.shared_symbols(source.native, target.native))
    pairs = zip(*(own.parts() for own in spread(sources, targets, _PAIRS_JUDGED)), strict=True)
    seen, kept = np.zeros((2, len(shared)))
    for read, written in pairs:
        np.add.at(seen, read[:-1], 1)
        np.add.at(kept, read[:-1], np.isin(shared[read[:-1]], written[written != UNKNOWN]))
    is_never_kept = (kept < 0.05 * seen) & (seen >= 5)
    return bool(kept.sum() > 0.6 * seen.sum() and is_never_kept.sum() <= 0.1 * (seen >= 5).sum())


class Aligner:
    def __init__(
        self, source: Side, target: Side, copies: bool, sources: Sequences, targets: Sequences
    ) -> None:
        self._end, self._actions = target.end, 2 * len(target)
        self._shared = (
            _core.shared_symbols(source.native, target.native) if copies else [UNKNOWN] * len(source)
        )
        self._native = _core.Aligner(self._shared, len(target), target.end)
        sample = spread(sources, targets)
        for _ in range(_ROUNDS):
            self._native.refine(*sample[0], *sample[1])

    def align(self, sources: Sequences, targets: Sequences) -> Sequences:
        parts = zip(_in_blocks(sources), _in_blocks(targets), strict=True)
        return Sequences(*concatenated(self._native.align(*read, *written) for read, written in parts))

    def keeps_order(self, sources: Sequences, targets: Sequences) -> bool:
        """Whether most symbols have a counterpart in their place, and few one that stands elsewhere."""
        sources, targets = spread(sources, targets, _PAIRS_JUDGED)
        actions = self.align(sources, targets)
        places = positions_read(sources, actions)
        read = sources.values[places].astype(np.int64)
        written = np.where(actions.values == COPY, np.take(self._shared, read), actions.values // 2)
        writes = (written != self._end) & ~np.isin(places, np.cumsum(sources.lengths) - 1)
        together = Counter(zip(read[writes].tolist(), written[writes].tolist(), strict=True))
        occurrences, shares = np.bincount(sources.values), np.bincount(targets.values) / len(targets.values)
        chances = {pair: count / occurrences[pair[0]] for pair, count in together.most_common()[::-1]}
        counterpart = dict(chances.keys())
        is_linked = writes & [
            chances.get(pair, 0) >= max(0.02, 1.7 * shares[pair[1]])
            for pair in zip(read.tolist(), written.tolist(), strict=True)
        ]
        is_left = np.ones(len(sources.values), bool)
        is_left[places[is_linked]] = False
        unread = Sequences(np.where(is_left, sources.values, UNKNOWN), sources.lengths).parts()
        unwritten = Sequences(np.where(is_linked, self._end, written), actions.lengths).parts()
        crossed = sum(
            (Counter(map(counterpart.get, ours.tolist())) & Counter(theirs.tolist())).total()
            for ours, theirs in zip(unread, unwritten, strict=True)
        )
        possible = (np.minimum(sources.lengths, targets.lengths) - 1).sum()
        return bool(is_linked.sum() >= 0.6 * possible and crossed <= 0.12 * is_linked.sum())


def _in_blocks(sequences: Sequences) -> Iterator[Sequences]:
    edges = np.concatenate([[0], np.cumsum(sequences.lengths)])
    for first, end in pairwise([*range(0, len(sequences.lengths), 4096), len(sequences.lengths)]):
        yield Sequences(sequences.values[edges[first] : edges[end]], sequences.lengths[first:end])


def positions_read(sources: Sequences, actions: Sequences) -> Longs:
    """For each action, the place of its symbol among all the sources'."""
    moves = actions.values % 2
    places: Longs = np.cumsum(moves) - moves + np.repeat(np.arange(len(sources.lengths)), actions.lengths)
    return places


def count_graphones(sources: Sequences, actions: Sequences, owners: Longs, order: int) -> NDArray[np.uint8]:
    """`owners` numbers the sources, so that a word's variants count as one."""
    rows = np.arange(0, len(owners), -(-len(actions.values) // _MOST_GRAPHONES))
    sources, actions = sources.take(rows), actions.take(rows)
    read = sources.values[positions_read(sources, actions)]
    return np.frombuffer(_core.count_graphones(read, *actions, owners[rows], order), np.uint8)


def with_made_up_stems(
    sources: Longs,
    actions: Longs,
    letters: Sequence[int] | Longs,
    share: float,
    generator: np.random.Generator,
) -> Longs:
    """Both are [pairs, steps]. Draws from `letters` replace that share of those that are copied amid copies.

    The actions stay right, and a network cannot learn them by the stem.
    """
    moves = (actions % 2 == 1) & (actions >= 0)
    copies = np.pad(actions == COPY, ((0, 0), (1, 2)), constant_values=((0, 0), (True, False)))
    is_inner = copies[:, :-3] & copies[:, 1:-2] & copies[:, 2:-1] & copies[:, 3:]
    rows, steps = np.nonzero(is_inner & (generator.random(actions.shape) < share))
    changed = sources.copy()
    changed[rows, np.cumsum(moves, axis=1)[rows, steps] - 1] = generator.choice(letters, len(rows))
    return changed
