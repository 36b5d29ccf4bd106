"""A classifier's settings, and its use on the command line, over HTTP and in ONNX."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from seqsmith import _core
from seqsmith.data.labels import Spellings
from seqsmith.data.streams import from_argument
from seqsmith.errors import SettingError
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.classifier.model import Classification, Classifier
from seqsmith.tasks.encoder.interface import BATCH, MIN_PROBABILITY, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import COLUMN_HELP, DROP_HELP, SPELLINGS_HELP, PooledSettings
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.interface import Answer, Arrays, Budget, InputFile, Item, padded
from seqsmith.tasks.model import as_text
from seqsmith.terminal import as_cell

_N_BEST = option("n_best", int, "Give this many labels, each with its probability.", least=1)
_EXPLAIN = option("explain", bool, "Add the words that speak most for each label.")
# Whoever gives one of these wants a network.
NETWORK_SETTINGS = "hidden", "embedding", "layers", "widths", "pool", "dropout", "label_smoothing"


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(PooledSettings):
    text_column: str | None = setting(None, f"The texts' {COLUMN_HELP}", free=True)
    label_names: str | None = setting(
        None,
        "Names for labels that are numbers, from 0: with commas between, or a file of one a line; or none.",
        free=True,
    )
    label_separator: str | None = setting(
        None, "What stands between several labels in a cell, or none.", free=True
    )
    label_spellings: Spellings = setting("auto", SPELLINGS_HELP, free=True)
    multi_label: bool = setting(
        AUTO, "Give each text any number of labels. On if a row has several.", formerly=False
    )
    arch: Literal["lstm", "gru", "cnn", "linear"] = setting(  # type: ignore[assignment]
        AUTO, "The network: a bidirectional LSTM or GRU, convolutions, or none beside the linear n-grams."
    )
    ngram_features: int = setting(
        AUTO, "Keep at most this many hashed n-grams; 0 for none.", least=0, formerly=0
    )
    ngram_examples: int = setting(AUTO, "Fit the n-grams to at most this many examples.", least=1)
    drop_labels: bool = setting(False, DROP_HELP)
    class_weights: str | None = setting(
        None, "balanced, to make all labels count alike; or weights, such as spam=5,ham=1."
    )
    label_smoothing: float = setting(
        AUTO, "Share of each target that is spread over all labels.", least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.named_weights()
        if self.arch == "linear":
            self._refuse("a network, and the model is linear; drop it", *NETWORK_SETTINGS)
            if self.ngram_features == 0:
                raise SettingError("a linear model is its n-grams alone; drop --ngram-features 0")
        if not self.from_:
            self._refuse("--from", "drop_labels")

    def named_weights(self) -> dict[str, float]:
        weights = {}
        for part in self.class_weights.split(",") if self.class_weights not in (None, "balanced") else ():
            label, _, number = from_argument(part).rpartition("=")
            try:
                weights[label.strip()] = weight = float(number)
            except ValueError:
                weight = math.nan
            if not label.strip() or not 0 < weight < math.inf:
                raise SettingError(
                    "--class-weights must be balanced, or labels with weights above 0 such as spam=5,ham=1, "
                    f"not {part!r}"
                )
        return weights


class _Codec(EncoderCodec):
    spec_type = PooledSpec

    def __init__(self, header: Mapping[str, Any]) -> None:
        super().__init__(header)
        self._words = _core.TextTokenizer(True, self.spec.phrases)
        self._ngrams = header.get("ngrams") and _core.NgramIndex(
            header["ngrams"], header["ngram_keys"], header["ngram_squares"]
        )

    def inputs(self, items: list[Any]) -> Arrays:
        arrays = super().inputs(items) if self.spec.has_network else {}
        if self.spec.pretrained:
            del arrays["features"], arrays["lengths"]
        if self._ngrams:
            bags = (self._ngrams.look_up(self._words, as_text(*entry)) for entry in enumerate(items, start=1))
            rows, factors, familiarities = zip(*bags, strict=True)
            arrays |= {"ngrams": padded(rows)[0], "ngram_factors": padded(factors, np.float32)[0]}
            arrays["familiarities"] = np.array(familiarities, np.float32)
        return arrays


class ClassifierInterface(EncoderInterface[Classifier]):
    model_type, settings, codec = Classifier, ClassifierSettings, _Codec
    dataset = "seqsmith.tasks.classifier.training:ClassifierDataset"
    graph = "seqsmith.tasks.classifier.graph:write"
    summary = (
        "Train a model that labels texts. DATA is TSV, CSV or JSONL, fastText's __label__ format, or two "
        "aligned files of texts and labels."
    )
    example = "reviews.csv --out runs/mood --time 2m"
    line = "a text -> its label or labels"
    commands = {
        "predict": (BATCH, _N_BEST, MIN_PROBABILITY, _EXPLAIN, *pick(ClassifierSettings, "text_column")),
        "eval": (
            MIN_PROBABILITY,
            *pick(
                ClassifierSettings,
                "text_column",
                "label_column",
                "label_names",
                "label_separator",
                "label_spellings",
            ),
        ),
        "export": (MIN_PROBABILITY,),
    }
    request_options = _N_BEST, MIN_PROBABILITY, _EXPLAIN
    target_form: tuple[type, str] = str, "label"

    def __init__(self, model: Classifier, load: Any = None) -> None:
        super().__init__(model, load)
        if model.is_multi_label:
            self.input_kind, self.target_form = "text, for several labels", (list, "[label, ...]")

    def amended(self, **options: Any) -> Classifier:
        return self.model.amended(**options) if options else self.model

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        def plain(result: Any) -> str:
            if result.output is None:
                return ""
            cells = list(map(as_cell, result.output if self.model.is_multi_label else [result.output]))
            if "n_best" in options:
                cells = [f"{as_cell(label)}\t{probability:.4f}" for label, probability in result.n_best]
            if options.get("explain") and result.words:
                cells.append(as_cell(", ".join(f"{word.text} ({word.weight:.1f})" for word in result.words)))
            return "\t".join(cells)

        return self.print_results(self.model, file, as_json, plain, **options)

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        if options.get("explain"):
            raise SettingError("--out writes one prediction a row; drop --explain")
        return super().answer(file, **options)

    def as_answer(self, result: Classification) -> Answer:
        output = tuple(result.output) if isinstance(result.output, list) else result.output
        return output, result.probability or None

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        labels = len(self.model.spec.labels)
        budget.numbers(len(items) * min(options.get("n_best", 1), labels), "n_best")
        if options.get("explain"):  # a text is read again for each of its first 64 words
            items = [item._replace(cost=item.cost * min(item.cost // 4 + 2, 65)) for item in items]
            budget.work(sum(item.cost for item in items) // 16, "explain")
        return super().predict_items(items, budget, **options)
