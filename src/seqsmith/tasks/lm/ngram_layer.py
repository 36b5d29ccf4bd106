"""The n-grams' terms in PyTorch: the path of a GPU, and the reference for native/models/lm/ngrams.cpp."""

import functools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn.ops import is_native
from seqsmith.tasks.lm.ngrams import FIRST_NODE, LOG_COUNT_SCALE, ROOT, TERM_SCALE, NgramTable

_FIRST_SLOPE = 0.2  # of a logit in each context's log count


class _Arrays(NamedTuple):
    """The table on a device. No shape depends on the text, so that a step can be a CUDA graph."""

    keys: Tensor  # by node, ascending: its parent × the vocabulary + its symbol
    first_children: Tensor
    codes: Tensor  # by node
    own: Tensor  # by node: 256 if it is the text's own, to add to its code
    features: Tensor  # by code
    # A column for each symbol that may follow each context:
    orders: Tensor  # its context's length, less 1
    ranks: Tensor  # its place among that context's children
    spread: Tensor  # [orders, columns], one-hot


class NgramLayer(nn.Module):
    def __init__(self, table: NgramTable, hidden: int) -> None:
        super().__init__()
        self.table = table
        self.weight = nn.Parameter(torch.zeros(2 * table.orders, hidden + 2 * table.orders))
        self.bias = nn.Parameter(torch.tensor([0, _FIRST_SLOPE / TERM_SCALE]).repeat(table.orders))
        self._arrays = functools.cache(_arrays_on)

    def use(self, table: NgramTable) -> None:
        """Sends it to the device now, since a step must not touch the host."""
        self.table = table
        if not is_native(self.weight):
            self._arrays(table, self.weight.device, self.weight.dtype)

    def walk(self, ids: Tensor, before: Tensor) -> Tensor:
        """ids [rows, steps] and the contexts before them [rows, orders] -> those at each step."""
        keys = self._arrays(self.table, ids.device, self.weight.dtype).keys
        parents, found = torch.full_like(ids, ROOT), []
        for earlier in before.long().unbind(1):
            wanted = parents * self.table.vocabulary + ids
            nodes = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            found.append(nodes := nodes * (keys[nodes] == wanted))
            parents = torch.cat([earlier[:, None], nodes[:, :-1]], dim=1)
        return torch.stack(found, dim=2)

    def forward(self, logits: Tensor, outputs: Tensor, contexts: Tensor, left_out: Tensor | None) -> Tensor:
        """Adds to `logits`. `left_out` [positions] has each target that the counts include, or else -1."""
        table = self._arrays(self.table, logits.device, logits.dtype)
        children = table.first_children[contexts][:, table.orders] + table.ranks  # [positions, columns]
        children = children * (children < table.first_children[contexts + 1][:, table.orders])
        symbols = table.keys[children] % self.table.vocabulary
        context_codes, codes = table.codes[contexts], table.codes[children]
        if left_out is not None:
            context_codes = context_codes + table.own[contexts] * (left_out[:, None] >= 0)
            codes = codes + table.own[children] * (symbols == left_out[:, None])
        known, log_counts = table.features[context_codes].unbind(2)
        described = torch.stack([known, log_counts * LOG_COUNT_SCALE], dim=2).flatten(1)
        gates = F.linear(torch.cat([outputs, described], dim=1), self.weight, self.bias) * TERM_SCALE
        known, log_counts = table.features[codes].unbind(2)
        terms = gates[:, 0::2] @ table.spread * known + gates[:, 1::2] @ table.spread * log_counts
        return logits.scatter_add(1, symbols, terms.to(logits.dtype))


def _arrays_on(table: NgramTable, device: torch.device, dtype: torch.dtype) -> _Arrays:
    widths = table.widths()
    orders = np.arange(table.orders).repeat(widths)
    by_node = (np.pad(own, (FIRST_NODE, 0)) for own in (table.codes, table.own * 256))
    arrays = (
        np.append([-2, -1], table.parents * table.vocabulary + table.symbols),
        table.first_children,
        *(own.astype(np.int32) for own in by_node),
        table.features(),
        orders,
        np.concatenate(list(map(np.arange, widths))),
        (orders == np.arange(table.orders)[:, None]).astype(np.float32),
    )
    tensors = map(torch.from_numpy, arrays)
    return _Arrays(*(own.to(device, dtype if own.is_floating_point() else None) for own in tensors))
