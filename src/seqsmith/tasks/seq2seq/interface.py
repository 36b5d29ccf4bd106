"""A sequence-to-sequence model on the command line, over HTTP and in ONNX."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from seqsmith import _core
from seqsmith.data.conditions import as_marks
from seqsmith.data.detection import is_named_table
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, ModelError, SettingError, warn
from seqsmith.machine import in_chunks, memory_limit
from seqsmith.modelfile import ModelFile
from seqsmith.settings import Corpus, option, pick
from seqsmith.tasks.interface import (
    LINES_AT_ONCE,
    SYMBOLS_AT_ONCE,
    Answer,
    Arrays,
    Budget,
    GraphCodec,
    InputFile,
    Interface,
    Item,
    as_lines,
    in_parts,
    padded,
    to_json,
    without_empty_columns,
)
from seqsmith.tasks.model import Score, Sequences
from seqsmith.tasks.seq2seq import lexicon
from seqsmith.tasks.seq2seq.images import ImagePixels, are_images, as_input, decode_image, locate, read_image
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.results import Prediction, Transcription, Word
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, SearchSettings, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import FORMAT_VERSION, Seq2SeqSpec
from seqsmith.terminal import as_cell, as_line

SOURCES_AT_ONCE = 1 << 18  # characters, or columns of pixels

_SOURCE, _TARGET, _CONDITIONS = pick(Seq2SeqSettings, "source_column", "target_column", "condition_column")
_CONDITION = option("condition", str, "The condition of every input, such as a language or V;PST.", each=True)
_LEXICON = option(
    "lexicon", Corpus, "Answer this file's entries exactly. May be repeated; later files win.", path="FILE"
)
_WORDS = option("words", bool, "Read each input as running text, word by word.")
_ENSEMBLE = option("ensemble", Corpus, "Average with this model; may be repeated.", path="MODEL")
_PREFIX = option("prefix", str, "Every output begins with this.", each=True)
_ALIGNMENTS = option("alignments", bool, "Add each output's attention over its source, as JSON.")


class _Codec(GraphCodec):
    def __init__(self, header: Mapping[str, Any]) -> None:
        self.header, self._spec = header, Seq2SeqSpec.from_header(header)
        self._native = _core.Seq2SeqSpec(dict(header))

    @classmethod
    def metadata(cls, spec: Seq2SeqSpec) -> dict[str, Any]:
        symbols, end = spec.target.vocabulary.symbols, spec.target.end
        if spec.architecture.arch != "transducer":
            return {"symbols": symbols, "start": end}
        actions = [symbol for symbol in symbols for _ in range(2)]
        actions[2 * end + 1] = ""
        # A deletion is a step too.
        return {
            "symbols": actions,
            "start": 2 * end,
            "length_ratio": min(spec.length_ratio + 1, MOST_SYMBOLS),
        }

    def inputs(self, items: list[Any]) -> Arrays:
        spec, height = self._spec, self._spec.architecture.image_height
        given = [
            as_input(item, height, f"input {number:,}") if height else item
            for number, item in enumerate(items, start=1)
        ]
        (*encoded, conditions), cut = self._native.encode(given, _core.Call({}, 1, 1, memory_limit))
        if cut:
            warn(f"cut {counted(cut, 'input')} to {MOST_SYMBOLS:,} symbols")
        source, lengths = padded(Sequences(*encoded).parts(), np.int64 if spec.source else np.uint8)
        arrays = {
            "source": source,
            "lengths": lengths,
            "previous": np.full(len(items), self.header["start"], np.int64),
        }
        if spec.conditions:
            arrays["conditions"] = as_marks(conditions, len(spec.conditions))
        for name in ("memory", "state"):
            arrays[name] = np.zeros((len(items), 0, self.header[f"{name}_size"]), np.float32)
        return arrays

    def decode(self, symbols: list[int], source: Any, attention: ArrayLike | None) -> str:
        spec, steps = self._spec, list(range(len(symbols)))
        if spec.architecture.arch == "transducer":
            steps = [step for step in steps if symbols[step] != 2 * spec.target.end + 1]
            symbols = [symbols[step] // 2 for step in steps]
        if spec.source is None or source is None or attention is None:
            return spec.target.native.decode(symbols)
        rows = np.asarray(attention)[steps].tolist()
        return self._native.restore(symbols, source, rows, _core.Call({}, 1, 1, memory_limit))


class Seq2SeqInterface(Interface[Seq2SeqModel]):
    model_type, settings, codec = Seq2SeqModel, Seq2SeqSettings, _Codec
    dataset = "seqsmith.tasks.seq2seq.training:Seq2SeqDataset"
    engine = "seqsmith.tasks.seq2seq.engine:Seq2SeqEngine"
    graph = "seqsmith.tasks.seq2seq.graph:write"
    summary = (
        "Train a model from source to target. DATA is two aligned files, or TSV, CSV or JSONL pairs. "
        "A source may be the path of an image."
    )
    example = "lexicon.tsv --out runs/g2p --time 3m"
    line = "a text or an image's path -> the output"
    commands = {
        "predict": (
            _SOURCE,
            _CONDITIONS,
            _CONDITION,
            _LEXICON,
            _WORDS,
            *pick(SearchSettings),
            _PREFIX,
            _ALIGNMENTS,
            _ENSEMBLE,
        ),
        "score": (_SOURCE, _TARGET, _CONDITIONS, _CONDITION, _ENSEMBLE),
        "eval": (_SOURCE, _TARGET, _CONDITIONS, _CONDITION, _LEXICON, *pick(SearchSettings), _ENSEMBLE),
        "export": (_LEXICON, *pick(SearchSettings, "min_probability")),
    }
    own_suffixes = lexicon.SUFFIXES
    request_options = (
        *(own for own in pick(SearchSettings) if own.name != "batch"),
        _PREFIX,
        _ALIGNMENTS,
        _CONDITION,
        _WORDS,
    )
    score_options = (replace(_CONDITION, rules=replace(_CONDITION.rules, each=False)),)
    request_fields = {"image": "An image file's content, in base64 or as a data: URL."}

    def __init__(self, model: Seq2SeqModel, load: Any = None) -> None:
        super().__init__(model, load)
        if not model.spec.source:
            self.input_kind, self.input_form = "image", '"image": base64'

    def amended(self, **options: Any) -> Seq2SeqModel:
        model = self.model.with_lexicon(options["lexicon"]) if "lexicon" in options else self.model
        if "min_probability" not in options:
            return model
        decoding = {**model.file.header["decoding"], "min_probability": options["min_probability"]}
        header = {**model.file.header, "format_version": FORMAT_VERSION, "decoding": decoding}
        return Seq2SeqModel(ModelFile(header, model.file.tensors), threads=model.threads)

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        def shown(result: Any) -> str:
            if as_json or options.get("alignments"):
                return to_json(result.to_json())
            if options.get("n_best", 1) == 1 or options.get("words") or result.output is None:
                return as_line(result.output or "")
            if not result.output and not result.logprob:  # of an empty input
                return ""
            return "\t".join(f"{as_cell(each.output)}\t{each.score:.4f}" for each in result.n_best)

        return (as_lines(shown(own) for _, own in part) for part in self._predictions(file, options))

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        if self.model.spec.conditions and not is_named_table(file.file) and file.file.share_with("\t") > 0.5:
            file.file.suffix = ".tsv"  # so that the conditions keep their columns
        for part in self._predictions(file, options):
            yield from ((own.output, own.probability if own.output != "" else None) for _, own in part)

    def write(self, path: Path, file: InputFile, **options: Any) -> None:
        if not self.model.spec.source or options.get("alignments"):
            raise SettingError(f"--out {path} is a lexicon, which holds neither images nor alignments")

        def entries(source: str, result: Prediction | Transcription) -> list[tuple[str, Prediction | Word]]:
            if isinstance(result, Prediction):
                return [(source.partition("\t")[0].strip(), result)]
            return [(word.text, word) for word in result.words if word.kind != "punctuation"]

        pairs = chain.from_iterable(self._predictions(file, options))
        lexicon.write_lexicon(path, chain.from_iterable(starmap(entries, pairs)))

    def _predictions(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[tuple[Any, Any]]]:
        """Each input with its result."""
        if file.path and are_images([str(file)]):
            raise DataError(f"{file} is an image. FILE holds the inputs, one a line; to give one, pipe it in")
        model, results = self._ensemble(options), options.get("n_best", 1)
        model.predict([], **options)  # refuses bad settings before any input is awaited
        if not SearchSettings(
            **{own.name: options[own.name] for own in pick(SearchSettings) if own.name in options}
        ).samples:
            options.pop("seed", None)  # that has been warned of, and once is enough
        file.warn_of_columns()

        def size_of(source: str | ImagePixels) -> int:
            """Of its results, or of its attention, which grows with the square."""
            size = _size(source) + 1
            return int(results * size * (min(size, MOST_SYMBOLS) if options.get("alignments") else 1))

        for first, lines in file.lines(compose=not options.get("words")):
            sources = (
                self._source("" if looks_blank(line) else without_empty_columns(line), file, at)
                for at, line in enumerate(lines, first)
            )
            for inputs in in_chunks(sources, size_of, SOURCES_AT_ONCE, LINES_AT_ONCE // results):
                yield list(zip(inputs, model.predict(inputs, start=first, **options), strict=True))
                first += len(inputs)

    def score(self, file: InputFile, **options: Any) -> Iterator[list[Score]]:
        def as_pair(number: int, line: str) -> tuple[str | ImagePixels, str]:
            source, target, *condition = line.split("\t") if "\t" in line else (line, "")
            if line.strip() and ("\t" not in line or (condition and not self.model.spec.conditions)):
                raise DataError(f"{file}, line {number:,}: give a source, one tab and a target")
            return self._source("\t".join([source, *condition]), file, number), target

        model = self._ensemble(options)
        for first, lines in file.lines():
            pairs = (
                as_pair(number, "" if looks_blank(line) else without_empty_columns(line))
                for number, line in enumerate(lines, first)
            )
            start = first
            for part in in_chunks(pairs, lambda pair: _size(pair[0]), SOURCES_AT_ONCE, len(lines)):
                yield model.score(part, start=start, **options)
                start += len(part)

    def evaluate(self, data: Sequence[Path], **options: Any) -> dict[str, Any]:
        model = self._ensemble(options)
        return model.evaluate(data, **options)

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        given = fields.get("source")
        if self.model.spec.conditions and isinstance(given, list):  # with its condition
            fields = {**fields, "source": "\t".join(given)}
        if self.model.spec.source:
            return super().read_input(fields, number, budget)
        if fields.keys() != {"image"}:
            return None
        try:
            content = base64.b64decode(
                "".join(re.sub(r"^data:[^,]*,", "", fields["image"]).split()), validate=True
            )
        except ValueError:
            raise DataError(
                f"input {number:,}: the image is not base64; send the file's content so"
            ) from None
        pixels = decode_image(
            content,
            self.model.spec.architecture.image_height,
            f"input {number:,}",
            lambda count: budget.spend("max_pixels", count, "the number of pixels", "inputs"),
        )
        budget.work(len(pixels), "inputs")  # a column costs about as much as a symbol
        return Item(ImagePixels(pixels), SYMBOLS_AT_ONCE // 16, number)

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        prefix, alignments = options.pop("prefix", ""), options.pop("alignments", False)
        prefixes, conditions = (
            [own] * len(items) if isinstance(own, str) else own
            for own in (prefix, options.pop("condition", ""))
        )
        for name in ("beam", "n_best"):
            budget.check("max_beam", options.get(name, 1), name, name)
        budget.check("max_tokens", options.get("max_length", 0), "max_length", "max_length")
        budget.read(prefixes, "prefix")
        budget.read(conditions, "condition")
        extents = self.model.extents(
            [item.value for item in items], prefix=prefixes, condition=conditions, **options
        )
        asked, longest, results = (
            options.pop("max_length", None),
            budget.limits.max_tokens,
            options.get("n_best", 1),
        )
        planned, cut = [], set()
        for item, (hypotheses, searches) in zip(items, extents, strict=True):
            cost, remedy = 0, "Lower beam or max_length, or split the input"
            for positions, length in searches:
                written = hypotheses * min(length, longest)
                budget.check("max_search", written, "beam × output length", "beam", remedy)
                cost += written + positions * results  # each sample reads the source anew
                budget.work(written + positions * (results - 1), "inputs")
                budget.numbers(alignments * results * min(length, longest) * positions, "alignments")
                cut |= {item.number} if length > longest else set()
            planned.append(item._replace(cost=cost))
        for is_cut, alike in groupby(planned, lambda item: item.number in cut):
            for part in in_parts(alike):
                yield self.model.predict(
                    [item.value for item in part],
                    prefix=[prefixes[item.number - 1] for item in part],
                    condition=[conditions[item.number - 1] for item in part],
                    alignments=alignments,
                    max_length=longest if is_cut else asked,
                    **options,
                )

    def _ensemble(self, options: dict[str, Any]) -> Seq2SeqModel:
        model = self.model.with_lexicon(options.pop("lexicon")) if "lexicon" in options else self.model
        for path in options.pop("ensemble", ()):
            if not self._load or not isinstance(other := self._load(path), Seq2SeqModel):
                raise ModelError(f"--ensemble takes seq2seq models, and {path} is none")
            model = model.ensemble(other)
        return model

    def _source(self, text: str, file: InputFile, number: int) -> str | ImagePixels:
        if self.model.spec.source or not text.strip():
            return text
        height = self.model.spec.architecture.image_height
        return ImagePixels(read_image(locate(text.strip(), file.path), height, f"{file}, line {number:,}"))


def _size(source: str | ImagePixels) -> int:
    return len(source.pixels if isinstance(source, ImagePixels) else source)
