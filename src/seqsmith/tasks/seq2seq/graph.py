"""A sequence-to-sequence model as one step of its decoder. A call with no memory first runs the encoder."""

from typing import NamedTuple

import numpy as np

from seqsmith.nn.onnx import (
    FLOAT,
    INT64,
    UINT8,
    Array,
    Graph,
    Value,
    attend,
    bidirectional,
    linear,
    logits,
    mean_over_steps,
    real_steps,
    recurrent,
    state_parts,
)
from seqsmith.tasks.seq2seq.settings import POSITION_WIDTH
from seqsmith.tasks.seq2seq.spec import BAND_FEATURES, STAGES, Architecture, Seq2SeqSpec
from seqsmith.tasks.seq2seq.transducer_graph import Inputs, TransducerGraph, embed


def write(graph: Graph, spec: Seq2SeqSpec) -> None:
    shape = spec.architecture
    body: TransformerBody | RecurrentBody | TransducerGraph = (
        TransducerGraph(spec)
        if shape.members
        else TransformerBody(shape)
        if shape.arch == "transformer"
        else RecurrentBody(shape)
    )
    graph.metadata |= {"memory_size": body.memory_size, "state_size": body.state_size}
    if spec.source:
        source = graph.input("source", INT64, ["batch", "steps"])
    else:
        source = graph.input("source", UINT8, ["batch", "steps", shape.image_height])
    lengths = graph.input("lengths", INT64, ["batch"])
    previous = graph.input("previous", INT64, ["batch"])
    given_memory = graph.input("memory", FLOAT, ["batch", "given_positions", body.memory_size])
    given_state = graph.input("state", FLOAT, ["batch", "given_entries", body.state_size])
    marks = graph.input("conditions", FLOAT, ["batch", len(spec.conditions)]) if spec.conditions else None
    given = Inputs(source, lengths, previous, given_memory, given_state, marks)
    logprobs, memory, state, attention = (
        body.step(given) if isinstance(body, TransducerGraph) else _attend(given, body, spec)
    )
    graph.output("logprobs", logprobs, FLOAT, ["batch", len(spec.target) * (2 if shape.members else 1)])
    graph.output("next_memory", memory, FLOAT, ["batch", "positions", body.memory_size])
    graph.output("next_state", state, FLOAT, ["batch", "entries", body.state_size])
    graph.output("attention", attention, FLOAT, ["batch", "positions"])


def _attend(given: Inputs, body: "TransformerBody | RecurrentBody", spec: Seq2SeqSpec) -> list[Value]:
    source, lengths, previous, given_memory, given_state, marks = given
    graph, shape, bands = source.graph, spec.architecture, spec.architecture.bands or 1
    positions = lengths if spec.source else lengths / POSITION_WIDTH  # in each band

    def real_positions(memory: Value) -> Value:
        return graph.concat([real_steps(positions, memory.size(1) / bands)] * bands)

    def begin() -> list[Value]:
        embedded = embed(source, "source", marks) if spec.source else embed_images(source, lengths, shape)
        # The encoder reads each band alone; the decoder attends to them all, each with its padding.
        encoded = body.encode(embedded, graph.concat([positions.unsqueeze(1)] * bands).reshape(-1))
        memory = encoded.op("Reshape", graph.shape(source.size(0), -1, body.memory_size))
        return [memory, body.first_state(memory, real_positions(memory))]

    is_first = given_memory.size(1).op("Equal", 0)
    memory, state = graph.either(is_first, begin, lambda: [given_memory, given_state])
    step = body.step(embed(previous.unsqueeze(1), "target"), memory, real_positions(memory), state)

    scores = logits(step.features.squeeze(1), "target.weight", "target.bias").op("LogSoftmax", axis=-1)
    attention = graph.concat(step.attention, axis=1).op("ReduceMean", axes=[1, 2], keepdims=0)
    return [scores, memory, step.state, attention]


class Step(NamedTuple):
    features: Value  # [batch, 1, embedding]
    state: Value  # [batch, entries, state_size]
    attention: list[Value]  # each layer's [batch, heads, 1, positions]


class RecurrentBody:
    """A position's memory is its value and each layer's key.

    The state has one entry: each layer's h and c, and with input feeding the last features.
    """

    def __init__(self, shape: Architecture) -> None:
        self._shape, self._parts = shape, state_parts(shape.arch)
        self._sizes = [shape.hidden] * (shape.layers * self._parts) + [shape.embedding] * shape.input_feeding
        self.memory_size, self.state_size = (1 + shape.layers) * shape.hidden, sum(self._sizes)

    def encode(self, embedded: Value, lengths: Value) -> Value:
        shape = self._shape
        values = bidirectional(embedded, lengths, shape.arch, "encoder.layers.", shape.encoder_layers)
        return values.graph.concat([values, linear(values, "decoder.keys.")])

    def first_state(self, memory: Value, real: Value) -> Value:
        graph, shape = memory.graph, self._shape
        cells = linear(mean_over_steps(memory.cut(0, shape.hidden), real), "decoder.bridge.")
        parts = [
            own
            for c in cells.split([shape.hidden] * shape.layers)
            for own in (c.op("Tanh"), c)[: self._parts]
        ]
        if shape.input_feeding:
            parts.append(graph.zeros(memory.size(0), shape.embedding))
        return graph.concat(parts).unsqueeze(1)

    def step(self, embedded: Value, memory: Value, real: Value, state: Value) -> Step:
        graph, shape = memory.graph, self._shape
        encoded, *keys = memory.split([shape.hidden] * (1 + shape.layers))
        before, after, attention = state.permute(1, 0, 2).split(self._sizes), [], []  # each [1, batch, size]
        values = graph.concat([embedded.permute(1, 0, 2), *before[shape.layers * self._parts :]])
        for depth in range(shape.layers):
            own = before[depth * self._parts :][: self._parts]
            after += recurrent(values, shape.arch, [f"decoder.layers.{depth}."], None, own)[1]
            h = after[-self._parts]
            context, weights = attend(h.permute(1, 0, 2), keys[depth], encoded, real, shape.hidden)
            values = graph.concat([h, context.permute(1, 0, 2)])
            attention.append(weights)
        features = linear(values, "decoder.readout.").op("Tanh")
        state = graph.concat(after + [features] * shape.input_feeding)
        return Step(features.permute(1, 0, 2), state.permute(1, 0, 2), attention)


