"""What taggers and segmenters share: a CRF over the encoder's scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from seqsmith import _core
from seqsmith.runtime.labelling.base import Floats, LabellingModel, finite, in_parts
from seqsmith.text.labelling.metrics import Tallies, label_tallies
from seqsmith.text.labelling.schemes import Chunk, chunks, is_marked
from seqsmith.text.labelling.tagged import Sentence

Path = tuple[list[str], list[float]]  # tags, and the marginal probability of each


class ChainModel(LabellingModel):
    def _prepare(self) -> None:
        self._is_marked = all(map(is_marked, self._spec.labels))
        scores = self._file.in_fp32("transitions")
        self._crf = _core.Crf(np.where(self._spec.legal_transitions(), scores, np.float32("-inf")))

    def tallies(self, examples: Sequence[Sentence]) -> Tallies:
        sums: Counter[str] = Counter()
        paths = in_parts(examples, None, lambda _, sentence: sentence.tokens, self._decode)
        for (found, _), (_, wanted, _) in zip(paths, examples, strict=True):
            sums.update(label_tallies(self._spans(found), self._spans(wanted)))
            sums.update({"tokens": len(found), "right_tags": sum(map(str.__eq__, found, wanted))})
        return dict(sums)

    def _spans(self, tags: Sequence[str]) -> list[Chunk]:
        if self._spec.scheme == "plain":
            return [Chunk(tag, place, place + 1) for place, tag in enumerate(tags)]
        # Among B-X and I-X, a stray LOC is not the last token of an OC.
        return chunks(tag if not self._is_marked or is_marked(tag) else f"S-{tag}" for tag in tags)

    def _decode(self, texts: Sequence[Sequence[str]]) -> list[Path]:
        return self._best_paths(texts, None)

    def _best_paths(
        self, texts: Sequence[Sequence[str]], constrain: Callable[[Sequence[str], Floats], None] | None
    ) -> list[Path]:
        """`constrain` may forbid tags, by setting a text's scores [tokens, tags] to -infinity."""
        ids, lengths = self._spec.features.encode(texts)
        scores = self._run(ids, lengths)
        bounds = list(pairwise([0, *accumulate(map(len, texts))]))
        if constrain:
            for text, (start, end) in zip(texts, bounds, strict=True):
                constrain(text, scores[start:end])
        path, confidences = finite(self._crf.decode(scores, lengths, self._threads))
        tags = list(map(self._spec.labels.__getitem__, path))
        return [(tags[start:end], confidences[start:end]) for start, end in bounds]
