"""A trained sequence-to-sequence model: its results, how it predicts and scores, and its metrics."""

import bisect
import copy
import dataclasses
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, starmap, zip_longest
from typing import Any, NamedTuple, Self, overload

from seqsmith.data.cells import one_line
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched, column, grouped
from seqsmith.data.sources import Data, as_source, counted
from seqsmith.data.tokenizers import UNKNOWN, split_words
from seqsmith.errors import DataError, ModelError, SettingError, warn
from seqsmith.machine import INPUTS_AT_ONCE, in_chunks
from seqsmith.modelfile import ModelFile
from seqsmith.settings import flag
from seqsmith.tasks.model import NOT_FINITE, Model, Score, name_unseen, sampling_seed, takes_frames
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.seq2seq.data import Pair, PairReader
from seqsmith.tasks.seq2seq.images import locate
from seqsmith.tasks.seq2seq.search import (
    BYTES_IN_A_WEIGHT,
    GROUP_BYTES,
    SOURCES_AT_ONCE,
    Engine,
    Ensemble,
    Hypothesis,
    Request,
    as_input,
    encode_inputs,
    length_limit,
    native_engine,
)
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, SearchSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec, joined, positions_of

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


class Seq2SeqModel(Model):
    reader = PairReader
    spec: Seq2SeqSpec

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = Seq2SeqSpec.from_header(file.header)
        self.engine = native_engine(self.spec, file)
        # Attention always comes from this model alone, in the native core.
        self._ensemble = self._native = Ensemble([(self.spec, self.engine)], self.threads)

    def __repr__(self) -> str:
        form = "{encoder_layers}+{layers}×{hidden} {arch}, {source_unit} to {target_unit}, {weights}"
        return f"<Seq2SeqModel: {form.format(**self.info())}>"

    def with_engine(self, engine: Engine) -> Self:
        twin = super().with_engine(engine)
        twin._ensemble = Ensemble([(self.spec, engine), *self._ensemble.members[1:]], self.threads)
        return twin

    def ensemble(self, *others: "Seq2SeqModel") -> Self:
        """A model that averages the probabilities of this one and the others, with this one's defaults."""
        twin = copy.copy(self)
        for other in others:
            if not isinstance(other, Seq2SeqModel):
                raise ModelError(f"an ensemble takes seq2seq models from seqsmith.load, not {other!r:.80}")
            if other.spec.target != self.spec.target:
                raise ModelError(
                    "the models of an ensemble need the same target symbols; train them on the same data"
                )
            if other.spec.architecture.image_height != self.spec.architecture.image_height:
                raise ModelError("the models of an ensemble must all read text, or images of one height")
            twin._ensemble = Ensemble(twin._ensemble.members + other._ensemble.members, self.threads)
        return twin

    def info(self) -> dict[str, Any]:
        source, target = self.spec.source, self.spec.target
        details: dict[str, Any] = {"source_unit": "image"}
        if source:
            details = {
                "source_unit": source.unit,
                "source_symbols": len(source),
                "decompose": source.decompose,
            }
        details |= {"target_unit": target.unit, "target_symbols": len(target)}
        details["decoding"] = dict(self.file.header["decoding"])
        return self._info(self.spec.architecture.as_settings(), details)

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
        single = _is_single(inputs)
        items = [inputs] if single else list(inputs)
        prefixes = _as_prefixes(prefix, len(items))
        predictions = self._predict(items, prefixes, self._search_settings(settings), alignments)
        _warn_of_cuts(sum(prediction.truncated for prediction in predictions))
        return predictions[0] if single else predictions

    def _search_settings(self, settings: dict[str, Any]) -> SearchSettings:
        search = self.spec.decoding.updated(settings)
        if search.samples:
            search = dataclasses.replace(search, seed=sampling_seed(search.seed))
        elif search.seed is not None:
            warn(
                f"{flag('seed')} does nothing here, since a search draws nothing. "
                f"To draw at random, add {flag('sample')}"
            )
        return search

    def _predict(
        self,
        items: Sequence[Any],
        prefixes: Sequence[str],
        search: SearchSettings,
        alignments: bool,
        start: int = 1,
    ) -> list[Prediction]:
        draws = search.n_best if search.samples else 1
        asked = (
            (row, Request(source, self._encode_prefix(prefixes[row]), draw))
            for row, source in self._read(items, start)
            for draw in range(draws)
        )
        candidates: list[list[Candidate]] = [[] for _ in items]
        most = INPUTS_AT_ONCE * draws // search.n_best
        for part in in_chunks(asked, lambda entry: len(entry[1].source), SOURCES_AT_ONCE, most):
            rows, requests = zip(*part, strict=True)
            results = self._ensemble.search(requests, search, alignments)
            for row, own in zip(rows, self._spell(requests, results, search, alignments), strict=True):
                candidates[row] += own
        return [Prediction(*own[0], own) for own in (each or [NOTHING] for each in candidates)]

    def extents(
        self, inputs: Sequence[Any], *, prefix: str | Sequence[str] = "", **settings: Any
    ) -> list[Extent]:
        """How large each input's search may grow in `predict`, without running the network."""
        prefixes, search = _as_prefixes(prefix, len(inputs)), self.spec.decoding.updated(settings)
        extents = [Extent(0, 0, 0)] * len(inputs)
        if sources := dict(self._read(inputs)):
            encoded, _ = encode_inputs(self.spec, list(sources.values()))
            for row, positions in zip(sources, positions_of(encoded).tolist(), strict=True):
                length = length_limit(self.spec, search, positions, self._encode_prefix(prefixes[row]))
                extents[row] = Extent(positions, search.n_best if search.samples else search.beam, length)
        return extents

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

        scores: list[Score] = []

        def pairs() -> Iterator[tuple[int, Any, str]]:
            for number, pair in enumerate([source] if _is_single(source) else source, start):
                if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
                    raise DataError("give a source and a target, or a list of (source, target) pairs")
                yield number, as_input(self.spec, pair[0], f"input {number:,}"), one_line(pair[1])

        for part in in_chunks(
            pairs(), lambda pair: len(pair[1]) + len(pair[2]), SOURCES_AT_ONCE, INPUTS_AT_ONCE
        ):
            found = self._score([pair for pair in part if len(pair[1])])
            scores += (
                next(found) if len(own) else Score(-math.inf if text else 0.0, []) for _, own, text in part
            )
        return scores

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
        search, sums, ngrams = self._search_settings(settings), Counter[str](), []
        for part in batched(groups, INPUTS_AT_ONCE):
            sources, right = [source_of(own[0]) for own in part], [column(own, "target") for own in part]
            predictions = self._predict(
                sources, _as_prefixes(prefix, len(part)), search, False, sums["outputs"] + 1
            )
            outputs = column(predictions, "output")
            sums.update(
                tallies(outputs, right, self.spec.target.tokens), cut=sum(column(predictions, "truncated"))
            )
            ngrams.append(character_ngrams(outputs, right))
        _warn_of_cuts(sums["cut"])
        found = rates(sums)
        return {"bleu": found["bleu"], "chrf": chrf(ngrams), **found, "sources": sums["outputs"]}

    def _read(self, items: Iterable[Any], start: int = 1) -> Iterator[tuple[int, Any]]:
        """The inputs that are not empty, each after its index."""
        for row, item in enumerate(items):
            if len(source := as_input(self.spec, item, f"input {row + start:,}")):
                yield row, source

    def _encode_prefix(self, prefix: str) -> list[int]:
        if not prefix:
            return []
        target, text = self.spec.target, one_line(prefix)
        if text and target.unit == "char" and prefix.endswith(" "):  # other units begin with their space
            text += " "
        if unseen := target.unseen([text]):
            raise DataError(
                f"{name_unseen(unseen)} in a target, so no output can begin with {prefix!r:.80}", "prefix"
            )
        ids: list[int] = target.encode([text]).values.tolist()
        if len(ids) > MOST_SYMBOLS:
            raise DataError(
                f"the prefix has {len(ids) - 1:,} symbols; give fewer than {MOST_SYMBOLS:,}", "prefix"
            )
        return ids[:-1]

    def _spell(
        self,
        requests: Sequence[Request],
        results: list[list[Hypothesis]],
        settings: SearchSettings,
        alignments: bool,
    ) -> Iterator[list[Candidate]]:
        source, target = self.spec.source, self.spec.target
        copying = settings.copy_unknown and source is not None
        attentions = self._attentions(
            (request.source, ids)
            for request, found in zip(requests, results, strict=True)
            for ids, *_ in found
            if alignments or (copying and UNKNOWN in ids)
        )
        for request, found in zip(requests, results, strict=True):
            distinct: dict[str, Candidate] = {}
            for ids, logprob, score, cut in found:
                output, alignment, copies = target.decode(ids), None, copying and UNKNOWN in ids
                if alignments or copies:
                    read = source.pieces(request.source)[:MOST_SYMBOLS] if source else []
                    alignment = align(read, target.spell(ids), next(attentions))
                    if copies:
                        alignment = copy_unknown(ids, alignment)
                        output = joined(alignment.target)
                distinct.setdefault(
                    output, Candidate(output, logprob, score, cut, alignment if alignments else None)
                )
            yield list(distinct.values())[: settings.n_best]

    def _attentions(self, pairs: Iterable[tuple[Any, list[int]]]) -> Iterator[list[list[float]]]:
        """Of each output over its source."""
        most = GROUP_BYTES / BYTES_IN_A_WEIGHT
        for part in in_chunks(pairs, lambda pair: len(pair[0]) * len(pair[1]), most, INPUTS_AT_ONCE):
            sources, _ = encode_inputs(self.spec, [source for source, _ in part])
            for _, attention in self._native.follow([sources], [ids for _, ids in part], attention=True):
                yield attention

    def _score(self, pairs: Sequence[tuple[int, Any, str]]) -> Iterator[Score]:
        numbers, inputs, texts = zip(*pairs, strict=True)
        targets = self.spec.target.encode(texts)
        sources, cut = self._ensemble.encode(inputs)
        for number, was_cut, length in zip(numbers, cut, targets.lengths.tolist(), strict=True):
            if was_cut or length > MOST_SYMBOLS + 1:
                raise DataError(f"pair {number:,} has over {MOST_SYMBOLS:,} symbols on one side; split it")
        if UNKNOWN in targets.values:
            unseen = name_unseen(self.spec.target.unseen(texts))
            warn(f"{unseen} in a target; each is scored as the unknown symbol")
        for logprobs, _ in self._ensemble.follow(sources, [ids.tolist() for ids in targets.parts()]):
            if not math.isfinite(total := sum(logprobs)):
                raise ModelError(NOT_FINITE)
            yield Score(total, logprobs)


def _warn_of_cuts(count: int) -> None:
    if count:
        warn(
            f"cut {counted(count, 'result')}: the output met its limit ({flag('max_length')}), "
            f"or the input had over {MOST_SYMBOLS:,} symbols"
        )


def _as_prefixes(prefix: object, count: int) -> Sequence[str]:
    prefixes = [prefix] * count if isinstance(prefix, str) else prefix
    if (
        not isinstance(prefixes, Sequence)
        or len(prefixes) != count
        or not all(isinstance(text, str) for text in prefixes)
    ):
        raise SettingError("the prefix must be a string, or a list with a string for each input", "prefix")
    return prefixes


def _is_single(given: object) -> bool:
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)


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
    for step, (symbol, link) in enumerate(zip(ids, alignment.links, strict=True)):
        if symbol == UNKNOWN:
            # Spaces, and the first bytes of a character, belong to the word that follows.
            letter = len(text) - len(text[starts[link] :].lstrip())
            target[step] = " " + words[bisect.bisect_right(word_starts, letter) - 1].strip()
    return alignment._replace(target=target)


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
