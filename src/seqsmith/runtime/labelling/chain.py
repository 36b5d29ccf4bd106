"""What taggers and segmenters share: a CRF over the encoder's scores."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.limits import require_memory
from seqsmith.runtime.common import Score
from seqsmith.runtime.labelling.base import Floats, LabellingModel, finite
from seqsmith.text.labelling.metrics import Tallies, label_tallies
from seqsmith.text.labelling.schemes import Chunk, chunks, is_marked
from seqsmith.text.labelling.tagged import Sentence

Path = tuple[list[str], list[float]]  # tags, and the marginal probability of each

# For each token: its text and results as Python objects; a score, and two numbers of the CRF's lattice.
BYTES_A_TOKEN, BYTES_A_TAG = 100, 20
_SURELY_FITTING = 500  # tokens


class ChainModel(LabellingModel):
    def _prepare(self) -> None:
        self._is_marked = all(map(is_marked, self._spec.labels))
        scores = self._file.in_fp32("transitions")
        self._transitions = np.where(self._spec.legal_transitions(), scores, np.float32("-inf"))
        self._crf = _core.Crf(self._transitions)

    def tallies(self, examples: Sequence[Sentence]) -> Tallies:
        sums: Counter[str] = Counter()
        paths = self._in_parts(examples, None, lambda _, sentence: sentence.tokens, self._decode)
        for (found, _), (_, wanted, _) in zip(paths, examples, strict=True):
            sums.update(label_tallies(self._spans(found), self._spans(wanted)))
            sums.update({"tokens": len(found), "right_tags": sum(map(str.__eq__, found, wanted))})
        return dict(sums)

    def _spans(self, tags: Sequence[str]) -> list[Chunk]:
        if self._spec.scheme == "plain":
            return [Chunk(tag, place, place + 1) for place, tag in enumerate(tags)]
        # Among B-X and I-X, a stray LOC is not the last token of an OC.
        return chunks(tag if not self._is_marked or is_marked(tag) else f"S-{tag}" for tag in tags)

    def _constrain(self, tokens: Sequence[str], scores: Floats) -> None:
        """May forbid tags, by setting a text's scores [tokens, tags] to -infinity."""

    def _scores(self, texts: Sequence[Sequence[str]]) -> tuple[Floats, NDArray[np.int64], list[slice]]:
        """Of texts that lie end to end; their lengths, and where each lies."""
        if (longest := max(map(len, texts), default=0)) > _SURELY_FITTING:
            require_memory(
                longest * (BYTES_A_TOKEN + BYTES_A_TAG * self._outputs),
                f"an input of {longest:,} tokens, with {self._outputs:,} tags to choose from,",
                "Split it into sentences or paragraphs",
            )
        ids, lengths = self._spec.features.encode(texts)
        scores = self._run(ids, lengths)
        places = [slice(*bounds) for bounds in pairwise([0, *accumulate(map(len, texts))])]
        for text, place in zip(texts, places, strict=True):
            self._constrain(text, scores[place])
        return scores, lengths, places

    def _decode(self, texts: Sequence[Sequence[str]]) -> list[Path]:
        scores, lengths, places = self._scores(texts)
        path, confidences = finite(self._crf.decode(scores, lengths, self._threads))
        tags = list(map(self._spec.labels.__getitem__, path))
        return [(tags[place], confidences[place]) for place in places]

    def _score(self, pairs: list[tuple[Sequence[str], list[int]]]) -> list[Score]:
        scores, _, places = self._scores([tokens for tokens, _ in pairs])
        finite(None if np.isnan(scores).any() or np.isposinf(scores).any() else scores)
        transitions = self._transitions.astype(np.float64)
        parts = (
            _given_the_earlier(scores[place], transitions, tags) if tags else []
            for (_, tags), place in zip(pairs, places, strict=True)
        )
        return [Score(sum(part, 0.0), part) for part in parts]


def _given_the_earlier(scores: Floats, transitions: NDArray[np.float64], tags: list[int]) -> list[float]:
    """Each tag's log-probability given the whole text and the tags before it, by the backward algorithm."""
    moves = np.exp(transitions[1:, 1:] - transitions.max())
    ahead = scores.astype(
        np.float64
    )  # [tokens, tags]: of all ways to the end, but for a constant in each row
    ahead[-1] += transitions[1:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        for step in range(len(tags) - 1, 0, -1):
            ahead[step - 1] += np.log(moves @ np.exp(ahead[step] - ahead[step].max()))
        options = ahead + transitions[np.array([-1, *tags[:-1]]) + 1, 1:]
        chosen = options[range(len(tags)), tags] - np.logaddexp.reduce(options, axis=1)
    logprobs: list[float] = np.where(np.isnan(chosen), -np.inf, chosen).tolist()
    return logprobs
