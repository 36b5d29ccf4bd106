"""How much memory the native core takes to decode a source, and so which sources it may take together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from seqsmith.runtime.seq2seq_spec import Seq2SeqSpec

SOURCES_AT_ONCE = 1 << 18  # characters, or columns of pixels
GROUP_BYTES = 64 << 20  # of the sources that one thread decodes together
BYTES_IN_A_WEIGHT = 32  # of attention, as a float in a list


class Footprint(NamedTuple):
    """In bytes. It follows the buffers of native/seq2seq/ and native/search.cpp."""

    position: int  # of a source
    hypothesis: int
    symbol: int  # that a hypothesis has written

    @classmethod
    def of(cls, spec: Seq2SeqSpec) -> Self:
        a = spec.architecture
        if a.arch == "transformer":  # which keeps each step's queries, keys and values
            position = (6 + 2 * a.layers) * a.hidden + a.feed_forward
            state, kept = 4 * a.hidden + a.feed_forward, 3 * a.layers * a.hidden + 4
        else:
            position = (4 + a.layers) * a.hidden
            state, kept = 4 * a.embedding + (6 * a.layers + 8) * a.hidden, 0
        return cls(4 * position * max(a.bands, 1), 4 * (state + len(spec.target)), 4 * (kept + 2))

    @classmethod
    def total(cls, members: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*members, strict=True)))

    def size(self, positions: int, hypotheses: int, length: int) -> int:
        # Each hypothesis also has a weight of attention for each position.
        return positions * self.position + hypotheses * (
            self.hypothesis + 4 * positions + length * self.symbol
        )


def by_group_size(sizes: Sequence[int], most: int) -> dict[int, list[int]]:
    """The sources' places, under how many of them fit a group. A few large ones do not slow the rest."""
    places = defaultdict(list)
    for place, size in enumerate(sizes):
        fitting = max(GROUP_BYTES // size, 1)
        places[most if fitting >= most else 1 << fitting.bit_length() - 1].append(place)
    return places
