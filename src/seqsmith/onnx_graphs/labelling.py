"""Taggers, segmenters, classifiers and rankers: one encoder, and what follows it in each."""

from functools import partial
from typing import NamedTuple

import numpy as np

from seqsmith.onnx_graphs import crf
from seqsmith.onnx_graphs.graph import BOOL, FLOAT, INT64, Array, Graph, Value
from seqsmith.onnx_graphs.layers import FORBIDDEN, bidirectional, linear, mean_over_steps, real_steps
from seqsmith.onnx_graphs.overlaps import Words, overlaps
from seqsmith.runtime.labelling.spec import JOINT_UNITS, SIMILARITY_TERMS, LabellingSpec


class _Text(NamedTuple):
    features: Value  # [batch, steps, columns]
    real: Value  # [batch, steps]
    encoded: Value  # [batch, steps, outputs] or, with a pool, [batch, outputs]


def write(graph: Graph, spec: LabellingSpec) -> None:
    if spec.task == "ranker":
        _write_ranker(graph, spec)
    elif spec.task == "classifier":
        probabilities = linear(_read(graph, spec).encoded, "output.").op("Softmax", axis=1)
        graph.output("probabilities", probabilities, FLOAT, ["batch", len(spec.labels)])
    else:
        _write_chain(graph, spec)


def _write_chain(graph: Graph, spec: LabellingSpec) -> None:
    text, count = _read(graph, spec), len(spec.labels)
    scores = usable = linear(text.encoded, "output.")
    if spec.task == "segmenter":
        usable = scores.where(graph.input("allowed", BOOL, ["batch", "steps", count]), FORBIDDEN)
    moves = np.where(spec.legal_transitions(), graph.file.in_fp32("transitions"), np.float32(FORBIDDEN))
    transitions = graph.store("legal_transitions", moves)
    tags, confidences = crf.decode(usable, transitions, text.real, count)
    graph.output("tags", tags, INT64, ["batch", "steps"])
    graph.output("confidences", confidences, FLOAT, ["batch", "steps"])
    graph.output("scores", scores, FLOAT, ["batch", "steps", count])
    graph.output("transitions", transitions, FLOAT, moves.shape)


def _write_ranker(graph: Graph, spec: LabellingSpec) -> None:
    texts, words, terms, units = [], [], [], []
    for side in ("query", "candidate"):
        text = _read(graph, spec, f"{side}_")
        own_terms, own_units = linear(text.encoded, f"{side}.").split([SIMILARITY_TERMS, JOINT_UNITS])
        texts.append(text)
        words.append(Words(graph.input(f"{side}_keys", INT64, ["batch", f"{side}_steps"]), text.real))
        terms.append(own_terms)
        units.append(own_units)
    rarity = graph.weight("rarity").op("Gather", texts[0].features.op("Gather", 0, axis=2))
    similarity = (terms[0] * terms[1]).sum(1, keep=True)
    inputs = graph.concat([similarity, *overlaps(words[0], rarity, words[1], spec.usual_length)])
    hidden = (units[0] + units[1] + inputs @ graph.weight("joint", arrange=np.transpose)).op("Tanh")
    verdict = graph.file.tensors["verdict"]
    logits = (graph.concat([hidden, inputs]) * verdict[:-1]).sum(1) + float(verdict[-1])
    graph.output("probabilities", logits.op("Sigmoid"), FLOAT, ["batch"])
    graph.output("logits", logits, FLOAT, ["batch"])


def _read(graph: Graph, spec: LabellingSpec, side: str = "") -> _Text:
    """Declares the inputs of one text, and encodes it."""
    shape, slots = spec.architecture, spec.features.slots
    features = graph.input(f"{side}features", INT64, ["batch", f"{side}steps", spec.features.columns])
    lengths = graph.input(f"{side}lengths", INT64, ["batch"])
    real = real_steps(lengths, features.size(1))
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
    return _Text(features, real, values)


def _convolve(values: Value, widths: tuple[int, ...]) -> Value:
    graph, by_channel, parts = values.graph, values.permute(0, 2, 1), []
    for number, width in enumerate(widths):
        kernel = graph.weight(f"convolutions.{number}.weight", arrange=partial(_as_kernel, width))
        bias, pads = graph.weight(f"convolutions.{number}.bias"), [(width - 1) // 2, width // 2]
        parts.append(by_channel.op("Conv", kernel, bias, kernel_shape=[width], pads=pads))
    return graph.concat(parts, axis=1).op("Relu").permute(0, 2, 1)


def _as_kernel(width: int, weight: Array) -> Array:
    return weight.reshape(len(weight), width, -1).transpose(0, 2, 1)
