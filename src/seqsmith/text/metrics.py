"""Measures outputs against references. Rates run from 0 to 100."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

References = Sequence[Sequence[str]]  # for each output, one or more that count as right

_ORDERS = range(4)


def tallies(
    outputs: Sequence[str], references: References, tokens: Callable[[str], Sequence[str]]
) -> dict[str, int]:
    """Counts that add up over the parts of a data set."""
    from rapidfuzz.distance import Levenshtein
    from sacrebleu.metrics import BLEU

    # `force` silences its advice about text that looks tokenised.
    bleu = BLEU(force=True).corpus_score(outputs, _as_streams(references))
    sums = Counter({"outputs": len(outputs), "output_words": bleu.sys_len, "reference_words": bleu.ref_len})
    for order in _ORDERS:
        sums[f"matched_{order}"], sums[f"ngrams_{order}"] = bleu.counts[order], bleu.totals[order]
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

    return float(CHRF().corpus_score(outputs, _as_streams(references)).score)


def _as_streams(references: References) -> list[list[str | None]]:
    """Sacrebleu's layout: all first references, all second ones, and so on."""
    return [list(stream) for stream in zip_longest(*references)]