class TransformerBody:
    """A position's memory, and the state's entry for each symbol read, are each layer's key and value."""

    def __init__(self, shape: Architecture) -> None:
        self._shape, self._sizes = shape, [shape.hidden] * (2 * shape.layers)
        self.memory_size = self.state_size = sum(self._sizes)

    def encode(self, embedded: Value, lengths: Value) -> Value:
        shape, steps = self._shape, embedded.size(1)
        real, stream = real_steps(lengths, steps), embedded + self._waves(embedded.graph.range(steps))
        for depth in range(shape.encoder_layers):
            prefix = f"encoder.layers.{depth}."
            queries, keys, values = _read(stream, f"{prefix}attention.").split([shape.hidden] * 3)
            mixed, _ = attend(queries, keys, values, real, shape.hidden, shape.heads)
            stream = _feed(stream + linear(mixed, f"{prefix}attention.outward."), prefix)
        return linear(_norm(stream, "encoder."), "decoder.keys.")

    def first_state(self, memory: Value, real: Value) -> Value:
        return memory.graph.zeros(memory.size(0), 0, self.state_size)

    def step(self, embedded: Value, memory: Value, real: Value, state: Value) -> Step:
        graph, width, heads = memory.graph, self._shape.hidden, self._shape.heads
        source, past = memory.split(self._sizes), state.split(self._sizes)
        stream, after, attention = embedded + self._waves(state.size(1).unsqueeze(0)), [], []
        for depth in range(self._shape.layers):
            prefix, own = f"decoder.layers.{depth}.", slice(2 * depth, 2 * depth + 2)
            query, *new = _read(stream, f"{prefix}attention.").split([width] * 3)
            keys, values = (graph.concat(pair, axis=1) for pair in zip(past[own], new, strict=True))
            after += [keys, values]
            mixed, _ = attend(query, keys, values, None, width, heads)
            stream = stream + linear(mixed, f"{prefix}attention.outward.")
            keys, values = source[own]
            mixed, weights = attend(_read(stream, f"{prefix}source."), keys, values, real, width, heads)
            stream = _feed(stream + linear(mixed, f"{prefix}source.outward."), prefix)
            attention.append(weights)
        return Step(_norm(stream, "decoder."), graph.concat(after), attention)

    def _waves(self, positions: Value) -> Value:
        """[steps] -> [steps, hidden]"""
        half = self._shape.hidden // 2
        angles = positions.to_float().unsqueeze(1) * 1e-4 ** (np.arange(half) / half)
        return positions.graph.concat([angles.op("Sin"), angles.op("Cos")])


def _norm(stream: Value, prefix: str) -> Value:
    weights = (stream.graph.weight(f"{prefix}norm.{name}") for name in ("weight", "bias"))
    return stream.op("LayerNormalization", *weights, epsilon=1e-5)


def _read(stream: Value, block: str) -> Value:
    return linear(_norm(stream, block), f"{block}inward.")


def _feed(stream: Value, layer: str) -> Value:
    return stream + linear(_read(stream, f"{layer}feed.").op("Relu"), f"{layer}feed.outward.")


def embed_images(pixels: Value, widths: Value, shape: Architecture) -> Value:
    """[batch, width, height] -> [batch · bands, positions, embedding]"""
    graph = pixels.graph
    features = (pixels.to_float() / 255.0).unsqueeze(1)  # [batch, channels, width, height]
    for depth, stage in enumerate(STAGES):
        prefix = f"source.convolutions.{depth}."
        # Zeros beyond each image's own edge, so that padding changes nothing.
        features = features.where(real_steps(widths, features.size(2)).unsqueeze(1, 3), 0.0)
        kernel, bias = graph.weight(f"{prefix}weight", arrange=_as_kernel), graph.weight(f"{prefix}bias")
        features = features.op("Conv", kernel, bias, kernel_shape=[3, 3], pads=[1] * 4).op("Relu")
        if stage.pool != (1, 1):
            pool = "AveragePool" if stage.average else "MaxPool"
            features = features.op(pool, kernel_shape=stage.pool, strides=stage.pool)
            widths = widths / stage.pool[0]
    by_band = features.permute(0, 2, 3, 1).reshape(0, 0, shape.bands, BAND_FEATURES * shape.channels)
    embedded = linear(by_band, "source.projection.") + graph.weight("source.bands")
    return embedded.permute(0, 2, 1, 3).op("Reshape", graph.shape(-1, embedded.size(1), shape.embedding))


def _as_kernel(weight: Array) -> Array:
    return weight.reshape(len(weight), 3, 3, -1).transpose(0, 3, 1, 2)
