"""Sets a labelling model's answers beside the right ones, for a run's report."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from seqsmith.runtime.labelling.classifier import Classifier
from seqsmith.runtime.labelling.ranker import Ranker
from seqsmith.runtime.labelling.segmenter import Segmenter
from seqsmith.runtime.labelling.tagger import Tagger
from seqsmith.text.labelling.classified import Classified
from seqsmith.text.labelling.judged import Judged
from seqsmith.text.labelling.schemes import Chunk, chunks
from seqsmith.text.labelling.tagged import Sentence
from seqsmith.training.task import Outcome


def _tagged(model: Tagger, sentences: Sequence[Sentence]) -> Iterator[Outcome]:
    def spans(tags: Sequence[str]) -> list[Chunk]:
        plain = model.spec.scheme == "plain"
        return [Chunk(tag, place, place + 1) for place, tag in enumerate(tags)] if plain else chunks(tags)

    joint = " " if model.spec.features.unit == "word" else ""
    results = model.predict([sentence.tokens for sentence in sentences])
    for (tokens, tags, _), result in zip(sentences, results, strict=True):
        yield _differences(tokens, joint, spans(tags), spans(result.output))


def _segmented(model: Segmenter, sentences: Sequence[Sentence]) -> Iterator[Outcome]:
    def spans(words: Sequence[str]) -> list[Chunk]:
        return [Chunk("", *bounds) for bounds in pairwise([0, *accumulate(map(len, words))])]

    texts = ["".join(sentence.tokens) for sentence in sentences]
    for (tokens, tags, _), text, result in zip(sentences, texts, model.predict(texts), strict=True):
        wanted = ["".join(tokens[start:end]).replace(" ", "") for _, start, end in chunks(tags)]
        yield _differences("".join(wanted), "", spans(wanted), spans(result.output))._replace(given=text)


def _differences(tokens: Sequence[str], joint: str, wanted: list[Chunk], found: list[Chunk]) -> Outcome:
    """Only the spans that one side lacks: in a whole sentence they would be hard to find."""
    odd = set(wanted) ^ set(found)

    def spelt(spans: list[Chunk]) -> str:
        return " · ".join(
            joint.join(tokens[span.start : span.end]).strip() + (span.label and f"/{span.label}")
            for span in spans
            if span in odd
        )

    return Outcome(joint.join(tokens), spelt(wanted), spelt(found), len(odd))


def _classified(model: Classifier, examples: Sequence[Classified]) -> Iterator[Outcome]:
    results = model.predict([example.text for example in examples])
    for (text, labels, _), (label, probability, _) in zip(examples, results, strict=True):
        error = 0 if label in labels else 1 + probability  # the surer, the worse
        yield Outcome(text, " or ".join(labels), f"{label} ({probability:.0%})", error)


def _ranked(model: Ranker, queries: Sequence[Sequence[Judged]]) -> Iterator[Outcome]:
    for pairs in queries:
        if len({pair.relevant for pair in pairs}) < 2:
            continue  # no order can be wrong
        scores = [match.output for match in model.predict([pair[:2] for pair in pairs])]
        # Among equals the relevant ones come last, as they do for MRR.
        order = sorted(zip(scores, pairs, strict=True), key=lambda scored: (-scored[0], scored[1].relevant))
        above, right = next((place, pair) for place, (_, pair) in enumerate(order) if pair.relevant)
        wanted = f"{right.candidate} (ranked {above + 1:,} of {len(pairs):,})"
        yield Outcome(right.query, wanted, order[0][1].candidate, above)


OUTCOMES: dict[str, Callable[[Any, Any], Iterator[Outcome]]] = {
    "tagger": _tagged,
    "segmenter": _segmented,
    "classifier": _classified,
    "ranker": _ranked,
}
