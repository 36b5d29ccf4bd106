"""What `predict` returns for a sequence-to-sequence model, and how attention mends unknown words."""

import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from seqsmith.text.units import UNKNOWN, split_words


class Alignment(NamedTuple):
    source: list[str]  # the text of each symbol; empty for an image
    target: list[str]
    # [target symbols, source positions]. In text, the last position is the source's end.
    attention: list[list[float]]
    links: list[int]  # for each target symbol, the source symbol that it attends to most


class Candidate(NamedTuple):
    output: str
    logprob: float  # nats
    score: float  # what candidates are ranked by: `logprob` under the length penalty
    truncated: bool  # the output met the length limit, or the input was too long to read whole
    alignment: Alignment | None = None


NOTHING = Candidate("", 0.0, 0.0, False)  # the result for an empty input


class Prediction(NamedTuple):
    """The best candidate's fields, and all the candidates."""

    output: str
    logprob: float
    score: float
    truncated: bool
    alignment: Alignment | None
    n_best: list[Candidate]

    @classmethod
    def of(cls, candidates: list[Candidate]) -> "Prediction":
        return cls(*candidates[0], candidates)

    def to_json(self) -> dict[str, Any]:
        return _to_json(self.n_best[0]) | {"n_best": list(map(_to_json, self.n_best))}


class Extent(NamedTuple):
    """The size of one input's search. All are 0 for an empty input."""

    positions: int  # of the source
    hypotheses: int  # the beam, or the samples
    length: int  # the most symbols in an output


def _to_json(candidate: Candidate) -> dict[str, Any]:
    fields = candidate._asdict()
    del fields["alignment"]
    return fields | ({"alignment": candidate.alignment._asdict()} if candidate.alignment else {})


def align(source: list[str], target: list[str], attention: list[list[float]]) -> Alignment:
    # The source's end draws much attention, and stands for no symbol.
    links = [max(range(min(len(source) or len(row), len(row))), key=row.__getitem__) for row in attention]
    return Alignment(source, target, attention, links)


def copy_unknown(ids: Sequence[int], alignment: Alignment) -> Alignment:
    """Each unknown word becomes the whole source word in which its link lies."""
    text = "".join(alignment.source)
    words = split_words(text)
    word_starts, starts = ([0, *accumulate(map(len, pieces[:-1]))] for pieces in (words, alignment.source))
    target = list(alignment.target)
    for place, (symbol, link) in enumerate(zip(ids, alignment.links, strict=True)):
        if symbol == UNKNOWN:
            # Spaces, and the first bytes of a character, belong to the word that follows.
            letter = len(text) - len(text[starts[link] :].lstrip())
            target[place] = " " + words[bisect.bisect_right(word_starts, letter) - 1].strip()
    return alignment._replace(target=target)
