"""A pretrained encoder as an ONNX graph."""

from seqsmith.nn.onnx import FLOAT, INT64, Graph, Value, attend, linear, real_steps
from seqsmith.tasks.encoder.pretrained.spec import PREFIX, PretrainedSpec


def token_states(graph: Graph, spec: PretrainedSpec) -> Value:
    """[batch, steps, hidden]"""
    states = _states(graph, spec, "")[0].reshape(-1, spec.hidden)
    return states.op("Gather", graph.input("first_pieces", INT64, ["batch", "steps"]))


def text_vectors(graph: Graph, spec: PretrainedSpec, side: str) -> Value:
    """[batch, hidden]"""
    states, real = _states(graph, spec, side)
    sums = (
        states.op("Gather", 0, axis=1)
        if spec.pool == "first"
        else states.where(real.unsqueeze(2), 0.0).sum(1)
    )
    vectors = graph.input(f"{side}windows", FLOAT, ["batch", f"{side}window_count"]) @ sums
    return vectors / ((vectors * vectors).sum(1, keep=True) + 1e-24).op("Sqrt")


def _states(graph: Graph, spec: PretrainedSpec, side: str) -> tuple[Value, Value]:
    """[windows, pieces, hidden], and which pieces are real."""

    def normalised(states: Value, name: str) -> Value:
        weights = (graph.weight(f"{name}.{kind}") for kind in ("weight", "bias"))
        return states.op("LayerNormalization", *weights, epsilon=spec.epsilon)

    ids = graph.input(f"{side}pieces", INT64, [f"{side}window_count", f"{side}piece_count"])
    real = real_steps(graph.input(f"{side}piece_lengths", INT64, [f"{side}window_count"]), ids.size(1))
    positions = graph.weight(f"{PREFIX}positions").op("Gather", graph.range(ids.size(1)))
    states = normalised(graph.weight(f"{PREFIX}pieces").op("Gather", ids) + positions, f"{PREFIX}norm")
    for prefix in (f"{PREFIX}layers.{depth}." for depth in range(spec.layers)):
        queries, keys, values = linear(states, f"{prefix}inputs.").split([spec.hidden] * 3)
        mixed = attend(queries, keys, values, real, spec.hidden, spec.heads)[0]
        states = normalised(states + linear(mixed, f"{prefix}output."), f"{prefix}attention_norm")
        units = linear(states, f"{prefix}expand.")
        units = units * ((units / 2**0.5).op("Erf") + 1.0) * 0.5
        states = normalised(states + linear(units, f"{prefix}contract."), f"{prefix}norm")
    return states, real
