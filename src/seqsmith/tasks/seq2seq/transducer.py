"""The edit transducer in PyTorch, its native training pass, and its scorer for a GPU."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith import _core
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.nn.attention import Linear, Ragged
from seqsmith.nn.ops import (
    IGNORE,
    Floats,
    Soft,
    array,
    backend,
    dropout,
    is_native,
    optional_array,
    require_room,
    soft_output_loss,
)
from seqsmith.nn.recurrent import RecurrentLayer
from seqsmith.tasks.seq2seq.layers import RecurrentEncoder, Symbols
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec
from seqsmith.tasks.training import full_precision
from seqsmith.training.task import Batch


class Member(nn.Module):
    """At each step the decoder reads its last action, and the encoded symbol that it has come to."""

    def __init__(self, spec: Seq2SeqSpec, rate: float, weight_dropout: float) -> None:
        super().__init__()
        shape, (source_symbols, target_symbols, conditions) = spec.architecture, spec.symbol_counts
        hidden, width, self.rate = shape.hidden, shape.embedding, rate
        self.source = Symbols(width, source_symbols, bias=False)
        self.actions = Symbols(width, 2 * target_symbols, bias=False)
        self.conditions = Symbols(width, conditions, bias=False, gain=0.3) if conditions else None
        self.encoder = RecurrentEncoder("lstm", shape, rate, weight_dropout)
        inputs = [width + hidden] + [hidden] * (shape.layers - 1)
        self.decoder = nn.ModuleList(RecurrentLayer("lstm", own, hidden, weight_dropout) for own in inputs)
        self.readout = Linear(2 * hidden, hidden)
        self.output = Linear(hidden, 2 * target_symbols)
        nn.init.zeros_(self.source.weight[UNKNOWN])  # it may never be trained, and should then say nothing

    def embed(self, table: Symbols, ids: Tensor, marks: Tensor | None) -> Tensor:
        """[sequences, steps] -> [sequences, steps, embedding]"""
        return (
            table.embed(ids) + self.conditions.add_up(marks)[:, None] if self.conditions else table.embed(ids)
        )

    def encode(self, sources: Tensor, lengths: Tensor, marks: Tensor | None) -> Tensor:
        """-> [sequences, steps, hidden]"""
        ragged = Ragged.of_lengths(lengths, sources.shape[1], native=is_native(self.output.weight))
        return ragged.pad(self.encoder(ragged.flatten(self.embed(self.source, sources, marks)), ragged))

    def decode(
        self, embedded: Tensor, read: Tensor, ragged: Ragged, state: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """[positions, embedding] and [positions, hidden] -> features [positions, hidden]"""
        values, after = torch.cat([dropout(embedded, self.rate, self.training), read], dim=1), []
        for depth, layer in enumerate(self.decoder):
            values, last = layer(values, ragged, state[depth] if state else None)
            values = dropout(values, self.rate, self.training)
            after.append(last)
        return self.readout(torch.cat([read, values], dim=1)).relu(), after


class TransducerNetwork(nn.Module):
    """Its members learn apart, and predict together."""

    def __init__(
        self, spec: Seq2SeqSpec, dropout: float = 0.0, weight_dropout: float = 0.0, smoothing: float = 0.0
    ) -> None:
        super().__init__()
        require_room(spec.architecture.shapes(*spec.symbol_counts))
        self.start, self.rates = 2 * spec.target.end, (dropout, weight_dropout, smoothing)
        self.all = [Member(spec, dropout, weight_dropout) for _ in range(spec.architecture.members)]
        self.members = nn.ModuleList(self.all)

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the actions, as the mean of the members'."""
        ragged, features = self._features(batch)
        actions, smoothing = ragged.flatten(batch["target"]), self.rates[2]
        share = ragged.flatten(ragged.mask).to(self.all[0].output.weight.dtype) / len(self.all)
        soft = Soft(actions.clamp(min=0)[:, None], share[:, None] * (1 - smoothing), share * smoothing)
        losses = []
        for member, own in zip(self.all, features, strict=True):
            assert member.output.bias is not None
            losses.append(soft_output_loss(own, member.output.weight, member.output.bias, actions, soft)[0])
        return torch.stack(losses).sum()

    def cross_entropy(self, batch: Batch) -> Tensor:
        """Summed, of the members together."""
        ragged, features = self._features(batch)
        logprobs = self.mean([member.output(own) for member, own in zip(self.all, features, strict=True)])
        return F.nll_loss(
            logprobs, ragged.flatten(batch["target"]), ignore_index=IGNORE, reduction="none"
        ).sum()

    @staticmethod
    def mean(logits: list[Tensor]) -> Tensor:
        stacked = torch.stack(logits)
        stacked = stacked.to(torch.promote_types(stacked.dtype, torch.float32))
        return stacked.log_softmax(dim=2).logsumexp(dim=0) - math.log(len(logits))

    def _features(self, batch: Batch) -> tuple[Ragged, list[Tensor]]:
        actions, marks = batch["target"], batch.get("conditions")
        ragged = Ragged(actions != IGNORE, native=is_native(self.all[0].output.weight))
        previous = F.pad(actions[:, :-1].clamp(min=0), (1, 0), value=self.start)
        rows, width = len(actions), batch["source"].shape[1]
        # Among all the batch's symbols, since a GPU's index_select has a deterministic gradient.
        places = (previous % 2).cumsum(dim=1) + width * torch.arange(rows, device=actions.device)[:, None]
        features = []
        for member in self.all:
            read = (
                member.encode(batch["source"], batch["lengths"], marks)
                .flatten(0, 1)
                .index_select(0, ragged.flatten(places))
            )
            embedded = ragged.flatten(member.embed(member.actions, previous, marks))
            features.append(member.decode(embedded, read, ragged)[0])
        return ragged, features


