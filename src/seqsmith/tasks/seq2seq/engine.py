"""Runs a sequence-to-sequence model on a PyTorch device, under the native core's searches."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith import _core
from seqsmith.nn.attention import Memory
from seqsmith.nn.backend import Floats
from seqsmith.nn.seq2seq import Seq2SeqNetwork
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.runtime.seq2seq_engine import Longs, Sequences
from seqsmith.tasks.batching import Padder
from seqsmith.tasks.inference import full_precision, loaded_network


class Seq2SeqEngine:
    def __init__(self, model: Seq2SeqModel, device: torch.device) -> None:
        spec = model.spec
        self._network = loaded_network(
            lambda: Seq2SeqNetwork(spec.architecture, *spec.symbol_counts, spec.target.end),
            model.file,
            device,
        )
        self._device = device

    def read(self, sources: NDArray[Any], lengths: Longs) -> _core.Reading:
        padder = Padder(Sequences(sources, lengths), 0)

        def open_group(group: list[int]) -> Callable[[int, list[int], list[int]], Floats]:
            padded = (padder.take(np.array(group)), lengths[group])
            with full_precision():
                memory = self._network.encode(
                    *(torch.from_numpy(values).to(self._device) for values in padded)
                )
            return _Scorer(self._network, memory)

        return _core.Reading.from_function(open_group, len(lengths), len(self._network.target.weight))


class _Scorer:
    """See Scorer in native/search.h."""

    def __init__(self, network: Seq2SeqNetwork, memory: Memory) -> None:
        self._network, self._sources, self._memory = network, memory, memory
        self._state: list[Tensor] = []

    def __call__(self, step: int, parents: list[int], symbols: list[int]) -> Floats:
        rows, ids = torch.tensor([parents, symbols], device=self._sources.values.device)
        self._memory = (self._memory if step else self._sources).select(rows)
        state = [tensor[rows] for tensor in self._state] if step else None
        with full_precision():
            logits, self._state = self._network.step(ids, self._memory, state)
        return logits.cpu().numpy()
