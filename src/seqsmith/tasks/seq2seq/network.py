"""The networks with attention in PyTorch, and their scorer for a GPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn import CellName
from seqsmith.nn.attention import Linear, Memory, Ragged, attend
from seqsmith.nn.ops import IGNORE, Floats, dropout, is_native, require_room, tanh
from seqsmith.nn.recurrent import RecurrentLayer
from seqsmith.tasks.seq2seq.layers import RecurrentEncoder, Symbols
from seqsmith.tasks.seq2seq.spec import BAND_FEATURES, STAGES, Architecture, Seq2SeqSpec
from seqsmith.tasks.training import full_precision


class ImageEmbedding(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(Linear(*sizes, gain=math.sqrt(2)) for sizes in shape.convolutions)
        self.projection = Linear(BAND_FEATURES * shape.channels, shape.embedding)
        self.bands = nn.Parameter(0.1 * torch.randn(shape.bands, shape.embedding))

    def forward(self, pixels: Tensor, widths: Tensor) -> tuple[Tensor, Ragged]:
        """[images, width, height], from 0 to 255 -> [positions, embedding] of images · bands sequences"""
        # [images, channels, width, height], with the channels last in memory
        features = (pixels.to(self.bands.dtype) / 255)[..., None].permute(0, 3, 1, 2)
        for stage, convolution in zip(STAGES, self.convolutions, strict=True):
            assert isinstance(convolution, Linear)
            # Zeros beyond each image's own edge, so that padding changes nothing.
            inside = torch.arange(features.shape[2], device=widths.device) < widths[:, None]
            kernel = convolution.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
            features = F.conv2d(features * inside[:, None, :, None], kernel, convolution.bias, padding=1)
            if not stage.average:  # the maximum and the ReLU commute, and this order is cheaper
                features = F.max_pool2d(features, stage.pool).relu()
            elif stage.pool == (1, 1):
                features = features.relu_()
            else:
                features = F.avg_pool2d(features.relu_(), stage.pool)
            widths = widths // stage.pool[0]
        images, _, steps, _ = features.shape
        bands = len(self.bands)
        by_band = features.permute(0, 2, 3, 1).reshape(images, steps, bands, -1).transpose(1, 2).flatten(0, 1)
        ragged = Ragged.of_lengths(
            widths[:, None].expand(-1, bands).flatten(), steps, native=is_native(self.bands)
        )
        band_of = ragged.each_position(torch.arange(images * bands, device=widths.device) % bands)
        return self.projection(ragged.flatten(by_band)) + F.embedding(band_of, self.bands), ragged


class RecurrentDecoder(nn.Module):
    """Its state is each layer's [sequences, 2, hidden], and then the last features."""

    def __init__(self, cell: CellName, shape: Architecture, rate: float, weight_dropout: float) -> None:
        super().__init__()
        self.shape, self.rate = shape, rate
        hidden = shape.hidden
        widths = [shape.embedding * (1 + shape.input_feeding)] + [2 * hidden] * (shape.layers - 1)
        self.layers = nn.ModuleList(RecurrentLayer(cell, width, hidden, weight_dropout) for width in widths)
        self.bridge = Linear(hidden, shape.layers * hidden)
        # Queries and values are small, so the keys must be large for attention to be sharp.
        self.keys = Linear(hidden, shape.layers * hidden, bias=False, gain=4)
        self.readout = Linear(2 * hidden, shape.embedding)

    def forward(
        self, embedded: Tensor, ragged: Ragged, memory: Memory, state: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """[positions, embedding] -> the same. The state that is returned holds only after a single step."""
        state = state or self._start(memory)
        embedded = dropout(embedded, self.rate, self.training)
        if not self.shape.input_feeding:
            return self._run(embedded, ragged, memory, state)
        steps, single = [], ragged.full(1)
        for symbols in ragged.pad(embedded).unbind(1):
            features, state = self._run(torch.cat([symbols, state[-1]], dim=1), single, memory, state)
            state[-1] = features
            steps.append(features)
        return ragged.flatten(torch.stack(steps, dim=1)), state

    def _start(self, memory: Memory) -> list[Tensor]:
        # A query of zeros attends to all positions alike.
        nothing = memory.values.new_zeros(memory.ragged.sequences, self.shape.hidden)
        mean = attend(nothing, memory.ragged.full(1), memory.values, memory.values, memory.ragged)
        cells = self.bridge(mean).to(self.bridge.weight.dtype).split(self.shape.hidden, dim=1)
        states = [torch.stack([tanh(c), c], dim=1) for c in cells]
        return [*states, states[0].new_zeros(len(mean), self.shape.embedding)]

    def _run(
        self, values: Tensor, ragged: Ragged, memory: Memory, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        after = []
        for layer, keys, before in zip(self.layers, memory.keys, state, strict=False):
            h, last = layer(values, ragged, before)
            context = attend(h, ragged, keys, memory.values, memory.ragged)
            values = dropout(torch.cat([h, context], dim=1), self.rate, self.training)
            after.append(last)
        return tanh(self.readout(values)), [*after, state[-1]]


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


class Seq2SeqNetwork(nn.Module):
    def __init__(self, spec: Seq2SeqSpec, dropout: float = 0.0, weight_dropout: float = 0.0) -> None:
        super().__init__()
        shape, (source_symbols, target_symbols, conditions) = spec.architecture, spec.symbol_counts
        require_room(shape.shapes(*spec.symbol_counts))
        self.shape, self.end = shape, spec.target.end
        self.source = (
            ImageEmbedding(shape)
            if shape.image_height
            else Symbols(shape.embedding, source_symbols, bias=False)
        )
        self.target = Symbols(shape.embedding, target_symbols)  # also the output layer
        self.conditions = Symbols(shape.embedding, conditions, bias=False, gain=0.3) if conditions else None
        self.encoder: nn.Module
        self.decoder: TransformerDecoder | RecurrentDecoder
        if shape.arch == "transformer":
            self.encoder = TransformerEncoder(shape, dropout)
            self.decoder = TransformerDecoder(shape, dropout)
        else:
            assert shape.arch != "transducer"
            self.encoder = RecurrentEncoder(shape.arch, shape, dropout, weight_dropout)
            self.decoder = RecurrentDecoder(shape.arch, shape, dropout, weight_dropout)

    @property
    def output_weights(self) -> tuple[Tensor, Tensor]:
        assert self.target.bias is not None
        return self.target.weight, self.target.bias

    def encode(self, sources: Tensor, lengths: Tensor, conditions: Tensor | None = None) -> Memory:
        """Padded ids [sequences, steps] or pixels [sequences, width, height], and their lengths or widths."""
        native = is_native(self.target.weight)
        if isinstance(self.source, ImageEmbedding):
            embedded, ragged = self.source(sources, lengths)
        else:
            ragged = Ragged.of_lengths(lengths, sources.shape[1], native=native)
            embedded = self.source.embed(ragged.flatten(sources))
            if self.conditions:
                rows = ragged.each_position(torch.arange(len(sources), device=sources.device))
                embedded = embedded + self.conditions.add_up(conditions).index_select(0, rows)
        values = self.encoder(embedded, ragged)
        if self.shape.bands > 1:  # the encoder reads each band alone; the decoder attends to them all
            ragged = Ragged(ragged.mask.view(len(sources), -1), native=native)
            if native:  # there is no padding between the bands
                ragged = Ragged.of_lengths(ragged.lengths, ragged.steps, native=True)
        return Memory(ragged, values, self.decoder.keys(values).split(self.shape.hidden, dim=1))

    def ragged(self, targets: Tensor) -> Ragged:
        return Ragged(targets != IGNORE, native=is_native(self.target.weight))

    def shifted(self, targets: Tensor) -> Tensor:
        """What the decoder reads to predict `targets` [sequences, steps], which may end in IGNORE."""
        return F.pad(targets[:, :-1].clamp(min=0), (1, 0), value=self.end)

    def decode(self, inputs: Tensor, ragged: Ragged, memory: Memory) -> Tensor:
        """inputs [sequences, steps] -> features [positions, embedding]"""
        features: Tensor = self.decoder(self.target.embed(ragged.flatten(inputs)), ragged, memory)[0]
        return features

    def step(
        self, symbols: Tensor, memory: Memory, state: list[Tensor] | None
    ) -> tuple[Tensor, list[Tensor]]:
        """symbols [sequences] -> logits [sequences, symbols], and a state with a row for each."""
        features, after = self.decoder(self.target.embed(symbols), memory.ragged.full(1), memory, state)
        return self.target(features), after

    @torch.no_grad()
    def with_own_draws(self, inputs: Tensor, draws: Tensor, memory: Memory) -> Tensor:
        """Scheduled sampling. Where `draws` is not negative, it reads that quantile of its own output."""
        columns, state = [inputs[:, 0]], None
        for given, draw in zip(inputs.unbind(1)[1:], draws.unbind(1)[1:], strict=True):
            logits, state = self.step(columns[-1], memory, state)
            drawn = _quantile(logits.float().softmax(dim=1), draw)
            columns.append(torch.where(draw >= 0, drawn, given))
        return torch.stack(columns, dim=1)


def _quantile(probabilities: Tensor, levels: Tensor) -> Tensor:
    # In whole numbers, because a GPU has no deterministic cumulative sum of floats.
    totals = (probabilities * 2**30).long().cumsum(dim=1)
    return (totals <= levels[:, None] * totals[:, -1:]).sum(dim=1).clamp(max=totals.shape[1] - 1)


class AttentionScorer:
    """See Scorer in native/decode/search.h."""

    def __init__(self, network: Seq2SeqNetwork, **sources: Tensor) -> None:
        memory = network.encode(**sources)
        self._network, self._sources, self._memory = network, memory, memory
        self._state: list[Tensor] = []

    def __call__(self, step: int, parents: list[int], symbols: list[int]) -> Floats:
        rows, ids = torch.tensor([parents, symbols], device=self._sources.values.device)
        self._memory = (self._memory if step else self._sources).select(rows)
        state = [tensor[rows] for tensor in self._state] if step else None
        with full_precision():
            logits, self._state = self._network.step(ids, self._memory, state)
        return logits.cpu().numpy()
