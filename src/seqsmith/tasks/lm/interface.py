"""A language model on the command line, over HTTP and in ONNX."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from seqsmith.data.normalisation import normalise
from seqsmith.errors import DataError, SettingError
from seqsmith.settings import Corpus, option, pick
from seqsmith.tasks.interface import Arrays, Budget, GraphCodec, InputFile, Interface, Item, padded, to_json
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.novelty import Originals
from seqsmith.tasks.lm.settings import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.lm.spec import LanguageModelSpec
from seqsmith.tasks.model import Score, as_text

_COLUMN = pick(LanguageModelSettings, "text_column")


class _Codec(GraphCodec):
    def __init__(self, header: Mapping[str, Any]) -> None:
        self.header, self._spec = header, LanguageModelSpec.from_header(header)

    @classmethod
    def metadata(cls, spec: LanguageModelSpec) -> dict[str, Any]:
        return {"symbols": spec.vocabulary.symbols}

    def inputs(self, items: list[Any]) -> Arrays:
        texts = (normalise(as_text(*entry)) for entry in enumerate(items, start=1))
        ids, lengths = padded([[self._spec.start, *self._spec.vocabulary.encode(text)] for text in texts])
        state = np.zeros((len(items), self.header["state_size"]), np.float32)
        return {"ids": ids, "lengths": lengths, "state": state}

    def decode(self, symbols: list[int], source: Any, attention: ArrayLike | None) -> str:
        return self._spec.vocabulary.decode(symbols)


class LanguageInterface(Interface[LanguageModel]):
    model_type, settings, codec = LanguageModel, LanguageModelSettings, _Codec
    dataset = "seqsmith.tasks.lm.training:LanguageDataset"
    engine = "seqsmith.tasks.lm.engine:TorchEngine"
    graph = "seqsmith.tasks.lm.graph:write"
    summary = "Train a language model on text files or folders."
    example = "input.txt --out runs/play --time 60s"
    commands = {
        "generate": (
            option("prompt", str, "Text to go on from; it is printed too."),
            option("count", int, "How many texts or, from a --lines model, items.", least=0),
            *pick(GenerationSettings),
        ),
        "score": _COLUMN,
        "embed": _COLUMN,
        "eval": (
            *_COLUMN,
            option("context", int, "Start afresh every N symbols, as nanoGPT's evaluation does."),
            option("novel", Corpus, "Report how much of a sample, and of DATA, is copied from this corpus."),
            option("novel_span", int, "A copy is longer than N characters."),
        ),
    }
    scored_form = "text"

    def generate(
        self, as_json: bool, encoding: str | None, prompt: str = "", count: int = 1, **settings: Any
    ) -> Iterator[str]:
        if "novel" in settings:
            settings["novel"] = self.corpus(settings["novel"], encoding)
        elif encoding:
            raise SettingError("--encoding is that of the corpus; name one with --novel, or drop it")
        if count == 1 and not as_json:
            return chain([prompt], self.model.stream(prompt, **settings), ["\n"])
        texts = self.model.samples(prompt, count=count, **settings)
        if as_json:
            return (to_json({"prompt": prompt, "output": text}) + "\n" for text in texts)
        rule = "" if self.model.spec.lines else "---\n"
        return (f"{rule * bool(number)}{prompt}{text}\n" for number, text in enumerate(texts))

    def embed(self, file: InputFile) -> Iterator[str]:
        # NumPy writes the fewest digits that keep an fp32.
        vectors = (vector for _, lines in file.lines() for vector in self.model.embed(lines))
        return (f"[{', '.join(map(str, vector))}]\n" for vector in vectors)

    @staticmethod
    def corpus(paths: Sequence[Path], encoding: str | None = None) -> Originals:
        return Originals(paths, encoding=encoding)

    @property
    def dimensions(self) -> int:
        return self.model.spec.architecture.hidden

    def count_symbols(self, texts: Sequence[str]) -> int:
        return len(self.model.spec.vocabulary.encode_many(list(map(normalise, texts)))[0])

    def read_text(self, text: str, number: int, budget: Budget, param: str) -> Item:
        # The model's own refusal would count inputs from the start of a part.
        if self.model.spec.lines and "\n" in text.removesuffix("\n"):
            raise DataError(f"this model reads one line at a time; split input {number:,} into lines", param)
        return Item(text, budget.read([text], param), number)

    def read_scored(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        is_text = fields.keys() == {"source"} and isinstance(fields["source"], str)
        return self.read_text(fields["source"], number, budget, "inputs") if is_text else None

    def score_items(self, part: list[Item], **options: Any) -> list[Score]:
        return self.model.score([item.value for item in part])
