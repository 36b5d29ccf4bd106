"""A language model's loss and gradient on a CPU: one native call, with no autograd."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith import _core
from seqsmith.nn.ops import Floats, array, backend
from seqsmith.tasks.lm.network import LanguageNetwork


class NativePass:
    """Computes what `LanguageNetwork.loss` does, and adds to the `gradients` of its parameters."""

    def __init__(self, network: LanguageNetwork, gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        self._network, self._cell = network, _core.Cell[network.architecture.arch]
        self._names, weights = zip(*network.named_parameters(), strict=True)
        self._weights = list(map(array, weights))
        self._gradients = [array(gradients[weight]).ravel() for weight in weights] if gradients else []

    def __call__(
        self, symbols: NDArray[Any], recurrent: Floats, contexts: Floats, counted: NDArray[Any] | None = None
    ) -> float:
        """`recurrent` and `contexts` are the fields of a `State`, and are updated."""
        network = self._network
        rates = (network.weight_dropout, network.dropout) if network.training else (0.0, 0.0)
        # The keys come from PyTorch's generator, whose state checkpoints hold.
        keys = [int(torch.randint(2**63 - 1, ())) if rate else 0 for _ in network.layers for rate in rates]
        table = network.ngrams.table.native if network.ngrams else None
        return _core.language_loss(
            backend(), self._cell, self._names, self._weights, table, symbols,
            recurrent.reshape(len(symbols), -1), contexts, counted, *rates, keys, self._gradients,
        )  # fmt: skip
