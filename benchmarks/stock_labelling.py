"""A labelling model's network and Viterbi search, in PyTorch's own modules. Nothing here uses Seqsmith."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Twin:
    """Of the default networks: LSTMs under a CRF, or convolutions under a max pool."""

    def __init__(self, sizes: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
        self.weights = weights = {name: torch.tensor(array) for name, array in tensors.items()}
        self.filters = [
            weights[f"convolutions.{number}.weight"].unflatten(1, (width, -1)).transpose(1, 2).contiguous()
            for number, width in enumerate(sizes.get("widths", ()))
        ]  # [outputs, inputs, width]
        if self.filters:
            return
        self.lstm = nn.LSTM(
            sizes["embedding"], sizes["hidden"] // 2, sizes["layers"], batch_first=True, bidirectional=True
        )
        self.lstm.eval().requires_grad_(False)
        for depth, (direction, suffix), kind, (ours, theirs) in itertools.product(
            range(sizes["layers"]),
            [("ahead", ""), ("back", "_reverse")],
            ["weight", "bias"],
            [("input", "ih"), ("recurrent", "hh")],
        ):
            given = weights.get(f"layers.{depth}.{direction}.{ours}_{kind}", torch.zeros(()))
            getattr(self.lstm, f"{kind}_{theirs}_l{depth}{suffix}").copy_(given)

    @torch.inference_mode()
    def __call__(self, ids: np.ndarray, lengths: np.ndarray, head: str = "output") -> Tensor:
        """`ids` [tokens, slots] has texts end to end, the longest first. [texts, (steps,) outputs]"""
        values = F.embedding_bag(torch.tensor(ids), self.weights["embedding"], mode="sum")
        mask = None
        if lengths[0] == lengths[-1]:
            padded = values.view(len(lengths), lengths[0], -1)
        else:
            mask = torch.arange(lengths[0]) < torch.from_numpy(lengths)[:, None]
            padded = values.new_zeros(*mask.shape, values.shape[1])
            padded[mask] = values
        encoded = self._pooled(padded, mask) if self.filters else self._read(padded, lengths)
        return F.linear(encoded, self.weights[f"{head}.weight"], self.weights[f"{head}.bias"])

    def _read(self, padded: Tensor, lengths: np.ndarray) -> Tensor:
        if lengths[0] == lengths[-1]:
            return self.lstm(padded)[0]
        packed = pack_padded_sequence(padded, torch.from_numpy(lengths), batch_first=True)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]

    def _pooled(self, padded: Tensor, mask: Tensor | None) -> Tensor:
        channels, pools = padded.transpose(1, 2), []
        for number, kernel in enumerate(self.filters):
            width, bias = kernel.shape[2], self.weights[f"convolutions.{number}.bias"]
            values = F.conv1d(F.pad(channels, ((width - 1) // 2, width // 2)), kernel, bias)
            pools.append((values if mask is None else values.mul_(mask[:, None])).amax(dim=2))
        return torch.cat(pools, dim=1).relu()

    def match(self, queries: Tensor, candidates: Tensor, overlaps: np.ndarray) -> Tensor:
        """A ranker's logits, from the two heads' outputs."""
        joint, verdict = self.weights["joint"], self.weights["verdict"]
        terms = queries.shape[1] - len(joint)
        similarity = (queries[:, :terms] * candidates[:, :terms]).sum(dim=1, keepdim=True)
        inputs = torch.cat([similarity, torch.from_numpy(overlaps)], dim=1)
        units = (queries[:, terms:] + candidates[:, terms:] + inputs @ joint.T).tanh()
        return torch.cat([units, inputs], dim=1) @ verdict[:-1] + verdict[-1]


def viterbi(scores: np.ndarray, lengths: Sequence[int], moves: np.ndarray) -> list[list[int]]:
    """`scores` [texts, steps, tags], the longest first. In NumPy, which is faster at this than PyTorch."""
    into = np.ascontiguousarray(moves[1:, 1:].T)  # [to, from]
    best = np.empty_like(scores)
    best[:, 0] = moves[0, 1:] + scores[:, 0]
    live = (np.arange(scores.shape[1])[:, None] < np.asarray(lengths)).sum(axis=1).tolist()
    for step, count in enumerate(live[1:], start=1):
        best[:count, step] = (best[:count, step - 1, None] + into).max(axis=2) + scores[:count, step]
    paths, onward = np.zeros(scores.shape[:2], np.int64), np.tile(moves[1:, 0], (len(scores), 1))
    for step, count in reversed(list(enumerate(live))):
        paths[:count, step] = tags = (best[:count, step] + onward[:count]).argmax(axis=1)
        onward[:count] = into[tags]
    return [path[:length] for path, length in zip(paths.tolist(), lengths, strict=True)]
