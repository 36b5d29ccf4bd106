"""A trained sequence-to-sequence model: how it predicts, scores and is evaluated."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, overload

import numpy as np

from seqsmith import _core
from seqsmith.data.conditions import columns_of, symbols_of
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading, Tally
from seqsmith.data.scratch import batched, column, grouped
from seqsmith.data.sources import Data, as_source
from seqsmith.errors import DataError, ModelError, collect_warnings, warn
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.model import SCORE, Model, Score, takes_frames
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.seq2seq.data import Pair, PairReader, input_reader
from seqsmith.tasks.seq2seq.images import as_input, locate
from seqsmith.tasks.seq2seq.lexicon import read_lexicons
from seqsmith.tasks.seq2seq.metrics import Evaluation
from seqsmith.tasks.seq2seq.results import (
    EXTENT,
    PREDICTION,
    TRANSCRIPTION,
    Extent,
    Prediction,
    Transcription,
)
from seqsmith.tasks.seq2seq.settings import SearchSettings, checked_search
from seqsmith.tasks.seq2seq.spec import FORMAT_VERSION, Seq2SeqSpec

Lexicon = Data | Mapping[str, str]


class Seq2SeqModel(Model[_core.Seq2SeqModel, Seq2SeqSpec]):
    native_type, spec_type = _core.Seq2SeqModel, Seq2SeqSpec

    def __init__(self, file: ModelFile, **options: Any) -> None:
        super().__init__(file, **options)
        self._columns = columns_of(file.header.get("conditions") or ())
        self.reader = input_reader(self._columns)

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

    def reader_for(self, settings: Mapping[str, Any], reading: Reading) -> type[ExampleReader[Any]]:
        return PairReader if settings.get("condition") and "condition" not in reading.chosen else self.reader

    def with_lexicon(self, lexicon: Lexicon) -> Self:
        """A model that answers these entries exactly: pairs, a dictionary, or files. Later files win."""
        native = self.native
        for entries in read_lexicons(lexicon, self.spec, Reading.recalled(self.file.header)):
            native = native.with_entries(entries)
        twin, stored = self._around(native), np.frombuffer(native.lexicon(), np.uint8)
        twin.file = ModelFile(
            {**self.file.header, "format_version": FORMAT_VERSION}, {**self.file.tensors, "lexicon": stored}
        )
        return twin

    def recased(self, source: str) -> str:
        """In a letter case that the model was trained on."""
        return self.native.recased(source)

    @overload
    def predict(self, inputs: str, *, words: Literal[True], **settings: Any) -> Transcription: ...
    @overload
    def predict(
        self, inputs: Iterable[Any], *, words: Literal[True], **settings: Any
    ) -> list[Transcription]: ...
    @overload
    def predict(self, inputs: str | os.PathLike[str], **settings: Any) -> Prediction: ...
    @overload
    def predict(self, inputs: Iterable[Any], **settings: Any) -> list[Prediction]: ...
    @takes_frames
    def predict(
        self,
        inputs: Any,
        *,
        prefix: str | Sequence[str] = "",
        condition: str | Sequence[str] = "",
        lexicon: Lexicon | None = None,
        words: bool = False,
        alignments: bool = False,
        start: int = 1,
        **settings: Any,
    ) -> Any:
        """One prediction for each input: a text, (text, condition), or an image or its path.

        Outputs begin with `prefix`. It and `condition` may be lists, with one for each input. With `words`,
        an input is running text. Messages number the inputs from `start`. The other settings are those of
        `seqsmith predict --help`.
        """
        single, search = _is_single(inputs), checked_search(settings)
        native = (self.with_lexicon(lexicon) if lexicon else self).native
        given = {
            "prefix": prefix,
            "condition": condition,
            "words": bool(words),
            "alignments": bool(alignments),
        }
        sources = self._sources([inputs] if single else inputs, start)
        predictions = self._ask(
            native.predict, sources, TRANSCRIPTION if words else PREDICTION, start, **given, **search
        )
        return predictions[0] if single else predictions

    def extents(self, inputs: Sequence[Any], **settings: Any) -> list[Extent]:
        """How large each input's search may grow in `predict`, without running the network."""
        given = {name: settings.pop(name) for name in ("prefix", "condition", "words") if name in settings}
        return self._ask(
            self.native.measure, self._sources(inputs), EXTENT, **given, **checked_search(settings)
        )

    @overload
    def score(self, source: Any, target: str, *, condition: str = "") -> Score: ...
    @overload
    def score(
        self, source: Iterable[tuple[Any, str]], *, condition: str = "", start: int = 1
    ) -> list[Score]: ...
    @takes_frames
    def score(
        self, source: Any, target: str | None = None, *, condition: str = "", start: int = 1
    ) -> Score | list[Score]:
        """The log-probability of a target given its source, or that of each (source, target) in a list.

        A third item is a condition. The end symbol counts. An empty source has one possible target, the
        empty one. Messages number the pairs from `start`.
        """
        if target is not None:
            return self.score([(source, target)], condition=condition)[0]

        pairs = [source] if _is_single(source) else list(source)
        if self._columns:
            pairs = [
                ((own[0], *own[2:]), own[1]) if isinstance(own, tuple | list) and own[2:] else own
                for own in pairs
            ]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise DataError("give a source and a target, or a list of (source, target) pairs")
        sources = self._sources([own for own, _ in pairs], start)
        return self._ask(
            self.native.score,
            [(own, pair[1]) for own, pair in zip(sources, pairs, strict=True)],
            SCORE,
            start,
            condition=condition,
        )

    def evaluate(
        self,
        data: Data,
        *,
        encoding: str | None = None,
        format: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        condition_column: str | Sequence[str] | None = None,
        condition: str = "",
        lexicon: Lexicon | None = None,
        prefix: str = "",
        **settings: Any,
    ) -> dict[str, Any]:
        """Metrics on pairs, in any form that training takes. Any target of a source counts as right."""
        reading = Reading.recalled(
            self.file.header,
            encoding=encoding,
            format=format,
            source_column=source_column,
            target_column=target_column,
            condition_column=condition_column,
        )
        model, search = self.with_lexicon(lexicon) if lexicon else self, dict(checked_search(settings))
        asked = SearchSettings(**search)
        if not (asked.n_best or asked.samples or self.spec.has_sentences):
            search["n_best"] = min(asked.beam or self.spec.decoding.beam, self.spec.decoding.beam)

        def source_of(pair: Pair) -> Any:
            return (
                (pair.input if self._columns else pair.source)
                if self.spec.source
                else locate(pair.source, pair.file)
            )

        known, unknown, warnings, start = set(self.spec.conditions), Tally(), list[str](), 1
        evaluation = Evaluation(self.spec.target.tokens, search.get("n_best", 1))
        for part in batched(
            grouped(read_pairs(as_source(data), reading, self._columns).items, source_of), INPUTS_AT_ONCE
        ):
            firsts = [own[0] for own in part]
            lacking = [
                symbols_of(own.condition) - known if own.condition and not condition else set()
                for own in firsts
            ]
            sources = self._sources(
                ["" if odd else source_of(own) for own, odd in zip(firsts, lacking, strict=True)], start
            )
            with collect_warnings(warnings):
                predictions = self._ask(
                    model.native.predict,
                    sources,
                    PREDICTION,
                    start,
                    prefix=prefix,
                    condition=condition,
                    **search,
                )
            for row in np.flatnonzero(list(map(bool, lacking))):
                unknown.add(f"{firsts[row].place}: {min(lacking[row])[1]!r:.40}")
                predictions[row] = None
            evaluation.add(predictions, [column(own, "target") for own in part], column(firsts, "condition"))
            start += len(part)
        for message in dict.fromkeys(warnings):
            warn(message)
        unknown.warn("counted {} as wrong, for a condition that the model has never seen", "source")
        return evaluation.scores(
            abstains=bool(search.get("min_probability", self.spec.decoding.min_probability))
        )

    def _sources(self, items: Iterable[Any], start: int = 1) -> Iterable[Any]:
        if not (height := self.file.header["architecture"].get("image_height")):
            return items
        return [as_input(item, height, f"input {number:,}") for number, item in enumerate(items, start)]


def _is_single(given: object) -> bool:
    return isinstance(given, str | bytes) or not isinstance(given, Iterable)
