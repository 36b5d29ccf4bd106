"""A model file's text network and its beam search, in PyTorch alone. Nothing here uses Seqsmith.

The hypotheses of a source are a dimension of their own, so they share one copy of its keys and values.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

# A mask (None with no padding), then keys and values. Each has a row for each source.
Memory = list[Any]
State = list[Tensor]  # each has a row for each hypothesis


class Twin:
    def __init__(self, sizes: Mapping[str, Any], tensors: Mapping[str, Any], dtype: torch.dtype) -> None:
        self.sizes, self.hidden, self.dtype = sizes, sizes["hidden"], dtype
        self.weights = {name: torch.tensor(array, dtype=dtype) for name, array in tensors.items()}
        self.tables = {
            side: self.weights[f"{side}.weight"] * math.sqrt(sizes["embedding"])
            for side in ("source", "target")
            if f"{side}.weight" in self.weights
        }

    def linear(self, name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def read(self, sources: Sequence[Sequence[int]]) -> Memory:
        lengths = [len(ids) for ids in sources]
        longest = max(lengths)
        padded = torch.tensor([[*ids, *[0] * (longest - len(ids))] for ids in sources])
        mask = None
        if min(lengths) < longest:
            mask = (torch.arange(longest) < torch.tensor(lengths)[:, None])[:, None, None]
        return self.remember(self.encode(F.embedding(padded, self.tables["source"]), mask), mask)

    def encode(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        """[sources, positions, embedding] -> [sources, positions, hidden]"""
        raise NotImplementedError

    def remember(self, encoded: Tensor, mask: Tensor | None) -> Memory:
        raise NotImplementedError

    def step(self, symbols: Tensor, memory: Memory, state: State | None) -> tuple[Tensor, State]:
        """symbols [sources, hypotheses] -> logits [sources, hypotheses, symbols]. The first step has one."""
        raise NotImplementedError


class RecurrentTwin(Twin):
    def __init__(self, sizes: Mapping[str, Any], tensors: Mapping[str, Any], dtype: torch.dtype) -> None:
        super().__init__(sizes, tensors, dtype)
        self.lstm, self.feeding = sizes["arch"] == "lstm", bool(sizes.get("input_feeding"))
        stack, cell = (nn.LSTM, nn.LSTMCell) if self.lstm else (nn.GRU, nn.GRUCell)
        depths = range(sizes["encoder_layers"])
        self.encoder = stack(
            sizes["embedding"],
            self.hidden // 2,
            len(depths),
            batch_first=True,
            bidirectional=True,
            dtype=dtype,
        ).eval()
        for depth, (direction, suffix) in itertools.product(depths, [("ahead", ""), ("back", "_reverse")]):
            self._fill(self.encoder, f"encoder.layers.{depth}.{direction}.", f"_l{depth}{suffix}")
        self.cells = []
        for depth in range(sizes["layers"]):
            prefix = f"decoder.layers.{depth}."
            self.cells.append(cell(self.weights[f"{prefix}input_weight"].shape[1], self.hidden, dtype=dtype))
            self._fill(self.cells[-1], prefix, "")

    def _fill(self, module: nn.Module, prefix: str, suffix: str) -> None:
        module.requires_grad_(False)
        for kind, (ours, theirs) in itertools.product(
            ["weight", "bias"], [("input", "ih"), ("recurrent", "hh")]
        ):
            given = self.weights.get(f"{prefix}{ours}_{kind}", torch.zeros(()))
            getattr(module, f"{kind}_{theirs}{suffix}").copy_(given)

    def encode(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return self.encoder(embedded)[0]
        packed = pack_padded_sequence(
            embedded, mask.flatten(1).sum(1), batch_first=True, enforce_sorted=False
        )
        return pad_packed_sequence(self.encoder(packed)[0], batch_first=True)[0]

    def remember(self, encoded: Tensor, mask: Tensor | None) -> Memory:
        values = encoded[:, None].contiguous()
        keys = self.linear("decoder.keys", values).split(self.hidden, dim=3)
        return [mask, values, *(own.contiguous() for own in keys)]

    def _initial(self, mask: Tensor | None, values: Tensor) -> State:
        """The last features, and then each layer's h and, in an LSTM, c."""
        mean = values.sum((1, 2)) / (values.shape[2] if mask is None else mask.sum(3).flatten(1))
        state = [mean.new_zeros(len(mean), self.sizes["embedding"])] if self.feeding else []
        for bridged in self.linear("decoder.bridge", mean).split(self.hidden, dim=1):
            state += [bridged.tanh(), bridged] if self.lstm else [bridged.tanh()]
        return state

    def step(self, symbols: Tensor, memory: Memory, state: State | None) -> tuple[Tensor, State]:
        mask, values, *keys = memory
        before, after = iter(self._initial(mask, values) if state is None else state), []
        below = F.embedding(symbols.flatten(), self.tables["target"])
        if self.feeding:
            below = torch.cat([below, next(before)], dim=1)
        for cell, own_keys in zip(self.cells, keys, strict=True):
            new = cell(below, (next(before), next(before))) if self.lstm else [cell(below, next(before))]
            after += new
            queries = new[0].view(len(symbols), 1, -1, self.hidden)
            context = F.scaled_dot_product_attention(queries, own_keys, values, mask)
            below = torch.cat([new[0], context.flatten(0, 2)], dim=1)
        features = self.linear("decoder.readout", below).tanh_()
        logits = self.linear("target", features).unflatten(0, symbols.shape)
        return logits, [features, *after] if self.feeding else after


