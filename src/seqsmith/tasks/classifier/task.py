"""What the trainer runs for a classifier: a network beside the n-grams, or the n-grams alone."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsmith.data.scratch import batched
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.classifier.calibration import Evidence
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.classifier.ngrams import Ngrams, linear_header
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.task import EncoderTask, Fit, shown_sample
from seqsmith.tasks.encoder.training import EncoderDataset
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

# A network makes a model slower and larger, so it must lower the loss by this share, and by more than chance.
_LEAST_GAIN, _LEAST_AMOUNT = 0.02, 0.002


class ClassifierTask(EncoderTask):
    def __init__(
        self,
        data: EncoderDataset[Any],
        network: Encoder,
        settings: ClassifierSettings,
        ngrams: Ngrams,
        may_drop_network: bool,
    ) -> None:
        super().__init__(data, network, settings, ngrams.header)
        self.constants, self._ngrams = ngrams.tensors, ngrams
        self._may_drop_network = may_drop_network
        self._alone = ngrams.calibrator.fit() if ngrams.tensors else None

    def _fitted(self, model: ModelFile) -> Fit:
        if not (texts := self._ngrams.texts):
            return Fit()
        opened = self._opened(model)
        calibrator = self._ngrams.calibrator
        if self._untouched and self.constants:
            calibrator = calibrator.with_evidence(Evidence.of([opened], [texts]))
        calibration, losses = calibrator.fit(opened.native.network_logits(texts, opened.threads))
        if not self._alone or not len(losses):
            return Fit({"calibration": self._header["calibration"] | calibration})
        # Among a few hundred examples, losses tell models apart far better than the count of errors.
        alone, old_losses = self._alone
        gains = old_losses - losses
        needed = max(_LEAST_GAIN * old_losses.mean(), _LEAST_AMOUNT, gains.std() / np.sqrt(len(gains)))
        if gains.mean() > needed or not self._may_drop_network:
            return Fit({"calibration": alone | calibration}, error=100 * losses.mean(), loss_weight=100)
        changes = {name: linear_header(self._header)[name] for name in ("architecture", "features")}
        return Fit(
            changes | {"calibration": alone},
            dict.fromkeys(self.network.state_dict()),
            100 * old_losses.mean(),
            100,
        )

    def remark(self, header: Mapping[str, Any]) -> str | None:
        if header.get("architecture") != {"arch": "linear"}:
            return None
        return "the network added nothing on the held-out examples, so the model is its n-grams alone"


class LinearTask(Task):
    steps_per_epoch, parent_competes = 0, False

    def __init__(self, data: EncoderDataset[Any], ngrams: Ngrams) -> None:
        self.network, self.constants, self._data, self._ngrams = nn.Module(), ngrams.tensors, data, ngrams
        calibration, self._losses = ngrams.calibrator.fit()
        self._header = ngrams.header | ({"calibration": calibration} if len(self._losses) else {})
        self._judges = [
            Classifier(
                ModelFile({**own.file.header, "calibration": self._header["calibration"]}, own.file.tensors),
                threads=1,
            )
            for own in ngrams.judges
        ]
        self._parts = ngrams.parts if len(ngrams.parts) > 1 else [data.valid.items if data.valid else []]

    def batch(self, step: int) -> Batch:
        return {"row": torch.zeros(0)}

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        raise NotImplementedError("n-grams take no steps")

    def validation_batches(self) -> Iterator[Batch]:
        if self._parts[0]:
            yield {"part": torch.arange(len(self._parts))}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        sums: Counter[str] = Counter()
        for part in batch["part"].tolist():
            tallies = self._judges[part].tallies(self._parts[part])
            sums.update({**tallies, f"score:{part}": next(iter(Classifier.rates(tallies).values()))})
        return sums

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {
            "loss": self._losses.sum() / max(len(self._losses), 1),
            "symbols": len(self._losses),
            **Classifier.rates(sums),
        }
        scores = [sums[f"score:{part}"] for part in range(len(self._parts))]
        return found | ({"folds": len(scores), "spread": statistics.stdev(scores)} if scores[1:] else {})

    def header(self) -> dict[str, Any]:
        return self._header

    def remark(self, header: Mapping[str, Any]) -> str | None:
        if self._ngrams.are_parents:
            return "the model of --from is better on the held-out examples, so its n-grams stay as they were"
        if len(self._parts) == 1:
            return None
        return (
            f"with so few examples, the model is n-grams alone, trained on all {len(self._data.train):,}. "
            f"Its score is from {len(self._parts)} folds, ± their standard deviation"
        )

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        for judge, part in zip(self._judges, self._parts, strict=True):
            for items in batched(part, OUTCOMES_AT_ONCE):
                yield from self._data.outcomes(judge, items)

    def sample(self, model: ModelFile, step: int) -> str:
        return shown_sample(self._data, model, step)
