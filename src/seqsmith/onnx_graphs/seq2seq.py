"""A sequence-to-sequence model as one step of its decoder. A call with no memory first runs the encoder."""

import math

from seqsmith.onnx_graphs.bodies import RecurrentBody, TransformerBody
from seqsmith.onnx_graphs.graph import FLOAT, INT64, UINT8, Graph, Value
from seqsmith.onnx_graphs.images import embed_images
from seqsmith.onnx_graphs.layers import logprobs, real_steps
from seqsmith.runtime.seq2seq_spec import Seq2SeqSpec
from seqsmith.text.images import POSITION_WIDTH


def write(graph: Graph, spec: Seq2SeqSpec) -> None:
    shape, bands = spec.architecture, spec.architecture.bands or 1
    body = TransformerBody(shape) if shape.arch == "transformer" else RecurrentBody(shape)
    graph.state_sizes |= {"memory_size": body.memory_size, "state_size": body.state_size}
    if spec.source:
        source = graph.input("source", INT64, ["batch", "steps"])
    else:
        source = graph.input("source", UINT8, ["batch", "steps", shape.image_height])
    lengths = graph.input("lengths", INT64, ["batch"])
    previous = graph.input("previous", INT64, ["batch"])
    given_memory = graph.input("memory", FLOAT, ["batch", "given_positions", body.memory_size])
    given_state = graph.input("state", FLOAT, ["batch", "given_entries", body.state_size])
    positions = lengths if spec.source else lengths / POSITION_WIDTH  # in each band

    def embed(ids: Value, weight: str) -> Value:
        return graph.weight(weight).op("Gather", ids) * math.sqrt(shape.embedding)

    def real_positions(memory: Value) -> Value:
        return graph.concat([real_steps(positions, memory.size(1) / bands)] * bands)

    def begin() -> list[Value]:
        embedded = embed(source, "source.weight") if spec.source else embed_images(source, lengths, shape)
        # The encoder reads each band alone; the decoder attends to them all, each with its padding.
        encoded = body.encode(embedded, graph.concat([positions.unsqueeze(1)] * bands).reshape(-1))
        memory = encoded.op("Reshape", graph.shape(source.size(0), -1, body.memory_size))
        return [memory, body.first_state(memory, real_positions(memory))]

    is_first = given_memory.size(1).op("Equal", 0)
    memory, state = graph.either(is_first, begin, lambda: [given_memory, given_state])
    step = body.step(embed(previous.unsqueeze(1), "target.weight"), memory, real_positions(memory), state)

    scores = logprobs(step.features.squeeze(1), "target.weight", "target.bias")
    graph.output("logprobs", scores, FLOAT, ["batch", len(spec.target)])
    graph.output("next_memory", memory, FLOAT, ["batch", "positions", body.memory_size])
    graph.output("next_state", step.state, FLOAT, ["batch", "entries", body.state_size])
    attention = graph.concat(step.attention, axis=1).op("ReduceMean", axes=[1, 2], keepdims=0)
    graph.output("attention", attention, FLOAT, ["batch", "positions"])
