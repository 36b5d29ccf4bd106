"""Lets the native searches run a network in PyTorch, as on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith.data.conditions import as_marks
from seqsmith.nn.ops import Floats
from seqsmith.tasks.batching import Padder, send
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.network import AttentionScorer, Seq2SeqNetwork
from seqsmith.tasks.seq2seq.transducer import TransducerNetwork, TransducerScorer
from seqsmith.tasks.training import full_precision, loaded_network

Scorer = Callable[[int, list[int], list[int]], Floats]


class Seq2SeqEngine:
    def __init__(self, model: Seq2SeqModel, device: torch.device) -> None:
        spec, self._device = model.spec, device
        edits = spec.architecture.arch == "transducer"
        self._network = loaded_network(
            lambda: (TransducerNetwork if edits else Seq2SeqNetwork)(spec), model.file, device
        )
        self._scorer: Callable[..., Scorer] = TransducerScorer if edits else AttentionScorer
        self._conditions = len(spec.conditions)

    def read(
        self, sources: NDArray[Any], lengths: Longs, conditions: list[list[int]]
    ) -> Callable[[list[int]], Scorer]:
        padder = Padder(Sequences(sources, lengths), 0)

        def open_group(group: list[int]) -> Scorer:
            padded = {"sources": padder.take(np.array(group)), "lengths": lengths[group]}
            if self._conditions:
                padded["conditions"] = as_marks([conditions[row] for row in group], self._conditions)
            with full_precision():
                return self._scorer(self._network, **send(padded, self._device))

        return open_group
