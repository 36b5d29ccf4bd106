"""What the encoder's tasks do alike on the command line and in ONNX."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from seqsmith.data.normalisation import looks_blank
from seqsmith.settings import option
from seqsmith.tasks.encoder.spec import ChainSpec, EncoderSpec
from seqsmith.tasks.interface import (
    LINES_AT_ONCE,
    Arrays,
    GraphCodec,
    InputFile,
    Interface,
    Model,
    as_lines,
    padded,
    to_json,
)
from seqsmith.tasks.model import as_text

BATCH = option("batch", int, "Inputs computed together; it changes no result.", least=1, most=65536)
MIN_PROBABILITY = option(
    "min_probability", float, "Give no output that is less likely to be right.", least=0, most=1
)


class EncoderCodec(GraphCodec):
    spec_type: ClassVar[type[EncoderSpec]]

    def __init__(self, header: Mapping[str, Any]) -> None:
        self.header, self.spec = header, self.spec_type.from_header(header)

    def tokens(self, text: str) -> list[str]:
        return self.spec.tokenize(text)

    def inputs(self, items: list[Any]) -> Arrays:
        texts = [as_text(*entry) for entry in enumerate(items, start=1)]
        tokens = list(map(self.tokens, texts))
        if not (pretrained := self.spec.pretrained):
            return self.arrays(tokens)
        is_chain = isinstance(self.spec, ChainSpec)
        windows = (
            pretrained.of_tokens([own or [""] for own in tokens]) if is_chain else pretrained.of_texts(texts)
        )
        pieces, lengths = padded(windows.parts())
        arrays = self.arrays(tokens) | {"pieces": pieces, "piece_lengths": lengths}
        if not is_chain:
            return arrays | {"windows": (np.arange(len(texts))[:, None] == windows.places).astype(np.float32)}
        places = np.flatnonzero(np.arange(pieces.shape[1]) < lengths[:, None])[windows.places]
        ends = np.cumsum([max(len(own), 1) for own in tokens])
        return arrays | {"first_pieces": padded(np.split(places, ends[:-1]))[0]}

    def arrays(self, tokens: Sequence[Sequence[str]]) -> Arrays:
        features, lengths = padded([self.spec.features.encode([text])[0] for text in tokens])
        return {"features": features, "lengths": lengths}


class EncoderInterface(Interface[Model]):
    engine = "seqsmith.tasks.encoder.network:engine"
    padding = "\0"  # is dropped from the end of a line

    def input_lines(self, file: InputFile, options: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
        results = min(options.get("n_best", 1), len(self._model.spec.labels) or sys.maxsize)  # of each line
        # Results quote the text, so its accents stay as they were written.
        for first, lines in file.lines(
            compose=False, most=max(options.get("batch", 0), LINES_AT_ONCE) // results
        ):
            yield first, ["" if looks_blank(line) else line.rstrip(self.padding) for line in lines]

    def print_results(
        self, model: Any, file: InputFile, as_json: bool, plain: Callable[[Any], str], **options: Any
    ) -> Iterator[str]:
        file.warn_of_columns()
        for _, lines in self.input_lines(file, options):
            yield as_lines(
                to_json(each.to_json()) if as_json else plain(each)
                for each in model.predict(lines, **options)
            )
