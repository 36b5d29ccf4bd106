"""A trained sequence-to-sequence model: predict, score and evaluate."""

import bisect
import copy
import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self, overload

from seqsmith import _core
from seqsmith.data.columns import recalled
from seqsmith.data.examples import one_line
from seqsmith.data.sources import Data, as_source, counted
from seqsmith.data.tokenizers import UNKNOWN, split_words, utf8
from seqsmith.errors import DataError, ModelError, SettingError, warn
from seqsmith.machine import INPUTS_AT_ONCE, in_runs
from seqsmith.modelfile import ModelFile
from seqsmith.settings import flag, parse_values
from seqsmith.tasks.model import NOT_FINITE, Model, Score, Sequences, name_unseen, sampling_seed
from seqsmith.tasks.seq2seq import metrics
from seqsmith.tasks.seq2seq.data import read_pairs
from seqsmith.tasks.seq2seq.images import locate
from seqsmith.tasks.seq2seq.search import (
    BYTES_IN_A_WEIGHT,
    GROUP_BYTES,
    SOURCES_AT_ONCE,
    Engine,
    Ensemble,
    Member,
    as_input,
    encode_inputs,
    native_engine,
)
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, SearchSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec, joined

_Found = tuple[list[int], float, float, bool]  # symbols, log-probability, score, whether it was cut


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


