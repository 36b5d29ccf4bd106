"""A classifier's settings, and its use on the command line, over HTTP and in ONNX."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from seqsmith.data.labels import Spellings
from seqsmith.data.streams import from_argument
from seqsmith.errors import SettingError
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.classifier.model import Classification, Classifier
from seqsmith.tasks.encoder.interface import BATCH, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import COLUMN_HELP, DROP_HELP, SPELLINGS_HELP, PooledSettings
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.interface import Budget, InputFile, Item
from seqsmith.terminal import as_cell

_N_BEST = option("n_best", int, "Give this many labels, each with its probability.", least=1)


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


class ClassifierInterface(EncoderInterface[Classifier]):
    model_type, settings, codec = Classifier, ClassifierSettings, _Codec
    dataset = "seqsmith.tasks.classifier.training:ClassifierDataset"
    graph = "seqsmith.tasks.encoder.graph:write_softmax"
    summary = (
        "Train a model that labels texts. DATA is TSV, CSV or JSONL, fastText's __label__ format, or two "
        "aligned files of texts and labels."
    )
    example = "reviews.csv --out runs/mood --time 2m"
    line = "a text -> its label"
    commands = {
        "predict": (BATCH, _N_BEST, *pick(ClassifierSettings, "text_column")),
        "eval": pick(
            ClassifierSettings,
            "text_column",
            "label_column",
            "label_names",
            "label_separator",
            "label_spellings",
        ),
    }
    request_options, target_form = (_N_BEST,), (str, "label")

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        def plain(result: Classification) -> str:
            if "n_best" not in options:
                return as_cell(result.output)
            return "\t".join(f"{as_cell(label)}\t{probability:.4f}" for label, probability in result.n_best)

        return self.print_results(self.model, file, as_json, plain, **options)

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        budget.numbers(len(items) * min(options.get("n_best", 1), len(self.model.spec.labels)), "n_best")
        return super().predict_items(items, budget, **options)
