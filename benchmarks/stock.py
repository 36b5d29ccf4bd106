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


def train_adamw(train: Tensor, valid: Tensor, symbols: int, seconds: float, dropout: float) -> float:
    """A well-set LSTM for `seconds` of pure training. Returns its lowest loss on `valid` at context 256.

    256 units on a 64-wide embedding, batches of 32 × 64 with the state carried and now and then zeroed,
    AdamW at 0.01 with a warm-up and a linear decay over the last 60%, the norm clipped at 1. The schedule
    ends after 30 epochs if that comes first. Its 20 validations are not counted against its time.
    """
    torch.manual_seed(0)
    batch, window = 32, 64
    network = Network(symbols, 256, embedding=64, dropout=dropout)
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, betas=(0.9, 0.99), weight_decay=0.05)
    places = torch.arange(batch) * len(train) // batch + torch.arange(window + 1)[:, None]
    state, step, spent, done, losses = None, 0, 0.0, 0.0, []
    while done < 1:
        began = time.perf_counter()
        optimizer.param_groups[0]["lr"] = 0.01 * min((step + 1) / 20, 1, (1 - done) / 0.6)
        windows = train[(places + step * window) % len(train)]
        logits, state = network(windows[:-1], state)
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), windows[1:].flatten()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        keep = (torch.rand(batch, 1) > 0.08).float()
        state = (state[0].detach() * keep, state[1].detach() * keep)
        step, spent = step + 1, spent + time.perf_counter() - began
        done = max(spent / seconds, step * batch * window / (30 * len(train)))
        if done >= min((len(losses) + 1) / 20, 1):
            losses.append(loss_at_context(network, valid, 256))
    return min(losses)


@torch.no_grad()
def loss_at_context(network: Network, ids: Tensor, context: int) -> float:
    network.eval()
    total = 0.0
    padding = -(len(ids) - 1) % context
    inputs = F.pad(ids[:-1], (0, padding)).view(-1, context)
    targets = F.pad(ids[1:], (0, padding), value=-100).view(-1, context)
    for part, wanted in zip(inputs.split(32), targets.split(32), strict=True):
        total += F.cross_entropy(network(part.T)[0].flatten(0, 1), wanted.T.flatten(), reduction="sum").item()
    network.train()
    return total / (len(ids) - 1)
