"""The way between text and the arrays of an exported graph. It needs neither ONNX nor the model file."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import counted
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.data.tokens import Reader, characters
from seqsmith.errors import DataError, ModelError, warn
from seqsmith.tasks import TASKS, Model
from seqsmith.tasks.encoder.model import as_text, keys_of
from seqsmith.tasks.encoder.spec import LabellingSpec
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.spec import LanguageModelSpec
from seqsmith.tasks.segmenter.model import Boundaries
from seqsmith.tasks.seq2seq.images import POSITION_WIDTH
from seqsmith.tasks.seq2seq.model import Seq2SeqModel, align, copy_unknown
from seqsmith.tasks.seq2seq.search import as_input, encode_inputs
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec, joined

Arrays = dict[str, NDArray[Any]]

PRODUCER = "seqsmith"  # also the key in the metadata
GRAPH_VERSION = 1  # of the inputs and outputs


class Codec:
    """Made from an exported file's metadata: `Codec(session.get_modelmeta().custom_metadata_map)`."""

    def __init__(self, metadata: Mapping[str, str]) -> None:
        self.header = header = read_header(metadata)
        self._task = task = str(header.get("task"))
        self._spec: LanguageModelSpec | Seq2SeqSpec | LabellingSpec
        if task == "lm":
            self._spec = LanguageModelSpec.from_header(header)
        elif task == "seq2seq":
            self._spec = Seq2SeqSpec.from_header(header)
        elif task in TASKS:
            self._spec = LabellingSpec.from_header(header, task)
        else:
            raise ModelError(f"this Seqsmith does not know the task {task!r}; install a newer Seqsmith")

    def inputs(self, items: Iterable[Any]) -> Arrays:
        """All of the graph's inputs, for a first call on a batch.

        An item is a text; for a model of images, a path or a Pillow image; for a ranker, (query, candidate).
        """
        spec = self._spec
        if isinstance(items, str | bytes) or not isinstance(items, Iterable) or not (items := list(items)):
            raise DataError("give a list of one input or more")
        if isinstance(spec, Seq2SeqSpec):
            return self._sources(spec, items)
        if self._task == "ranker":
            return self._pairs(items)
        texts = [as_text(*entry) for entry in enumerate(items, start=1)]
        if isinstance(spec, LanguageModelSpec):
            ids, lengths = _padded([[spec.start, *spec.vocabulary.encode(normalise(text))] for text in texts])
            return {"ids": ids, "lengths": lengths, "state": self._zeros("state", len(texts))}
        tokens = list(map(self._tokens, texts))
        arrays = self._features(tokens)
        return arrays | {"allowed": self._allowed(tokens, arrays)} if self._task == "segmenter" else arrays

    def tokens(self, text: str) -> list[str]:
        """What each step of a tagger's, segmenter's, classifier's or ranker's input stands for."""
        return [token.lstrip(" ") for token in self._tokens(as_text(1, text))]

    def decode(self, ids: ArrayLike, source: Any = None, attention: ArrayLike | None = None) -> str:
        """The text of a language model's or a seq2seq model's symbols, given without the end.

        With the `source` and the `attention` [symbols, positions], unknown words are copied from the source.
        """
        spec, symbols = self._spec, np.asarray(ids, np.int64).tolist()
        if isinstance(spec, LabellingSpec):
            raise ModelError(f"a {self._task} writes no text; its labels are in header['labels']")
        if not all(0 <= symbol < len(self.header["symbols"]) for symbol in symbols):
            raise DataError(f"give ids from 0 to {len(self.header['symbols']) - 1:,}")
        if isinstance(spec, LanguageModelSpec):
            return spec.vocabulary.decode(symbols)
        if spec.source is None or source is None or attention is None or UNKNOWN not in symbols:
            return spec.target.decode(symbols)
        read = spec.source.pieces(as_input(spec, source, "the source"))[:MOST_SYMBOLS]
        alignment = align(read, spec.target.spell(symbols), np.asarray(attention)[: len(symbols)].tolist())
        return joined(copy_unknown(symbols, alignment).target) if read else spec.target.decode(symbols)

    def _zeros(self, name: str, *sizes: int) -> NDArray[np.float32]:
        return np.zeros((*sizes, self.header[f"{name}_size"]), np.float32)

    def _sources(self, spec: Seq2SeqSpec, items: Sequence[Any]) -> Arrays:
        blank = "" if spec.source else np.zeros((POSITION_WIDTH, spec.architecture.image_height), np.uint8)
        read = (as_input(spec, item, f"input {number:,}") for number, item in enumerate(items, start=1))
        sources, cut = encode_inputs(spec, [own if len(own) else blank for own in read])
        if any(cut):
            warn(f"cut {counted(sum(cut), 'input')} to {MOST_SYMBOLS:,} symbols")
        source, lengths = _padded(sources.parts(), np.int64 if spec.source else np.uint8)
        empty = {name: self._zeros(name, len(items), 0) for name in ("memory", "state")}
        previous = np.full(len(items), spec.target.end, np.int64)
        return {"source": source, "lengths": lengths, "previous": previous, **empty}

    def _pairs(self, items: Sequence[Any]) -> Arrays:
        for number, item in enumerate(items, start=1):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise DataError(f"input {number:,} is {item!r:.80}; give (query, candidate)")
        arrays: Arrays = {}
        for side, texts in zip(("query", "candidate"), zip(*items, strict=True), strict=True):
            tokens = [self._tokens(as_text(*entry)) for entry in enumerate(texts, start=1)]
            own = self._features(tokens) | {"keys": _padded([keys_of([text]) for text in tokens])[0]}
            arrays |= {f"{side}_{name}": array for name, array in own.items()}
        return arrays

    @property
    def _labelling(self) -> LabellingSpec:
        if not isinstance(self._spec, LabellingSpec):
            raise ModelError(
                f"a model of the task {self._task} has symbols, not tokens; use inputs and decode"
            )
        return self._spec

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader(self._labelling.features.unit, self._labelling.phrases)

    def _tokens(self, text: str) -> list[str]:
        if self._labelling.architecture.pool:
            return self._reader(text)
        return text.split() if self._labelling.features.unit == "word" else characters(text.split())

    def _features(self, tokens: Sequence[Sequence[str]]) -> Arrays:
        features, lengths = _padded([self._labelling.features.encode([text])[0] for text in tokens])
        return {"features": features, "lengths": lengths}

    @functools.cached_property
    def _boundaries(self) -> Boundaries:
        return Boundaries(self._labelling.phrases)

    def _allowed(self, tokens: Sequence[Sequence[str]], arrays: Arrays) -> NDArray[np.bool_]:
        scores = np.zeros((*arrays["features"].shape[:2], len(self._labelling.labels)), np.float32)
        for text, own in zip(tokens, scores, strict=True):
            self._boundaries.constrain(text, own)
        return np.isfinite(scores)


