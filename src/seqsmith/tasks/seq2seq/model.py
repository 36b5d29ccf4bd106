"""A trained sequence-to-sequence model: its results, how it predicts and scores, and its metrics."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, starmap, zip_longest
from typing import Any, NamedTuple, Self, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched, column, grouped
from seqsmith.data.sources import Data, as_source
from seqsmith.errors import DataError, ModelError, collect_warnings, warn
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.tasks.model import SCORE, Model, Score, takes_frames
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.seq2seq.data import Pair, PairReader
from seqsmith.tasks.seq2seq.images import as_input, locate
from seqsmith.tasks.seq2seq.settings import checked_search
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

References = Sequence[Sequence[str]]  # for each output, one or more that count as right
_Streams = list[list[str | None]]  # sacrebleu's layout: all first references, all second ones, and so on

_ORDERS = range(4)
_OUTPUTS_AT_ONCE = 256  # sacrebleu holds all their n-grams, which are hundreds of times the text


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

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict()
        alignment = fields.pop("alignment")
        return fields | ({"alignment": alignment._asdict()} if alignment else {})


NOTHING = Candidate("", 0.0, 0.0, False)  # the result for an empty input


class Prediction(NamedTuple):
    """The best candidate's fields, and all the candidates."""

    output: str
    logprob: float
    score: float
    truncated: bool
    alignment: Alignment | None
    n_best: list[Candidate]

    def to_json(self) -> dict[str, Any]:
        return self.n_best[0].to_json() | {"n_best": [candidate.to_json() for candidate in self.n_best]}


class Extent(NamedTuple):
    """The size of one input's search. All are 0 for an empty input."""

    positions: int  # of the source
    hypotheses: int  # the beam, or the samples
    length: int  # the most symbols in an output


_ALIGNMENT, _EXTENT = _core.Form(Alignment), _core.Form(Extent)
_PREDICTION = _core.Form(Prediction, alignment=_ALIGNMENT, n_best=_core.Form(Candidate, alignment=_ALIGNMENT))


class Seq2SeqModel(Model[_core.Seq2SeqModel, Seq2SeqSpec]):
    reader, native_type, spec_type = PairReader, _core.Seq2SeqModel, Seq2SeqSpec

    def __repr__(self) -> str:
        form = "{encoder_layers}+{layers}×{hidden} {arch}, {source_unit} to {target_unit}, {weights}"
        return f"<Seq2SeqModel: {form.format(**self.info())}>"

    def ensemble(self, *others: "Seq2SeqModel") -> Self:
        """A model that averages the probabilities of this one and the others, with this one's defaults."""
        native = self.native
        for other in others:
            if not isinstance(other, Seq2SeqModel):
                raise ModelError(f"an ensemble takes seq2seq models from seqsmith.load, not {other!r:.80}")
            native = native.with_member(other.native)
        return self._around(native)

    @overload
    def predict(self, inputs: str | os.PathLike[str], **settings: Any) -> Prediction: ...
    @overload
    def predict(self, inputs: Iterable[Any], **settings: Any) -> list[Prediction]: ...
    @takes_frames
    def predict(
        self, inputs: Any, *, prefix: str | Sequence[str] = "", alignments: bool = False, **settings: Any
    ) -> Prediction | list[Prediction]:
        """One prediction for each input: a text or, for a model of images, a path or a Pillow image.

        Outputs begin with `prefix`, which may be a list with one for each input. The other settings are those
        of `seqsmith predict --help`.
        """
        single, search = _is_single(inputs), checked_search(settings)
        sources = self._sources([inputs] if single else inputs)
        predictions = self._ask(
            self.native.predict, sources, _PREDICTION, prefix=prefix, alignments=bool(alignments), **search
        )
        return predictions[0] if single else predictions

    def extents(
        self, inputs: Sequence[Any], *, prefix: str | Sequence[str] = "", **settings: Any
    ) -> list[Extent]:
        """How large each input's search may grow in `predict`, without running the network."""
        return self._ask(
            self.native.measure, self._sources(inputs), _EXTENT, prefix=prefix, **checked_search(settings)
        )

    @overload
    def score(self, source: Any, target: str) -> Score: ...
    @overload
    def score(self, source: Iterable[tuple[Any, str]], *, start: int = 1) -> list[Score]: ...
    @takes_frames
    def score(self, source: Any, target: str | None = None, *, start: int = 1) -> Score | list[Score]:
        """The log-probability of a target given its source, or that of each (source, target) in a list.

        The end symbol counts. An empty source has one possible target, the empty one. Messages number the
        pairs from `start`.
        """
        if target is not None:
            return self.score([(source, target)])[0]

        pairs = [source] if _is_single(source) else list(source)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise DataError("give a source and a target, or a list of (source, target) pairs")
        sources = self._sources([own for own, _ in pairs], start)
        return self._ask(
            self.native.score,
            [(own, pair[1]) for own, pair in zip(sources, pairs, strict=True)],
            SCORE,
            start,
        )

    def evaluate(
        self,
        data: Data,
        *,
        encoding: str | None = None,
        format: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        prefix: str = "",
        **settings: Any,
    ) -> dict[str, float]:
        """Metrics on pairs, in any form that training takes. Any target of a source counts as right."""
        reading = Reading.recalled(
            self.file.header,
            encoding=encoding,
            format=format,
            source_column=source_column,
            target_column=target_column,
        )

        def source_of(pair: Pair) -> Any:
            return pair.source if self.spec.source else locate(pair.source, pair.file)

        groups = grouped(read_pairs(as_source(data), reading).items, source_of)
        search, sums, ngrams, warnings = checked_search(settings), Counter[str](), [], list[str]()
        for part in batched(groups, INPUTS_AT_ONCE):
            start, right = sums["outputs"] + 1, [column(own, "target") for own in part]
            sources = self._sources([source_of(own[0]) for own in part], start)
            with collect_warnings(warnings):
                predictions = self._ask(
                    self.native.predict, sources, _PREDICTION, start, prefix=prefix, **search
                )
            outputs = column(predictions, "output")
            sums.update(tallies(outputs, right, self.spec.target.tokens))
            ngrams.append(character_ngrams(outputs, right))
        for message in dict.fromkeys(warnings):
            warn(message)
        found = rates(sums)
        return {"bleu": found["bleu"], "chrf": chrf(ngrams), **found, "sources": sums["outputs"]}

    def _sources(self, items: Iterable[Any], start: int = 1) -> Iterable[Any]:
        if not (height := self.file.header["architecture"].get("image_height")):
            return items
        return [as_input(item, height, f"input {number:,}") for number, item in enumerate(items, start)]


def _is_single(given: object) -> bool:
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)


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
    """From 0 to 100."""
    from sacrebleu.metrics import BLEU

    matched, ngrams = ([int(sums[f"{name}_{order}"]) for order in _ORDERS] for name in ("matched", "ngrams"))
    bleu = BLEU.compute_bleu(matched, ngrams, int(sums["output_words"]), int(sums["reference_words"]), "exp")
    return {
        "bleu": min(float(bleu.score), 100.0),
        "sequence_error": 100 * sums["wrong"] / sums["outputs"],
        "token_error": 100 * sums["edits"] / sums["tokens"],
    }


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