class Seq2SeqModel(Model):
    spec: Seq2SeqSpec
    engine: Engine

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = Seq2SeqSpec.from_header(file.header)
        self.engine = engine = native_engine(self.spec, file)
        self._team = Ensemble([Member(self.spec, engine, engine)], self.threads)

    def with_engine(self, engine: Engine) -> Self:
        twin = super().with_engine(engine)
        first, *others = self._team.members
        twin._team = Ensemble([first._replace(engine=engine), *others], self.threads)
        return twin

    def __repr__(self) -> str:
        form = "{encoder_layers}+{layers}×{hidden} {arch}, {source_unit} to {target_unit}, {weights}"
        return f"<Seq2SeqModel: {form.format(**self.info())}>"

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
            twin._team = Ensemble(twin._team.members + other._team.members, self._team.threads)
        return twin

    def info(self) -> dict[str, Any]:
        spec = self.spec
        details = {
            "source_unit": spec.source.unit if spec.source else "image",
            **(
                {"source_symbols": len(spec.source), "decompose": spec.source.decompose}
                if spec.source
                else {}
            ),
            "target_unit": spec.target.unit,
            "target_symbols": len(spec.target),
            "decoding": dict(self.file.header["decoding"]),
        }
        return self._info(spec.architecture.as_settings(), details)

    @overload
    def predict(self, inputs: str | os.PathLike[str], **settings: Any) -> Prediction: ...
    @overload
    def predict(self, inputs: Iterable[Any], **settings: Any) -> list[Prediction]: ...
    def predict(
        self, inputs: Any, *, prefix: str | Sequence[str] = "", alignments: bool = False, **settings: Any
    ) -> Prediction | list[Prediction]:
        """One prediction for each input: a text or, for a model of images, a path or a Pillow image.

        Outputs begin with `prefix`, which may be a list with one for each input. The other settings are those
        of `seqsmith predict --help`.
        """
        single = _is_single(inputs)
        items = [inputs] if single else list(inputs)
        prefixes, search = _as_prefixes(prefix, len(items)), self._settings(settings)
        if search.seed is not None and not search.samples:
            warn(
                f"{flag('seed')} does nothing here, since a search draws nothing. "
                f"To draw at random, add {flag('sample')}"
            )
        predictions: list[Prediction] = []
        for part in in_runs(self._as_inputs(items), len, SOURCES_AT_ONCE, INPUTS_AT_ONCE // search.n_best):
            first = len(predictions)
            predictions += self._predict(part, prefixes[first : first + len(part)], search, alignments)
        if cut := sum(prediction.truncated for prediction in predictions):
            warn(
                f"cut {counted(cut, 'result')}: the output met its limit ({flag('max_length')}), "
                f"or the input had over {MOST_SYMBOLS:,} symbols"
            )
        return predictions[0] if single else predictions

    def extents(
        self, inputs: Sequence[Any], *, prefix: str | Sequence[str] = "", **settings: Any
    ) -> list[Extent]:
        """How large each input's search may grow in `predict`, without running the network."""
        prefixes, search = _as_prefixes(prefix, len(inputs)), self._settings(settings)
        sources = list(self._as_inputs(inputs))
        places = [place for place, source in enumerate(sources) if len(source)]
        extents = [Extent(0, 0, 0)] * len(sources)
        if places:
            encoded, _ = encode_inputs(self.spec, [sources[place] for place in places])
            for place, positions in zip(places, encoded.positions.tolist(), strict=True):
                length = self._limit(positions, self._encode_prefix(prefixes[place]), search)
                extents[place] = Extent(positions, search.n_best if search.samples else search.beam, length)
        return extents

    @overload
    def score(self, source: Any, target: str) -> Score: ...
    @overload
    def score(self, source: Iterable[tuple[Any, str]], *, start: int = 1) -> list[Score]: ...
    def score(self, source: Any, target: str | None = None, *, start: int = 1) -> Score | list[Score]:
        """The log-probability of a target given its source, or that of each (source, target) in a list.

        The end symbol counts. An empty source has one possible target, the empty one. Messages number the
        pairs from `start`.
        """
        if target is not None:
            return self.score([(source, target)])[0]

        def checked(number: int, pair: Any) -> tuple[Any, str]:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
                raise DataError("give a source and a target, or a list of (source, target) pairs")
            return as_input(self.spec, pair[0], f"input {number:,}"), one_line(pair[1])

        pairs = (checked(*entry) for entry in enumerate([source] if _is_single(source) else source, start))
        scores: list[Score] = []
        for part in in_runs(pairs, lambda pair: sum(map(len, pair)), SOURCES_AT_ONCE, INPUTS_AT_ONCE):
            sources, targets = zip(*part, strict=True)
            scores += self._score(sources, targets, start - 1 + len(scores))
        return scores

    def evaluate(
        self,
        data: Data,
        *,
        encoding: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        **settings: Any,
    ) -> dict[str, float]:
        """Metrics on pairs, in any form that training takes. Any target of a source counts as right."""
        references: dict[Any, list[str]] = {}
        columns = recalled(self.file.header, source_column=source_column, target_column=target_column)
        for pair in read_pairs(as_source(data), encoding, *columns).items:
            source = pair.source if self.spec.source else locate(pair.source, pair.file)
            references.setdefault(source, []).append(pair.target)
        outputs = [prediction.output for prediction in self.predict(references, **settings)]
        right = list(references.values())
        rates = metrics.rates(metrics.tallies(outputs, right, self.spec.target.tokens))
        return {"bleu": rates["bleu"], "chrf": metrics.chrf(outputs, right), **rates, "sources": len(outputs)}

    def _settings(self, given: dict[str, Any]) -> SearchSettings:
        hashable = all(isinstance(value, int | float | str | None) for value in given.values())
        settings = (_resolved if hashable else _resolved.__wrapped__)(self.spec.decoding, **given)
        return (
            dataclasses.replace(settings, seed=sampling_seed(settings.seed)) if settings.samples else settings
        )

    def _as_inputs(self, items: Iterable[Any]) -> Iterator[Any]:
        return (as_input(self.spec, item, f"input {number:,}") for number, item in enumerate(items, 1))

    def _predict(
        self, inputs: Sequence[Any], prefixes: Sequence[str], settings: SearchSettings, alignments: bool
    ) -> list[Prediction]:
        draws = settings.n_best if settings.samples else 1
        asked = [(place, draw) for place, source in enumerate(inputs) if len(source) for draw in range(draws)]
        candidates: list[list[Candidate]] = [[] for _ in inputs]
        for part in in_runs(asked, lambda entry: len(inputs[entry[0]]), SOURCES_AT_ONCE, len(asked)):
            sources = [inputs[place] for place, _ in part]
            wishes = [(prefixes[place], draw) for place, draw in part]
            results = self._search(sources, wishes, settings, alignments)
            for (place, _), own in zip(
                part, self._spell(sources, results, settings, alignments), strict=True
            ):
                candidates[place] += own
        return [Prediction.of(own or [NOTHING]) for own in candidates]

    def _search(
        self,
        inputs: Sequence[Any],
        wishes: Sequence[tuple[str, int]],
        settings: SearchSettings,
        alignments: bool,
    ) -> list[list[_Found]]:
        """Each input's wish is its prefix, and which of its draws this is."""
        spec = self.spec
        sources, cut = self._team.encode(inputs)
        lengths = sources[0].positions.tolist()
        self._team.require_room(max(lengths), self._limit(max(lengths), [], settings), settings, alignments)
        sampling, wanted = None, settings.n_best
        if settings.samples:
            temperature = 1.0 if settings.temperature is None else settings.temperature
            sampling = _core.Sampling(
                temperature, settings.top_k or 0, settings.top_p or 1.0, settings.seed or 0, []
            )
        elif wanted > 1:  # other symbols may spell the same text
            wanted = min(2 * wanted, settings.beam)
        banned = [] if spec.target.unit == "word" else [UNKNOWN]
        search = _core.Search(
            settings.beam, wanted, settings.length_penalty, settings.no_repeat_ngram, banned, sampling
        )
        requests = []
        for source, positions, (prefix, draw) in zip(inputs, lengths, wishes, strict=True):
            forced = self._encode_prefix(prefix) if prefix else []
            limit = self._limit(positions, forced, settings)
            requests.append((limit, forced, _stream(source, draw) if sampling else 0))
        results: list[list[_Found]] = self._team.decode(
            sources,
            requests,
            lambda positions, request: self._team.footprint.size(positions, settings.beam, request[0]),
            lambda readings, *rest: _core.search(readings, search, *rest),
            settings.beam,
            settings.batch,
        )
        if not all(results):
            raise ModelError(NOT_FINITE)
        return [
            [(*found[:3], True) for found in own] if was_cut else own
            for own, was_cut in zip(results, cut, strict=True)
        ]

    def _limit(self, positions: int, forced: list[int], settings: SearchSettings) -> int:
        usual = self.spec.longest_output(positions) + len(forced)
        return usual if settings.max_length is None else settings.max_length

    def _encode_prefix(self, prefix: str) -> list[int]:
        target, text = self.spec.target, one_line(prefix)
        if text and target.unit == "char" and prefix.endswith(" "):  # other units begin with their space
            text += " "
        if unseen := target.unseen([text]):
            raise DataError(
                f"{name_unseen(unseen)} in a target, so no output can begin with {prefix!r:.80}", "prefix"
            )
        ids: list[int] = target.encode([text])[0].tolist()
        if len(ids) > MOST_SYMBOLS:
            raise DataError(
                f"the prefix has {len(ids) - 1:,} symbols; give fewer than {MOST_SYMBOLS:,}", "prefix"
            )
        return ids[:-1]

    def _spell(
        self, inputs: Sequence[Any], results: list[list[_Found]], settings: SearchSettings, alignments: bool
    ) -> Iterator[list[Candidate]]:
        source, target = self.spec.source, self.spec.target
        copying = settings.copy_unknown and source is not None

        def needs_attention(ids: list[int]) -> bool:
            return alignments or (copying and UNKNOWN in ids)

        attended = [
            (own, ids)
            for own, found in zip(inputs, results, strict=True)
            for ids, *_ in found
            if needs_attention(ids)
        ]
        most = GROUP_BYTES / BYTES_IN_A_WEIGHT
        runs = in_runs(attended, lambda pair: len(pair[0]) * len(pair[1]), most, len(attended))
        attentions = chain.from_iterable(map(self._team.attention, runs))
        for own, found in zip(inputs, results, strict=True):
            distinct: dict[str, Candidate] = {}
            for ids, logprob, score, cut in found:
                output, alignment = target.decode(ids), None
                if needs_attention(ids):
                    read = source.pieces(own)[:MOST_SYMBOLS] if source else []
                    alignment = align(read, target.spell(ids), next(attentions))
                    if copying and UNKNOWN in ids:
                        alignment = copy_unknown(ids, alignment)
                        output = joined(alignment.target)
                distinct.setdefault(
                    output, Candidate(output, logprob, score, cut, alignment if alignments else None)
                )
            yield list(distinct.values())[: settings.n_best]

    def _score(self, inputs: Sequence[Any], targets: Sequence[str], first: int) -> list[Score]:
        scores = [Score(-math.inf if target else 0.0, []) for target in targets]
        places = [place for place, source in enumerate(inputs) if len(source)]
        if not places:
            return scores
        side, texts = self.spec.target, [targets[place] for place in places]
        encoded = Sequences(*side.encode(texts))
        sources, cut = self._team.encode([inputs[place] for place in places])
        for place, was_cut, length in zip(places, cut, encoded.lengths.tolist(), strict=True):
            if was_cut or length > MOST_SYMBOLS + 1:
                raise DataError(
                    f"pair {first + place + 1:,} has over {MOST_SYMBOLS:,} symbols on one side; split it"
                )
        if UNKNOWN in encoded.values:
            warn(f"{name_unseen(side.unseen(texts))} in a target; each is scored as the unknown symbol")
        followed: list[tuple[list[float], Any]] = self._team.decode(
            sources,
            [ids.tolist() for ids in encoded.parts()],
            lambda positions, ids: self._team.footprint.size(positions, 1, len(ids)),
            lambda readings, outputs, *rest: _core.follow(readings, outputs, False, *rest),
        )
        for place, (logprobs, _) in zip(places, followed, strict=True):
            scores[place] = Score(sum(logprobs), logprobs)
            if not math.isfinite(scores[place].logprob):
                raise ModelError(NOT_FINITE)
        return scores


@functools.lru_cache(typed=True)  # parsing would be much of the time that one word takes
def _resolved(defaults: SearchSettings, /, **given: Any) -> SearchSettings:
    values = parse_values(SearchSettings, given)
    values.setdefault("n_best", 1)
    settings = dataclasses.replace(defaults, **values)
    if settings.samples:
        if values.get("sample") is False:
            raise SettingError(
                f"{flag('temperature')}, {flag('top_k')} and {flag('top_p')} are for sampling; "
                f"drop them, or leave {flag('sample')} on",
                "sample",
            )
        if values.get("beam", 1) > 1:
            raise SettingError(
                f"sampling has no beam; drop {flag('beam')}, or the settings that draw at random", "beam"
            )
        return dataclasses.replace(settings, beam=1)
    if settings.n_best <= settings.beam:
        return settings
    if "beam" in values:
        raise SettingError(
            f"{flag('n_best')} {settings.n_best} needs a {flag('beam')} "
            f"at least as wide, not {settings.beam}",
            "n_best",
        )
    return dataclasses.replace(settings, beam=settings.n_best)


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


def _stream(source: Any, draw: int) -> int:
    """By the input itself, so that its samples do not depend on its place among others."""
    content = utf8(source) if isinstance(source, str) else source.tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8, salt=draw.to_bytes(8)).digest())
