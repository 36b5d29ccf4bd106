"""A segmenter's settings, and its use on the command line, over HTTP and in ONNX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqsmith import _core
from seqsmith.settings import option, pick, setting
from seqsmith.tasks.encoder.interface import BATCH, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import COLUMN_HELP, ChainSettings
from seqsmith.tasks.encoder.spec import ChainSpec
from seqsmith.tasks.interface import Answer, Arrays, InputFile
from seqsmith.tasks.segmenter.model import Segmenter

_DICTIONARY = option("dictionary", str, "Keep these words whole, one a line.", path="FILE")


@dataclass(frozen=True, kw_only=True)
class SegmenterSettings(ChainSettings):
    text_column: str | None = setting(None, f"The texts' {COLUMN_HELP}", free=True)
    dictionary: str | None = setting(
        None, "A file of words, one a line, that the model always keeps whole.", free=True, path="FILE"
    )


class _Codec(EncoderCodec):
    spec_type = ChainSpec

    @cached_property
    def _boundaries(self) -> _core.Boundaries:
        return _core.Boundaries(self.spec.phrases)

    def arrays(self, tokens: Sequence[Sequence[str]]) -> Arrays:
        arrays = super().arrays(tokens)
        scores = np.zeros((*arrays["features"].shape[:2], len(self.spec.labels)), np.float32)
        for text, own in zip(tokens, scores, strict=True):
            self._boundaries.constrain(text, own[: len(text)])
        return arrays | {"allowed": np.isfinite(scores)}


_COLUMN = pick(SegmenterSettings, "text_column")


class SegmenterInterface(EncoderInterface[Segmenter]):
    model_type, settings, codec = Segmenter, SegmenterSettings, _Codec
    dataset = "seqsmith.tasks.segmenter.training:SegmenterDataset"
    graph = "seqsmith.tasks.encoder.graph:write_masked_chain"
    summary = (
        "Train a model that cuts text into words. DATA is text with spaces between the words, or CoNLL-U."
    )
    example = "words.txt --out runs/cut --time 2m"
    line = "raw text -> its words"
    commands = {"predict": (BATCH, _DICTIONARY, *_COLUMN), "eval": (_DICTIONARY, *_COLUMN)}
    target_form = list, "[word, ...]"
    padding = ""  # the words must spell the line

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        model = self.model.with_dictionary(options.pop("dictionary", ()), encoding=file.encoding)
        return self.print_results(model, file, as_json, lambda result: " ".join(result.output), **options)

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        model = self.model.with_dictionary(options.pop("dictionary", ()), encoding=file.encoding)
        for _, lines in self.input_lines(file, options):
            yield from ((result.output, None) for result in model.predict(lines, **options))

    def evaluate(self, data: Sequence[Path], **options: Any) -> dict[str, Any]:
        model = self.model.with_dictionary(options.pop("dictionary", ()), encoding=options["encoding"])
        return model.evaluate(data, **options)
