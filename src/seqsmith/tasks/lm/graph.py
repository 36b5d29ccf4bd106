"""A language model: symbols and a state in, log-probabilities and a state out."""

import numpy as np

from seqsmith.nn.onnx import FLOAT, INT64, Graph, logprobs, recurrent, state_parts
from seqsmith.tasks.lm.spec import LanguageModelSpec


def write(graph: Graph, spec: LanguageModelSpec) -> None:
    shape, symbols = spec.architecture, len(spec.vocabulary)
    parts = state_parts(shape.arch)
    state_size = graph.state_sizes["state_size"] = shape.layers * parts * shape.hidden
    ids = graph.input("ids", INT64, ["batch", "steps"]).permute(1, 0)
    lengths = graph.input("lengths", INT64, ["batch"])
    state = graph.input("state", FLOAT, ["batch", state_size])

    if shape.embedding:
        values = graph.weight("embedding").op("Gather", ids)  # [steps, batch, embedding]
    else:
        values = ids.unsqueeze(2).op("Equal", graph.range(symbols)).to_float()
    before, after = state.unsqueeze(0).split([shape.hidden] * (shape.layers * parts)), []
    for depth in range(shape.layers):
        own = before[depth * parts :][:parts]
        output, last = recurrent(values, shape.arch, [f"layers.{depth}."], lengths, own)
        values = output.squeeze(1)
        after += last
    values = values.permute(1, 0, 2)
    if shape.projects:
        values = values @ graph.weight("projection", arrange=np.transpose)

    scores = logprobs(values, "embedding" if shape.tie else "output_weight", "output_bias")
    graph.output("logprobs", scores, FLOAT, ["batch", "steps", symbols])
    next_state = graph.concat(after).squeeze(0).where(lengths.op("Greater", 0).unsqueeze(1), state)
    graph.output("next_state", next_state, FLOAT, ["batch", state_size])
