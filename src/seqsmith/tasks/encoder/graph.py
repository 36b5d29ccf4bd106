"""The encoder as an ONNX graph, and a CRF after it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from seqsmith.nn.onnx import (
    BOOL,
    FLOAT,
    FORBIDDEN,
    INT64,
    Array,
    Graph,
    Value,
    bidirectional,
    linear,
    mean_over_steps,
    real_steps,
)
from seqsmith.tasks.encoder.pretrained.graph import text_vectors, token_states
from seqsmith.tasks.encoder.spec import ChainSpec, EncoderSpec


def write_chain(graph: Graph, spec: ChainSpec, *, masked: bool = False) -> None:
    """If `masked`, a further input says which tags each token may have."""
    text, count = encode(graph, spec), len(spec.labels)
    scores = usable = linear(text.encoded, "output.")
    if spec.pretrained:
        scores = usable = scores + graph.weight("embedding").op("Gather", text.features).sum(2)
    if masked:
        usable = scores.where(graph.input("allowed", BOOL, ["batch", "steps", count]), FORBIDDEN)
    moves = np.where(spec.legal_transitions(), graph.file.in_fp32("transitions"), np.float32(FORBIDDEN))
    transitions = graph.store("legal_transitions", moves)
    tags, confidences = decode(usable, transitions, text.real, count)
    graph.output("tags", tags, INT64, ["batch", "steps"])
    graph.output("confidences", confidences, FLOAT, ["batch", "steps"])
    graph.output("scores", scores, FLOAT, ["batch", "steps", count])
    graph.output("transitions", transitions, FLOAT, moves.shape)


write_masked_chain = partial(write_chain, masked=True)


class Text(NamedTuple):
    features: Value  # [batch, steps, columns]
    real: Value  # [batch, steps]
    encoded: Value  # [batch, steps, outputs] or, with a pool, [batch, outputs]


def encode(graph: Graph, spec: EncoderSpec, side: str = "") -> Text:
    """Declares the inputs of one text, and encodes it."""
    shape, slots = spec.architecture, spec.features.slots
    features = graph.input(f"{side}features", INT64, ["batch", f"{side}steps", spec.features.columns])
    lengths = graph.input(f"{side}lengths", INT64, ["batch"])
    real = real_steps(lengths, features.size(1))
    if spec.pretrained:
        is_chain = isinstance(spec, ChainSpec)
        encoded = (
            token_states(graph, spec.pretrained) if is_chain else text_vectors(graph, spec.pretrained, side)
        )
        return Text(features, real, encoded)
    values = graph.weight("embedding").op("Gather", features.cut(0, slots)).sum(2)
    if spec.vector_width:
        vectors = graph.weight("vectors").op("Gather", features.op("Gather", slots, axis=2))
        values = graph.concat([values, vectors])
    if shape.layers:
        values = bidirectional(values, lengths, shape.arch, "layers.", shape.layers)
    if shape.widths:
        values = _convolve(values.where(real.unsqueeze(2), 0.0), shape.widths)
    if shape.pool == "average":
        values = mean_over_steps(values, real)
    elif shape.pool == "max":
        largest = values.where(real.unsqueeze(2), FORBIDDEN).max(1)
        values = largest.where(lengths.op("Greater", 0).unsqueeze(1), 0.0)
    return Text(features, real, values)


def _convolve(values: Value, widths: tuple[int, ...]) -> Value:
    graph, by_channel, parts = values.graph, values.permute(0, 2, 1), []
    for number, width in enumerate(widths):
        kernel = graph.weight(f"convolutions.{number}.weight", arrange=partial(_as_kernel, width))
        bias, pads = graph.weight(f"convolutions.{number}.bias"), [(width - 1) // 2, width // 2]
        parts.append(by_channel.op("Conv", kernel, bias, kernel_shape=[width], pads=pads))
    return graph.concat(parts, axis=1).op("Relu").permute(0, 2, 1)


def _as_kernel(width: int, weight: Array) -> Array:
    return weight.reshape(len(weight), width, -1).transpose(0, 2, 1)


def decode(scores: Value, transitions: Value, real: Value, tag_count: int) -> tuple[Value, Value]:
    """[batch, steps, tags] -> tags and confidences [batch, steps], which are 0 in the padding.

    `transitions` is [tags + 1, tags + 1], from the row to the column; index 0 is a sentence's start or end.
    """
    graph, by_step, live = scores.graph, scores.permute(1, 0, 2), real.permute(1, 0)
    batch, backward = scores.size(0), transitions.permute(1, 0)

    def sweep(moves: Value, reduce: Callable[[Value], Value], *, reverse: bool = False) -> Value:
        """[steps, batch, tags]: the best or the total of the ways to a tag, without its own score."""
        from_boundary, between = moves.cut(1, tag_count + 1).split([1, tag_count], axis=0)

        def step(arriving: Value, own: Value, is_real: Value) -> tuple[Value, Value]:
            totals = arriving + own
            totals = totals - totals.max(1, keep=True)  # keeps the precision of a very long sequence
            leaving = reduce(totals.unsqueeze(2) + between)
            return leaving.where(is_real.unsqueeze(1), arriving), arriving

        start = from_boundary.op("Expand", graph.shape(batch, tag_count))
        return graph.scan(step, start, by_step, live, reverse=reverse)

    into = backward.cut(1, tag_count + 1)  # [tags + 1, tags]

    def step_back(following: Value, best: Value, is_real: Value) -> tuple[Value, Value]:
        tag = (best + into.op("Gather", following)).op("ArgMax", axis=1, keepdims=0)
        return (tag + 1).where(is_real, 0), tag.where(is_real, 0)

    end = graph.op("Expand", 0, graph.shape(batch))
    tags = graph.scan(step_back, end, sweep(transitions, _best) + by_step, live, reverse=True)
    totals = sweep(transitions, _total) + by_step + sweep(backward, _total, reverse=True)
    confidences = totals.op("Softmax", axis=2).op("GatherElements", tags.unsqueeze(2), axis=2).squeeze(2)
    return tags.permute(1, 0), confidences.permute(1, 0).where(real, 0.0)


def _best(ways: Value) -> Value:
    return ways.max(1)


def _total(ways: Value) -> Value:
    """Not ReduceLogSumExp, which ONNX Runtime does not vectorise."""
    best = _best(ways)
    return (ways - best.unsqueeze(1)).op("Exp").sum(1).op("Log") + best
