"""Writes an ONNX graph as expressions over a model file's tensors; the layers that networks share."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from seqsmith.modelfile import SCALE_SUFFIX, ModelFile

FLOAT, INT64, UINT8, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT8, TensorProto.BOOL

Array = NDArray[Any]
Shape = Sequence[int | str]  # a name stands for a free size
# Python's numbers become constants: a float in fp32, an int or a list of them in int64.
Operand: TypeAlias = "Value | Array | float | Sequence[int] | None"

# Stands for -infinity, whose differences would be NaN.
FORBIDDEN = -1e30
# Where ONNX's gates lie among PyTorch's: i, o, f, c among i, f, c, o; and z, r, n among r, z, n.
_GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn": [0]}


@dataclass(frozen=True)
class Value:
    """A tensor that the graph computes."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Operand, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Operand) -> "Value":
        return self.op("MatMul", other)

    def __and__(self, other: Operand) -> "Value":
        return self.op("And", other)

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        return condition.op("Where", self, otherwise)

    def to_float(self) -> "Value":
        return self.op("Cast", to=FLOAT)

    def size(self, axis: int) -> "Value":
        """A scalar."""
        return self.op("Shape").op("Gather", axis)

    def reshape(self, *sizes: int) -> "Value":
        """0 keeps the size of that axis."""
        return self.op("Reshape", sizes)

    def permute(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", axes)

    def squeeze(self, axis: int) -> "Value":
        return self.op("Squeeze", [axis])

    def cut(self, start: int, stop: int, axis: int = -1) -> "Value":
        return self.op("Slice", [start], [stop], [axis])

    def split(self, sizes: Sequence[int], axis: int = -1) -> list["Value"]:
        return self.graph.ops("Split", len(sizes), self, sizes, axis=axis)

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def max(self, axis: int, *, keep: bool = False) -> "Value":
        return self.op("ReduceMax", axes=[axis], keepdims=int(keep))


class Graph:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.metadata: dict[str, Any] = {}
        self._numbers = itertools.count()
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._stored: dict[str, TensorProto] = {}
        self._weights: dict[str, Value] = {}
        self._unpacking: list[NodeProto] = []
        self._nodes: list[NodeProto] = []  # of the graph, branch or loop that is being written

    def input(self, name: str, kind: int, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, kind: int, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name], name))
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Operand, **attributes: Any) -> list[Value]:
        """An operator with several outputs. None stands for an optional input that is left out."""
        names = ["" if operand is None else self._as_value(operand).name for operand in inputs]
        results = [self._fresh(kind) for _ in range(outputs)]
        own = [result.name for result in results]
        self._nodes.append(helper.make_node(kind, names, own, own[0], **attributes))
        return results

    def concat(self, values: Sequence[Operand], axis: int = -1) -> Value:
        return self._as_value(values[0]) if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def shape(self, *sizes: Value | int) -> Value:
        return self.concat([size.unsqueeze(0) if isinstance(size, Value) else [size] for size in sizes])

    def zeros(self, *sizes: Value | int) -> Value:
        return self.op("ConstantOfShape", self.shape(*sizes))

    def range(self, stop: Value | int) -> Value:
        return self.op("Range", 0, stop, 1)

    def store(self, name: str, array: Array) -> Value:
        self._stored[name] = numpy_helper.from_array(np.ascontiguousarray(array), name)
        return Value(self, name)

    def weight(self, *names: str, arrange: Callable[..., Array] = np.asarray) -> Value:
        """Tensors of the model, which `arrange` moves about and joins, the same way at every call.

        Int8 weights stay in int8. Runtimes multiply them out once, as they load the file.
        """
        name = "+".join(names)
        if name not in self._weights:
            tensors = [self.file.tensors[own] for own in names]
            if all(tensor.dtype == np.int8 for tensor in tensors):
                scales = (
                    np.broadcast_to(self.file.tensors[own + SCALE_SUFFIX][:, None], tensor.shape)
                    for own, tensor in zip(names, tensors, strict=True)
                )
                whole = self.store(name, arrange(*tensors))
                scale = self.store(name + SCALE_SUFFIX, _without_repeats(arrange(*scales)))
                # Not DequantizeLinear, which ONNX Runtime would work out again at every call.
                nodes, self._nodes = self._nodes, self._unpacking
                self._weights[name], self._nodes = whole.to_float() * scale, nodes
            else:
                self._weights[name] = self.store(name, arrange(*map(self.file.in_fp32, names)))
        return self._weights[name]

    def either(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """Only one branch runs."""
        first, second = self._subgraph(then, []), self._subgraph(otherwise, [])
        return self.ops("If", len(first.output), condition, then_branch=first, else_branch=second)

    def scan(
        self, step: Callable[..., tuple[Value, Value]], start: Value, *sequences: Value, reverse: bool
    ) -> Value:
        """Along axis 0. `step` takes the state and an item of each sequence; it returns one of each."""
        body = self._subgraph(step, [self._fresh("Item") for _ in (start, *sequences)])
        directions = {
            "scan_input_directions": [int(reverse)] * len(sequences),
            "scan_output_directions": [int(reverse)],
        }
        return self.ops(
            "Scan", 2, start, *sequences, body=body, num_scan_inputs=len(sequences), **directions
        )[1]

    def to_proto(self, name: str) -> GraphProto:
        nodes = [*self._unpacking, *self._nodes]
        return helper.make_graph(nodes, name, self._inputs, self._outputs, list(self._stored.values()))

    def _fresh(self, kind: str) -> Value:
        return Value(self, f"{kind}_{next(self._numbers)}")

    def _as_value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.op("Constant", value=numpy_helper.from_array(array))

    def _subgraph(self, write: Callable[..., Sequence[Value]], inputs: Sequence[Value]) -> GraphProto:
        outer, self._nodes = self._nodes, []
        # Each output must be a tensor of the subgraph's own.
        outputs = [value.op("Identity") for value in write(*inputs)]
        nodes, self._nodes = self._nodes, outer
        ends = (
            [helper.make_empty_tensor_value_info(value.name) for value in own] for own in (inputs, outputs)
        )
        return helper.make_graph(nodes, self._fresh("Body").name, next(ends), next(ends))


def _without_repeats(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array


def linear(values: Value, prefix: str) -> Value:
    graph = values.graph
    product = values @ graph.weight(f"{prefix}weight", arrange=np.transpose)
    return product + graph.weight(f"{prefix}bias") if f"{prefix}bias" in graph.file.tensors else product


def logits(features: Value, weight: str, bias: str) -> Value:
    """The weights keep a row for each symbol, so that an embedding that is tied to them is stored once."""
    graph = features.graph
    return features @ graph.weight(weight).permute(1, 0) + graph.weight(bias)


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