class NativePass:
    """Computes what `TransducerNetwork.loss` does, and adds to the `gradients` of its parameters."""

    def __init__(self, network: TransducerNetwork, gradients: Mapping[Tensor, Tensor]) -> None:
        names, weights = zip(*network.named_parameters(), strict=True)
        sums = [array(gradients[weight]).ravel() for weight in weights]
        self._network, self._native = network, _core.TransducerPass(names, list(map(array, weights)), sums)

    def __call__(self, batch: Batch, carry: Batch) -> tuple[float, int]:
        sources, lengths, actions = (array(batch[name]) for name in ("source", "lengths", "target"))
        key = int(torch.randint(2**63 - 1, ()))  # from PyTorch's generator, whose state checkpoints hold
        marks, network = optional_array(batch.get("conditions")), self._network
        total = self._native.run(
            backend(), sources, lengths, actions, marks, network.start, *network.rates, key
        )
        return total, int((actions != IGNORE).sum())


class TransducerScorer:
    """See Scorer in native/decode/search.h."""

    def __init__(
        self, network: TransducerNetwork, sources: Tensor, lengths: Tensor, conditions: Tensor | None = None
    ) -> None:
        self._network, self._marks = network, conditions
        self._encoded = [member.encode(sources, lengths, conditions) for member in network.all]
        self._sources = self._positions = lengths  # of each row
        self._states: list[list[Tensor]] = []

    def __call__(self, step: int, parents: list[int], actions: list[int]) -> Floats:
        rows, ids = torch.tensor([parents, actions], device=self._sources.device)
        self._sources = self._sources[rows] if step else rows
        self._positions = (self._positions[rows] if step else 0) + ids % 2
        marks = None if self._marks is None else self._marks[self._sources]
        single = Ragged(torch.ones_like(ids, dtype=torch.bool)[:, None], native=is_native(self._encoded[0]))
        logits, states = [], []
        with full_precision():
            for number, (member, encoded) in enumerate(zip(self._network.all, self._encoded, strict=True)):
                before = [state[rows] for state in self._states[number]] if step else None
                embedded = member.embed(member.actions, ids[:, None], marks)[:, 0]
                features, after = member.decode(
                    embedded, encoded[self._sources, self._positions], single, before
                )
                logits.append(member.output(features))
                states.append(after)
        self._states = states
        return self._network.mean(logits).cpu().numpy()
