"""A Transformer that normalises before each block."""

import torch
from torch import Tensor, nn

from seqsmith.nn.attention import Linear, Memory, Ragged, attend
from seqsmith.nn.ops import dropout
from seqsmith.runtime.seq2seq_spec import Architecture


def _with_positions(embedded: Tensor, ragged: Ragged, first: int = 0) -> Tensor:
    """Sines, then cosines, of wavelengths up to 10,000 · 2π."""
    half = embedded.shape[1] // 2
    kind = torch.promote_types(embedded.dtype, torch.float32)
    frequencies = 1e-4 ** (torch.arange(half, device=embedded.device, dtype=kind) / half)
    angles = torch.arange(first, first + ragged.steps, device=embedded.device)[:, None] * frequencies
    return embedded + torch.cat([angles.sin(), angles.cos()], dim=1).index_select(0, ragged.step_numbers())


class _Block(nn.Module):
    """The stream gains outward(something of inward(norm(stream)))."""

    def __init__(self, width: int, projected: int, inner: int, rate: float, *, bias: bool = False) -> None:
        super().__init__()
        self.rate = rate
        self.norm = nn.LayerNorm(width)
        self.inward = Linear(width, projected, bias=bias)
        self.outward = Linear(inner, width, bias=False, gain=0.5)

    def read(self, stream: Tensor) -> Tensor:
        projected: Tensor = self.inward(self.norm(stream))
        return projected

    def write(self, stream: Tensor, inner: Tensor) -> Tensor:
        return stream + dropout(self.outward(inner), self.rate, self.training)


class _Layer(nn.Module):
    def __init__(self, shape: Architecture, rate: float, *, reads_source: bool) -> None:
        super().__init__()
        width, self.heads = shape.hidden, shape.heads
        self.attention = _Block(width, 3 * width, width, rate)
        self.source = _Block(width, width, width, rate) if reads_source else None
        self.feed = _Block(width, shape.feed_forward, shape.feed_forward, rate, bias=True)

    def forward(
        self,
        stream: Tensor,
        ragged: Ragged,
        source: tuple[Tensor, Tensor, Ragged] | None = None,
        past: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`past` [sequences, steps, 3 · width] holds the steps before a single one. It is returned, grown."""
        projected, seen = self.attention.read(stream), ragged
        queries, keys, values = projected.chunk(3, dim=1)
        projected = projected[:, None]
        if past is not None:
            projected = torch.cat([past, projected], dim=1)
            _, keys, values = projected.flatten(0, 1).chunk(3, dim=1)
            seen = ragged.full(projected.shape[1])
        attended = attend(queries, ragged, keys, values, seen, self.heads, causal=self.source is not None)
        stream = self.attention.write(stream, attended)
        if self.source and source:
            stream = self.source.write(stream, attend(self.source.read(stream), ragged, *source, self.heads))
        return self.feed.write(stream, self.feed.read(stream).relu_()), projected


class TransformerEncoder(nn.Module):
    def __init__(self, shape: Architecture, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.layers = nn.ModuleList(
            _Layer(shape, rate, reads_source=False) for _ in range(shape.encoder_layers)
        )
        self.norm = nn.LayerNorm(shape.hidden)

    def forward(self, embedded: Tensor, ragged: Ragged) -> Tensor:
        stream = dropout(_with_positions(embedded, ragged), self.rate, self.training)
        for layer in self.layers:
            stream, _ = layer(stream, ragged)
        encoded: Tensor = self.norm(stream)
        return encoded


class TransformerDecoder(nn.Module):
    """Its state is each layer's queries, keys and values so far."""

    def __init__(self, shape: Architecture, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.layers = nn.ModuleList(_Layer(shape, rate, reads_source=True) for _ in range(shape.layers))
        self.keys = Linear(shape.hidden, 2 * shape.layers * shape.hidden, bias=False)  # and values
        self.norm = nn.LayerNorm(shape.hidden)
        # With tied weights, a gain of 1 would begin by predicting the symbol that was just read.
        nn.init.constant_(self.norm.weight, 0.5)

    def forward(
        self, embedded: Tensor, ragged: Ragged, memory: Memory, state: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """[positions, hidden] -> the same. A state is taken and returned only for a single step."""
        stream = _with_positions(embedded, ragged, state[0].shape[1] if state else 0)
        stream = dropout(stream, self.rate, self.training)
        after = []
        for depth, layer in enumerate(self.layers):
            source = (*memory.keys[2 * depth : 2 * depth + 2], memory.ragged)
            stream, kept = layer(stream, ragged, source, state[depth] if state else None)
            after.append(kept)
        return self.norm(stream), after
