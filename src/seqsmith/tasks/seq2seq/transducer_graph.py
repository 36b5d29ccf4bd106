"""An edit transducer as one step of its decoder, with the actions that a search takes."""

import math
from typing import NamedTuple

import numpy as np

from seqsmith import _core
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.nn.onnx import FORBIDDEN, INT64, Value, bidirectional, linear, recurrent
from seqsmith.tasks.seq2seq.edits import COPY
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec


class Inputs(NamedTuple):
    source: Value
    lengths: Value
    previous: Value
    memory: Value
    state: Value
    conditions: Value | None


def embed(ids: Value, table: str, marks: Value | None = None, prefix: str = "") -> Value:
    """[batch, steps] -> [batch, steps, embedding]"""
    graph, name = ids.graph, f"{prefix}{table}.weight"
    rows = graph.weight(name).op("Gather", ids)
    if marks is not None:
        rows += (marks @ graph.weight(f"{prefix}conditions.weight")).unsqueeze(1)
    return rows * math.sqrt(graph.file.tensors[name].shape[1])


class TransducerGraph:
    """A position's memory is each member's encoding, and then its symbol.

    The state has one entry: the h and c of each member's layers, and then the position that is being read.
    """

    def __init__(self, spec: Seq2SeqSpec) -> None:
        self._spec, self._shape = spec, spec.architecture
        self._prefixes = [f"members.{number}." for number in range(self._shape.members)]
        self._memory_sizes = [self._shape.hidden] * self._shape.members + [1]
        self._metadata = [self._shape.hidden] * (2 * self._shape.layers * self._shape.members) + [1]
        self.memory_size, self.state_size = sum(self._memory_sizes), sum(self._metadata)

    def step(self, given: Inputs) -> list[Value]:
        """The log-probabilities, the memory, the state and the attention."""
        graph, spec = given.source.graph, self._spec
        is_first = given.memory.size(1).op("Equal", 0)
        memory, state = graph.either(
            is_first, lambda: self._begin(given), lambda: [given.memory, given.state]
        )
        *before, position = state.permute(1, 0, 2).split(self._metadata)  # each [1, batch, size]
        position, previous = position.squeeze(0).op("Cast", to=INT64), given.previous.unsqueeze(1)
        last = given.lengths.unsqueeze(1) - 1

        assert spec.source
        shared = (
            _core.shared_symbols(spec.source.native, spec.target.native)
            if spec.copies
            else [UNKNOWN] * len(spec.source)
        )
        copies = graph.store("copies", 2 * np.array(shared, np.int64) + 1)

        def read_at(place: Value) -> tuple[list[Value], Value]:
            *encoded, symbol = memory.op("GatherND", place, batch_dims=1).split(self._memory_sizes)
            return encoded, symbol.op("Cast", to=INT64)

        was_copy = previous.op("Equal", copies.op("Gather", read_at(position)[1]))
        position = (position + previous.op("Mod", 2)).op("Min", last)
        encoded, symbol = read_at(position)
        action, after, logprobs = graph.op("Where", was_copy, COPY, previous), list[Value](), []
        for prefix, read in zip(self._prefixes, encoded, strict=True):
            embedded = embed(action, "actions", given.conditions, prefix).permute(1, 0, 2)
            values = graph.concat([embedded, read.unsqueeze(0)])
            for depth in range(self._shape.layers):
                after += recurrent(
                    values, "lstm", [f"{prefix}decoder.{depth}."], None, before[len(after) :][:2]
                )[1]
                values = after[-2]
            features = linear(graph.concat([read.unsqueeze(0), values]), f"{prefix}readout.").op("Relu")
            logprobs.append(linear(features, f"{prefix}output.").op("LogSoftmax", axis=-1))
        scores = graph.concat(logprobs, axis=0).op("ReduceLogSumExp", axes=[0], keepdims=0)
        return [
            self._for_search(scores, symbol, copies.op("Gather", symbol), position.op("Equal", last)),
            memory,
            graph.concat([*after, position.to_float().unsqueeze(0)]).permute(1, 0, 2),
            graph.range(memory.size(1)).op("Equal", position).to_float(),
        ]

    def _begin(self, given: Inputs) -> list[Value]:
        graph, layers = given.source.graph, self._shape.encoder_layers
        encoded = [
            bidirectional(
                embed(given.source, "source", given.conditions, own),
                given.lengths,
                "lstm",
                f"{own}encoder.layers.",
                layers,
            )
            for own in self._prefixes
        ]
        memory = graph.concat([*encoded, given.source.to_float().unsqueeze(2)])
        return [memory, graph.zeros(given.source.size(0), 1, self.state_size)]

    def _for_search(self, scores: Value, symbol: Value, copy: Value, is_last: Value) -> Value:
        """As EditRules in native/models/seq2seq/transducer.h. All but `scores` are [batch, 1]."""
        graph = scores.graph
        actions = graph.range(2 * len(self._spec.target))
        moves, is_unknown = actions.op("Mod", 2).op("Equal", 1), symbol.op("Equal", UNKNOWN)
        onward = (
            scores.where(moves, FORBIDDEN).max(1, keep=True).where(is_unknown, scores.cut(COPY, COPY + 1))
        )
        can_copy = copy.op("Greater", COPY).op("Or", is_unknown)
        is_barred = (
            actions.op("Equal", COPY)
            .op("Or", actions.op("Equal", 2 * self._spec.target.end))
            .op("Or", moves & is_unknown)
        )
        is_dropped = actions.op("Equal", 2 * self._spec.target.end + 1) & is_unknown
        allowed = (onward - 30.0 * self._spec.copies).where(
            is_dropped, graph.op("Where", is_barred, FORBIDDEN, scores)
        )
        onward += is_unknown.to_float() * (30.0 * (not self._spec.copies))
        inside = onward.where(actions.op("Equal", copy) & can_copy, allowed)
        return graph.op("Where", moves, FORBIDDEN, scores).where(is_last, inside).op("LogSoftmax", axis=-1)
