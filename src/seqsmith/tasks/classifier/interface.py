"""A classifier on the command line and over HTTP."""

from collections.abc import Iterator
from typing import Any

from seqsmith.settings import option, pick
from seqsmith.tasks.classifier.model import Classification, Classifier
from seqsmith.tasks.classifier.settings import ClassifierSettings
from seqsmith.tasks.encoder.interface import BATCH, EncoderInterface
from seqsmith.tasks.interface import Budget, InputFile, Item
from seqsmith.terminal import as_cell

_N_BEST = option("n_best", int, "Give this many labels, each with its probability.", least=1)


class ClassifierInterface(EncoderInterface[Classifier]):
    model_type, settings = Classifier, ClassifierSettings
    dataset = "seqsmith.tasks.classifier.training:ClassifierDataset"
    summary = (
        "Train a model that labels texts. DATA is TSV, CSV or JSONL, fastText's __label__ format, or two "
        "aligned files of texts and labels."
    )
    example = "reviews.csv --out runs/mood --time 2m"
    line = "a text -> its label"
    commands = {
        "predict": (BATCH, _N_BEST),
        "eval": pick(ClassifierSettings, "text_column", "label_column", "label_spellings"),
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
