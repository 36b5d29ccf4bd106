"""Error rates, BLEU and chrF, from counts that add up over the parts of a data set."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, starmap, zip_longest
from typing import Any

import numpy as np

from seqsmith.data.conditions import symbols_of
from seqsmith.tasks.calibration import BINS, surplus
from seqsmith.tasks.seq2seq.results import Prediction

Tokens = Callable[[str], Sequence[str]]
References = Sequence[Sequence[str]]  # for each output, one or more that count as right
_Streams = list[list[str | None]]  # sacrebleu's layout: all first references, all second ones, and so on

_ORDERS = range(4)
_OUTPUTS_AT_ONCE = 256  # sacrebleu holds all their n-grams, which are hundreds of times the text
_CONFUSIONS_SHOWN = 20


class Evaluation:
    """Any of a source's references counts as right. The best candidate is judged even if it is withheld."""

    def __init__(self, tokens: Tokens, n_best: int) -> None:
        self._tokens, self._n_best = tokens, n_best
        self._sums, self._confusions = Counter[str](), Counter[tuple[str, str]]()
        self._by_condition = defaultdict[str, Counter[str]](Counter)
        self._ngrams: list[list[int]] = []
        self._surplus, self._claimed = np.zeros(BINS), 0.0

    def add(
        self, predictions: Sequence[Prediction | None], references: References, conditions: Sequence[str]
    ) -> None:
        """None stands for an input that the model refused."""
        tokens, right = self._tokens, []
        outputs = [own.n_best[0].output if own else "" for own in predictions]
        self._sums.update(tallies(outputs, references, tokens))
        self._ngrams.append(character_ngrams(outputs, references))
        for own, output, targets, condition in zip(predictions, outputs, references, conditions, strict=True):
            wanted = list(map(tokens, targets))
            edits, nearest = _nearest(tokens(output), wanted)
            right.append(not edits)
            self._confuse(nearest, tokens(output))
            for symbol in {symbol for _, symbol in symbols_of(condition)} if condition else ():
                self._by_condition[symbol].update(
                    outputs=1, wrong=edits > 0, edits=edits, tokens=len(nearest)
                )
            if own:
                ranks = (
                    rank for rank, each in enumerate(own.n_best, start=1) if tokens(each.output) in wanted
                )
                self._sums.update([f"rank_{next(ranks, 0)}", own.origin])
                self._sums.update(
                    answered=own.output is not None, answered_wrong=own.output is not None and edits > 0
                )
        probabilities = [own.probability if own else 0.0 for own in predictions]
        self._claimed += sum(probabilities)
        self._surplus += surplus(probabilities, right)

    def scores(self, abstains: bool) -> dict[str, Any]:
        sums, found = self._sums, rates(self._sums)
        count = sums["outputs"]
        scores: dict[str, Any] = {
            **_error_rates(sums),
            "bleu": found["bleu"],
            "chrf": chrf(self._ngrams),
            "sources": count,
        }
        scores |= {
            "mean_probability": round(self._claimed / count, 6),
            "calibration_error": round(float(np.abs(self._surplus).sum() / count), 6),
        }
        if self._n_best > 1:
            within = np.cumsum([sums[f"rank_{rank}"] for rank in range(1, self._n_best + 1)]).tolist()
            shown = sorted({1, 2, 3, 5, 10, self._n_best}.intersection(range(self._n_best + 1)))
            scores |= {f"top_{rank}_accuracy": 100 * within[rank - 1] / count for rank in shown}
        if abstains:
            scores["coverage"] = 100 * sums["answered"] / count
            scores["answered_error"] = 100 * sums["answered_wrong"] / max(sums["answered"], 1)
        if sums["lexicon"]:
            scores["from_lexicon"] = sums["lexicon"]
        if self._by_condition:
            scores["per_condition"] = {
                name: _error_rates(own) | {"sources": own["outputs"]}
                for name, own in sorted(self._by_condition.items())
            }
        commonest = self._confusions.most_common(_CONFUSIONS_SHOWN)
        return scores | {
            "confusions": [
                {"wanted": wanted, "found": own, "count": times} for (wanted, own), times in commonest
            ]
        }

    def _confuse(self, wanted: Sequence[str], found: Sequence[str]) -> None:
        from rapidfuzz.distance import Levenshtein

        for edit in Levenshtein.editops(wanted, found):
            missed = "" if edit.tag == "insert" else wanted[edit.src_pos]
            self._confusions[missed, "" if edit.tag == "delete" else found[edit.dest_pos]] += 1


def _nearest(written: Sequence[str], wanted: Sequence[Sequence[str]]) -> tuple[int, Sequence[str]]:
    """The fewest edits, and the shortest reference that is so near."""
    from rapidfuzz.distance import Levenshtein

    return min(
        ((Levenshtein.distance(written, own), own) for own in wanted), key=lambda own: (own[0], len(own[1]))
    )


def _error_rates(sums: Mapping[str, float]) -> dict[str, float]:
    return {
        "sequence_error": 100 * sums["wrong"] / sums["outputs"],
        "token_error": 100 * sums["edits"] / sums["tokens"],
    }


def tallies(outputs: Sequence[str], references: References, tokens: Tokens) -> dict[str, int]:
    from sacrebleu.metrics import BLEU

    # `force` silences its advice about text that looks tokenised.
    metric, sums = BLEU(force=True), Counter({"outputs": len(outputs)})
    for bleu in starmap(metric.corpus_score, _parts(outputs, references)):
        sums.update({"output_words": bleu.sys_len, "reference_words": bleu.ref_len})
        for order in _ORDERS:
            sums.update({f"matched_{order}": bleu.counts[order], f"ngrams_{order}": bleu.totals[order]})
    for output, right in zip(outputs, references, strict=True):
        edits, nearest = _nearest(tokens(output), list(map(tokens, right)))
        sums.update({"wrong": int(edits > 0), "edits": edits, "tokens": len(nearest)})
    return dict(sums)


def rates(sums: Mapping[str, float]) -> dict[str, float]:
    """From 0 to 100."""
    from sacrebleu.metrics import BLEU

    matched, ngrams = ([int(sums[f"{name}_{order}"]) for order in _ORDERS] for name in ("matched", "ngrams"))
    bleu = BLEU.compute_bleu(matched, ngrams, int(sums["output_words"]), int(sums["reference_words"]), "exp")
    return {"bleu": min(float(bleu.score), 100.0), **_error_rates(sums)}


def character_ngrams(outputs: Sequence[str], references: References) -> list[int]:
    """With `chrf`, the two halves of sacrebleu's corpus_score, whose result has no counts to add up."""
    from sacrebleu.metrics import CHRF

    counts = chain.from_iterable(starmap(CHRF()._extract_corpus_statistics, _parts(outputs, references)))
    return list(map(sum, zip(*counts, strict=True)))


def chrf(ngrams: list[list[int]]) -> float:
    from sacrebleu.metrics import CHRF

    return float(CHRF()._aggregate_and_compute(ngrams).score)


def _parts(outputs: Sequence[str], references: References) -> Iterator[tuple[Sequence[str], _Streams]]:
    for first in range(0, len(outputs), _OUTPUTS_AT_ONCE):
        part = slice(first, first + _OUTPUTS_AT_ONCE)
        yield outputs[part], [list(stream) for stream in zip_longest(*references[part])]
