"""The sequence-to-sequence network. Its tensors have the names that the model file uses."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn.attention import Linear, Memory, Ragged
from seqsmith.nn.backend import is_native
from seqsmith.nn.images import ImageEmbedding
from seqsmith.nn.ops import IGNORE
from seqsmith.nn.recurrent_seq2seq import RecurrentDecoder, RecurrentEncoder
from seqsmith.nn.room import require_room
from seqsmith.nn.transformer import TransformerDecoder, TransformerEncoder
from seqsmith.runtime.seq2seq_spec import Architecture


class _Symbols(Linear):
    """An embedding, stored at the scale that suits an output layer."""

    def embed(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight) * math.sqrt(self.weight.shape[1])


class Seq2SeqNetwork(nn.Module):
    def __init__(
        self,
        shape: Architecture,
        source_symbols: int,
        target_symbols: int,
        end: int,
        *,
        dropout: float = 0.0,
        weight_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_room(shape.shapes(source_symbols, target_symbols))
        self.shape, self.end = shape, end
        self.source = (
            ImageEmbedding(shape)
            if shape.image_height
            else _Symbols(shape.embedding, source_symbols, bias=False)
        )
        self.target = _Symbols(shape.embedding, target_symbols)  # also the output layer
        self.encoder: nn.Module
        self.decoder: TransformerDecoder | RecurrentDecoder
        if shape.arch == "transformer":
            self.encoder, self.decoder = (
                TransformerEncoder(shape, dropout),
                TransformerDecoder(shape, dropout),
            )
        else:
            self.encoder = RecurrentEncoder(shape, dropout, weight_dropout)
            self.decoder = RecurrentDecoder(shape, dropout, weight_dropout)

    @property
    def output_weights(self) -> tuple[Tensor, Tensor]:
        assert self.target.bias is not None
        return self.target.weight, self.target.bias

    def encode(self, sources: Tensor, lengths: Tensor) -> Memory:
        """Padded ids [sequences, steps] or pixels [sequences, width, height], and their lengths or widths."""
        native = is_native(self.target.weight)
        if isinstance(self.source, ImageEmbedding):
            embedded, ragged = self.source(sources, lengths)
        else:
            ragged = Ragged.of_lengths(lengths, sources.shape[1], native=native)
            embedded = self.source.embed(ragged.flatten(sources))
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
