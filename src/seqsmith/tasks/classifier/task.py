"""What the trainer runs for a classifier: a network beside the n-grams, or linear models alone."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqsmith.data.scratch import batched
from seqsmith.modelfile import Arrays, ModelFile
from seqsmith.tasks.classifier.calibration import Evidence
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.classifier.ngrams import Ngrams, linear_header, texts_of
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.task import LEAST_SHARE, EncoderTask, Fit, shown_sample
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
        self.constants, self._ngrams = {**self.constants, **ngrams.tensors}, ngrams
        if ngrams.tensors:
            self.least_share = LEAST_SHARE
        self._may_drop_network = may_drop_network
        self._alone = ngrams.calibrator.fit() if ngrams.tensors else None

    def _fitted(self, model: ModelFile) -> Fit:
        if not (texts := self._ngrams.texts):
            return Fit()
        opened = self._opened(model)
        calibrator = self._ngrams.calibrator
        if self._untouched and self._ngrams.tensors:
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
            return super().remark(header)
        return "the network added nothing on the held-out examples, so the model is its n-grams alone"


class Probes(NamedTuple):
    whole: Arrays
    parts: Sequence[Arrays]  # each fitted without one part of the held-out examples


class LinearTask(Task):
    """N-grams, a probe over a frozen encoder, or both. They are fitted already."""

    steps_per_epoch, parent_competes = 0, False

    def __init__(self, data: EncoderDataset[Any], ngrams: Ngrams, probes: Probes | None = None) -> None:
        self.network, self.constants, self._data, self._ngrams = nn.Module(), ngrams.tensors, data, ngrams
        files, logits = [own.file for own in ngrams.judges], None
        if probes and data.frozen:
            self.constants = {**ngrams.tensors, **data.frozen.tensors, **probes.whole}
            files = [
                ModelFile(
                    ngrams.header | {"ngrams": own.header.get("ngrams")},
                    {**own.tensors, **data.frozen.tensors, **probe},
                )
                for own, probe in zip(files or [ModelFile({}, {})], probes.parts, strict=True)
            ]
            logits = np.concatenate(
                [
                    data.opened(own).native.network_logits(part, 1)
                    for own, part in zip(files, texts_of(ngrams.parts), strict=True)
                ]
            )
        calibration, self._losses = ngrams.calibrator.fit(logits)
        self._header = ngrams.header | ({"calibration": calibration} if len(self._losses) else {})
        self._judges = [
            data.opened(ModelFile({**own.header, "calibration": self._header["calibration"]}, own.tensors))
            for own in files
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
            return self._data.hint
        kind = "keeps its encoder frozen, and is" if self._data.frozen else "is n-grams alone,"
        return (
            f"with so few examples, the model {kind} trained on all {len(self._data.train):,}. "
            f"Its score is from {len(self._parts)} folds, ± their standard deviation"
        ) + (f". Also, {self._data.hint}" if self._data.hint else "")

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        for judge, part in zip(self._judges, self._parts, strict=True):
            for items in batched(part, OUTCOMES_AT_ONCE):
                yield from self._data.outcomes(judge, items)

    def sample(self, model: ModelFile, step: int) -> str:
        return shown_sample(self._data, model, step)