def _padded(rows: Sequence[Any], kind: type = np.int64) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """With zeros after each row's end, and at least one step; and the lengths."""
    lengths = np.array(list(map(len, rows)), np.int64)
    padded: NDArray[Any] = np.zeros((len(rows), max(lengths.max(), 1), *np.shape(rows[0])[1:]), kind)
    for row, own in zip(padded, rows, strict=True):
        row[: len(own)] = own
    return padded, lengths


def metadata_of(model: Model, state_sizes: Mapping[str, int]) -> dict[str, str]:
    """The model file's header, with what a program would otherwise have to work out from it."""
    header = {**model.file.header, "graph_version": GRAPH_VERSION, **state_sizes}
    if isinstance(model, LanguageModel):
        header["symbols"] = model.spec.vocabulary.symbols
    elif isinstance(model, Seq2SeqModel):
        header |= {"symbols": model.spec.target.vocabulary.symbols, "start": model.spec.target.end}
    return {PRODUCER: json.dumps(header, sort_keys=True)}


def read_header(metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(metadata[PRODUCER])
        version = header["graph_version"]
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(
            "this is not the metadata of a file from `seqsmith export --onnx`; with ONNX Runtime, give "
            "session.get_modelmeta().custom_metadata_map"
        ) from error
    if version != GRAPH_VERSION:
        raise ModelError(
            f"the ONNX file's graph version is {version!r}, and this Seqsmith knows version {GRAPH_VERSION}; "
            "install a newer Seqsmith"
        )
    return header


def is_exported_file(path: Path) -> bool:
    """By its first bytes alone: two for the IR version, then the field of the producer's name."""
    field = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()
    with suppress(OSError), path.open("rb") as file:
        return file.read(2 + len(field))[2:] == field
    return False