class TransformerTwin(Twin):
    def __init__(self, sizes: Mapping[str, Any], tensors: Mapping[str, Any], dtype: torch.dtype) -> None:
        super().__init__(sizes, tensors, dtype)
        half = self.hidden // 2
        angles = torch.arange(4200.0).double()[:, None] * 1e4 ** -(torch.arange(half).double() / half)
        self.positions = torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)
        self.head = self.hidden // sizes["heads"]

    def _norm(self, name: str, stream: Tensor) -> Tensor:
        return F.layer_norm(
            stream, [self.hidden], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def _inward(self, block: str, stream: Tensor) -> Tensor:
        return self.linear(f"{block}.inward", self._norm(f"{block}.norm", stream))

    def _heads(self, values: Tensor) -> tuple[Tensor, ...]:
        """[rows, positions, n · hidden] -> n of [rows, heads, positions, head]"""
        return values.unflatten(2, (-1, self.sizes["heads"], self.head)).permute(2, 0, 3, 1, 4).unbind()

    def _attended(self, block: str, *arguments: Tensor | None) -> Tensor:
        mixed = F.scaled_dot_product_attention(*arguments)
        return self.linear(f"{block}.outward", mixed.transpose(1, 2).flatten(2))

    def _fed(self, block: str, stream: Tensor) -> Tensor:
        return self.linear(f"{block}.outward", self._inward(block, stream).relu_())

    def encode(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        stream = embedded + self.positions[: embedded.shape[1]]
        for depth in range(self.sizes["encoder_layers"]):
            block = f"encoder.layers.{depth}.attention"
            stream += self._attended(block, *self._heads(self._inward(block, stream)), mask)
            stream += self._fed(f"encoder.layers.{depth}.feed", stream)
        return self._norm("encoder.norm", stream)

    def remember(self, encoded: Tensor, mask: Tensor | None) -> Memory:
        return [mask, *(part.contiguous() for part in self._heads(self.linear("decoder.keys", encoded)))]

    def step(self, symbols: Tensor, memory: Memory, state: State | None) -> tuple[Tensor, State]:
        mask, *source = memory
        stream = (
            F.embedding(symbols, self.tables["target"]) + self.positions[state[0].shape[2] if state else 0]
        )
        after: State = []
        for depth in range(self.sizes["layers"]):
            layer, pair = f"decoder.layers.{depth}", slice(2 * depth, 2 * depth + 2)
            block = f"{layer}.attention"
            queries, *kept = self._heads(self._inward(block, stream.view(-1, 1, self.hidden)))
            if state:
                kept = [torch.cat(parts, dim=2) for parts in zip(state[pair], kept, strict=True)]
            after += kept
            stream += self._attended(block, queries, *kept).view_as(stream)
            block = f"{layer}.source"
            stream += self._attended(block, *self._heads(self._inward(block, stream)), *source[pair], mask)
            stream += self._fed(f"{layer}.feed", stream)
        return self.linear("target", self._norm("decoder.norm", stream)), after


def twin_of(
    header: Mapping[str, Any], tensors: Mapping[str, Any], dtype: torch.dtype = torch.float32
) -> Twin:
    sizes = header["architecture"]
    return (TransformerTwin if sizes["arch"] == "transformer" else RecurrentTwin)(sizes, tensors, dtype)


def _select(tensors: list[Any], rows: Tensor) -> list[Any]:
    return [None if tensor is None else tensor.index_select(0, rows) for tensor in tensors]


class BeamSearch:
    """Each step keeps the likeliest extensions, and those that end leave the beam.

    A source leaves the batch when nothing in its beam can beat its best result. With `greedy_first` and no
    length penalty, only the sources whose greedy result is not provably the best get a beam.
    """

    def __init__(
        self,
        twin: Twin,
        end: int,
        beam: int,
        length_penalty: float = 0.0,
        banned: Sequence[int] = (),
        greedy_first: bool = False,
    ) -> None:
        self.twin, self.end, self.beam, self.penalty = twin, end, beam, length_penalty
        self.banned = torch.tensor(banned, dtype=torch.long)
        self.greedy_first = greedy_first and not length_penalty and beam > 1

    @torch.inference_mode()
    def __call__(self, sources: Sequence[Sequence[int]], limits: Sequence[int]) -> list[list[int]]:
        """Each source's best output, without its end. `limits` are the most symbols in each."""
        memory, bounds = self.twin.read(sources), torch.tensor(limits)
        if not self.greedy_first:
            return self._run(memory, bounds, self.beam, prove=False)[0]
        outputs, doubted = self._run(memory, bounds, 1, prove=True)
        if doubted:
            rows = torch.tensor(doubted)
            again, _ = self._run(_select(memory, rows), bounds[rows], self.beam, prove=False)
            for place, output in zip(doubted, again, strict=True):
                outputs[place] = output
        return outputs

    def _close(self, logprobs: Tensor) -> Tensor:
        """At the limit all must end, and one that would rather go on is cut with no cost."""
        ending = logprobs[..., self.end]
        closed = torch.full_like(logprobs, -math.inf)
        closed[..., self.end] = ending.masked_fill(ending < logprobs.amax(2), 0)
        return closed

    def _run(
        self, memory: Memory, limits: Tensor, width: int, *, prove: bool
    ) -> tuple[list[list[int]], list[int]]:
        """Also gives, if `prove`, the sources that dropped a hypothesis which might have won."""
        count, dtype = len(limits), self.twin.dtype
        outputs: list[list[int]] = [[] for _ in range(count)]
        doubted: list[int] = []
        places, limit_steps = torch.arange(count), set(limits.tolist())
        divisors = (limits + 1).to(dtype) ** self.penalty
        totals = torch.zeros(count, 1, dtype=dtype)
        best = dropped = torch.full((count,), -math.inf, dtype=dtype)
        symbols, written, state = torch.full((count, 1), self.end), places.new_empty(count, 0), None
        for step in itertools.count():
            logits, state = self.twin.step(symbols, memory, state)
            sources, rows, size = logits.shape
            logprobs = logits.log_softmax(2).index_fill_(2, self.banned, -math.inf)
            if step in limit_steps:
                logprobs[limits == step] = self._close(logprobs[limits == step])
            extended = logprobs.add_(totals[..., None]).flatten(1)
            totals, picks = extended.topk(min(width + prove, rows * size))
            if prove:
                dropped, totals, picks = dropped.maximum(totals[:, -1]), totals[:, :-1], picks[:, :-1]
            symbols, parents = picks % size, picks // size
            if sources > 1:
                parents += torch.arange(0, sources * rows, rows)[:, None]
            ends = symbols == self.end
            if ends.any():
                ended, which = totals.where(ends, -math.inf).max(1)
                scores = ended / (step + 1) ** self.penalty
                better = (scores > best).nonzero()[:, 0]
                found = written[parents[better, which[better]]].tolist()
                for place, output in zip(places[better].tolist(), found, strict=True):
                    outputs[place] = output
                best, totals = best.maximum(scores), totals.masked_fill(ends, -math.inf)
            going = totals.amax(1) / divisors > best
            if not going.all():
                if prove:
                    doubted += places[~going & (dropped >= best)].tolist()
                kept = going.nonzero()[:, 0]
                if not len(kept):
                    break
                memory = _select(memory, kept)
                places, limits, divisors, best, dropped, totals, symbols, parents = _select(
                    [places, limits, divisors, best, dropped, totals, symbols, parents], kept
                )
            if width > 1 or len(parents) < sources:
                written, *state = _select([written, *state], parents.flatten())
            written = torch.cat([written, symbols.view(-1, 1)], dim=1)
        return outputs, doubted
