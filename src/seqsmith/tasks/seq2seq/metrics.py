"""Measures outputs against references. Rates run from 0 to 100."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, starmap, zip_longest

References = Sequence[Sequence[str]]  # for each output, one or more that count as right
_Streams = list[list[str | None]]  # sacrebleu's layout: all first references, all second ones, and so on

_ORDERS = range(4)
_OUTPUTS_AT_ONCE = 256  # sacrebleu holds all their n-grams, which are hundreds of times the text


def tallies(
    outputs: Sequence[str], references: References, tokens: Callable[[str], Sequence[str]]
) -> dict[str, int]:
    """Counts that add up over the parts of a data set."""
    from rapidfuzz.distance import Levenshtein
    from sacrebleu.metrics import BLEU

    # `force` silences its advice about text that looks tokenised.
    metric, sums = BLEU(force=True), Counter({"outputs": len(outputs)})
    for bleu in starmap(metric.corpus_score, _parts(outputs, references)):
        sums.update({"output_words": bleu.sys_len, "reference_words": bleu.ref_len})
        for order in _ORDERS:
            sums.update({f"matched_{order}": bleu.counts[order], f"ngrams_{order}": bleu.totals[order]})
    for output, right in zip(outputs, references, strict=True):
        written = tokens(output)
        edits, length = min((Levenshtein.distance(written, each), len(each)) for each in map(tokens, right))
        sums.update({"wrong": int(edits > 0), "edits": edits, "tokens": length})
    return dict(sums)


def rates(sums: Mapping[str, float]) -> dict[str, float]:
    from sacrebleu.metrics import BLEU

    matched, ngrams = ([int(sums[f"{name}_{order}"]) for order in _ORDERS] for name in ("matched", "ngrams"))
    bleu = BLEU.compute_bleu(matched, ngrams, int(sums["output_words"]), int(sums["reference_words"]), "exp")
    return {
        "bleu": min(float(bleu.score), 100.0),
        "sequence_error": 100 * sums["wrong"] / sums["outputs"],
        "token_error": 100 * sums["edits"] / sums["tokens"],
    }


def chrf(outputs: Sequence[str], references: References) -> float:
    from sacrebleu.metrics import CHRF

    metric = CHRF()  # these are the two halves of its corpus_score, whose result has no counts to add up
    counts = chain.from_iterable(starmap(metric._extract_corpus_statistics, _parts(outputs, references)))
    return float(metric._aggregate_and_compute(list(counts)).score)


def _parts(outputs: Sequence[str], references: References) -> Iterator[tuple[Sequence[str], _Streams]]:
    for first in range(0, len(outputs), _OUTPUTS_AT_ONCE):
        part = slice(first, first + _OUTPUTS_AT_ONCE)
        yield outputs[part], [list(stream) for stream in zip_longest(*references[part])]
