"""The layers that the networks share. Values are [batch, steps, width] unless a comment says otherwise."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from seqsmith.onnx_graphs.graph import Array, Value

# Stands for -infinity, whose differences would be NaN.
FORBIDDEN = -1e30
# Where ONNX's gates lie among PyTorch's: i, o, f, c among i, f, c, o; and z, r, n among r, z, n.
_GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn": [0]}


def linear(values: Value, prefix: str) -> Value:
    graph = values.graph
    product = values @ graph.weight(f"{prefix}weight", arrange=np.transpose)
    return product + graph.weight(f"{prefix}bias") if f"{prefix}bias" in graph.file.tensors else product


def logprobs(features: Value, weight: str, bias: str) -> Value:
    """The weights keep a row for each symbol, so that an embedding that is tied to them is stored once."""
    graph = features.graph
    return (features @ graph.weight(weight).permute(1, 0) + graph.weight(bias)).op("LogSoftmax", axis=-1)


def real_steps(lengths: Value, steps: Value) -> Value:
    """[batch, steps]: true but for the padding."""
    return lengths.graph.range(steps).op("Less", lengths.unsqueeze(1))


def mean_over_steps(values: Value, real: Value) -> Value:
    """[batch, width]; zeros for an empty sequence."""
    real = real.unsqueeze(2)
    return values.where(real, 0.0).sum(1) / real.to_float().sum(1).op("Max", 1.0)


def state_parts(cell: str) -> int:
    """h, and c in an LSTM."""
    return 2 if cell == "lstm" else 1


def recurrent(
    values: Value, cell: str, prefixes: Sequence[str], lengths: Value | None, state: Sequence[Value] = ()
) -> tuple[Value, list[Value]]:
    """One layer, of one direction or two: [steps, batch, inputs] -> [steps, directions, batch, units].

    Each part of the state, before and after, is [directions, batch, units]. An empty sequence runs for a
    step, because runtimes disagree on what a length of 0 means.
    """
    graph, order = values.graph, _GATE_ORDERS[cell]

    def by_gate(*directions: Array) -> Array:
        return np.stack([own.reshape(len(order), -1)[order].reshape(own.shape) for own in directions])

    def bias(name: str) -> Array:
        tensors = graph.file.tensors
        return by_gate(*(tensors.get(own + name, 0 * tensors[f"{own}input_bias"]) for own in prefixes))

    weights = [
        graph.weight(*(f"{prefix}{name}_weight" for prefix in prefixes), arrange=by_gate)
        for name in ("input", "recurrent")
    ]
    biases = np.concatenate([bias("input_bias"), bias("recurrent_bias")], axis=1)
    output, *after = graph.ops(
        cell.upper(),
        1 + state_parts(cell),
        values,
        *weights,
        graph.store(f"{prefixes[0]}biases", biases),
        None if lengths is None else lengths.op("Max", 1).op("Cast", to=TensorProto.INT32),
        *state,
        hidden_size=biases.shape[1] // (2 * len(order)),
        direction="bidirectional" if len(prefixes) == 2 else "forward",
        **({"linear_before_reset": 1} if cell == "gru" else {}),
    )
    return output, after


def bidirectional(values: Value, lengths: Value, cell: str, prefix: str, layers: int) -> Value:
    values = values.permute(1, 0, 2)  # [steps, batch, inputs]
    for depth in range(layers):
        prefixes = [f"{prefix}{depth}.{direction}." for direction in ("ahead", "back")]
        values = recurrent(values, cell, prefixes, lengths)[0].permute(0, 2, 1, 3).reshape(0, 0, -1)
    return values.permute(1, 0, 2)


def attend(
    queries: Value, keys: Value, values: Value, real: Value | None, width: int, heads: int = 1
) -> tuple[Value, Value]:
    """The mixed values, and the weights [batch, heads, queries, keys]. `real` is [batch, keys]."""
    size = width // heads
    queries, keys, values = (own.reshape(0, 0, heads, size) for own in (queries * size**-0.5, keys, values))
    scores = queries.permute(0, 2, 1, 3) @ keys.permute(0, 2, 3, 1)
    if real is not None:
        scores = scores.where(real.unsqueeze(1, 2), FORBIDDEN)
    weights = scores.op("Softmax", axis=-1)
    return (weights @ values.permute(0, 2, 1, 3)).permute(0, 2, 1, 3).reshape(0, 0, width), weights
