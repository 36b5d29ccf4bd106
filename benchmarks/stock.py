"""The baselines: what a careful user would write with PyTorch alone. Nothing here uses Seqsmith."""

import time
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Shape(NamedTuple):
    layers: int
    hidden: int
    window: int
    batch: int

    def __str__(self) -> str:
        return f"{self.layers}×{self.hidden}/{self.window}/{self.batch}"


def encode(text: str) -> Tensor:
    numbers = {character: number for number, character in enumerate(sorted(set(text)))}
    return torch.tensor([numbers[character] for character in text])


class Network(nn.Module):
    """One-hot input unless `embedding` is given."""

    def __init__(
        self, symbols: int, hidden: int, layers: int = 1, embedding: int = 0, dropout: float = 0
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(symbols, embedding) if embedding else None
        self.lstm = nn.LSTM(embedding or symbols, hidden, layers)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden, symbols)
        self.register_buffer("one_hot", None if embedding else torch.eye(symbols), persistent=False)

    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding(ids) if self.embedding else F.embedding(ids, self.one_hot)

    def forward(
        self, ids: Tensor, state: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """ids [steps, batch] -> logits [steps, batch, symbols]"""
        features, state = self.lstm(self.embed(ids), state)
        return self.output(self.dropout(features)), state


class AdamLoop:
    """Whole training steps on one-hot windows, with the data on the device and no host read."""

    def __init__(self, ids: Tensor, shape: Shape, device: str = "cpu") -> None:
        self.ids, self.shape = ids.to(device), shape
        self.network = Network(int(ids.max()) + 1, shape.hidden, shape.layers).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), 0.002)
        self.offsets = torch.arange(shape.window + 1, device=device)[:, None]

    def step(self) -> None:
        starts = torch.randint(len(self.ids) - self.shape.window, (self.shape.batch,), device=self.ids.device)
        windows = self.ids[starts + self.offsets]
        loss = F.cross_entropy(self.network(windows[:-1])[0].flatten(0, 1), windows[1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def characters_per_second(self, steps: int, *, onednn: bool = True) -> float:
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, onednn
        try:
            self.step()
            self._wait()
            began = time.perf_counter()
            for _ in range(steps):
                self.step()
            self._wait()
            return steps * self.shape.window * self.shape.batch / (time.perf_counter() - began)
        finally:
            torch.backends.mkldnn.enabled = before

    def _wait(self) -> None:
        if self.ids.is_cuda:
            torch.cuda.synchronize()
