"""The language model as the trainer sees it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from seqsmith.errors import SeqsmithWarning
from seqsmith.modelfile import ModelFile
from seqsmith.nn.lm import LanguageNetwork
from seqsmith.nn.ops import IGNORE
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.settings.lm import LanguageModelSettings
from seqsmith.tasks.lm.windows import LONGEST_ITEM, Text, Windows
from seqsmith.text.corpus import Corpus
from seqsmith.text.units import UNIT_NOUNS
from seqsmith.training.task import Batch, Loss, Task

_SAMPLED_ITEMS = 5


class LanguageTask(Task):
    network: LanguageNetwork

    def __init__(
        self,
        corpus: Corpus,
        spec: LanguageModelSpec,
        network: LanguageNetwork,
        settings: LanguageModelSettings,
        device: torch.device,
        provenance: Mapping[str, Any] = {},
    ) -> None:
        self._header = {**spec.to_header(), **provenance}
        self._spec, self._settings = spec, settings
        self._windows = Windows(corpus.train, settings, device)
        self._valid = Text(corpus.valid, device) if corpus.valid else None
        self.network = network.to(device)
        self.steps_per_epoch = self._windows.steps_per_epoch
        self.counted = UNIT_NOUNS[spec.vocabulary.unit] + "s"

    def batch(self, step: int) -> Batch:
        return self._windows.batch(step)

    def initial_carry(self) -> Batch:
        return {"state": self.network.zero_state(self._settings.batch)} if self._windows.carried else {}

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        symbols, padded = batch["symbols"], self._spec.lines
        state = carry["state"] * batch["keep"][:, None, None, None] if carry else None
        total, state = self.network.loss(symbols, state, padded=padded)
        count = _targets(symbols) if padded else symbols[:, 1:].numel()
        return Loss(total, count, {"state": state} if carry else {})

    def hidden_matrices(self) -> Iterable[Tensor]:
        lookup = (
            None if self._spec.architecture.embedding else "0.input_weight"
        )  # one-hot: an embedding itself
        return [
            weight
            for name, weight in self.network.layers.named_parameters()
            if weight.dim() == 2 and name != lookup
        ]

    def validation_batches(self) -> Iterator[Batch]:
        if self._valid:
            longest = max(self._settings.window, LONGEST_ITEM)
            for symbols in self._valid.validation_batches(self._settings.valid_symbols, longest):
                yield {"symbols": symbols}

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        return {
            "nats": self.network.loss(batch["symbols"], padded=True)[0],
            "symbols": _targets(batch["symbols"]),
        }

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        return {"loss": sums["nats"] / sums["symbols"], "symbols": int(sums["symbols"])}

    def header(self) -> dict[str, Any]:
        return self._header

    def sample(self, model: ModelFile, step: int) -> str:
        count = _SAMPLED_ITEMS if self._spec.lines else 1
        with warnings.catch_warnings(action="ignore", category=SeqsmithWarning):  # of items cut short
            return "\n".join(
                LanguageModel(model, threads=1).generate(
                    count=count, length=self._settings.sample_length, seed=step
                )
            )


def _targets(symbols: Tensor) -> Tensor:
    return (symbols[:, 1:] != IGNORE).sum()
