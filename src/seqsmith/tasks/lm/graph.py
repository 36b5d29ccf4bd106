"""A language model: symbols and a state in, log-probabilities and a state out."""

import numpy as np

from seqsmith.nn.onnx import FLOAT, INT64, Graph, Value, linear, logits, recurrent, state_parts
from seqsmith.tasks.lm.ngrams import FIRST_NODE, LOG_COUNT_SCALE, TENSORS, TERM_SCALE, NgramTable
from seqsmith.tasks.lm.spec import LanguageModelSpec


def write(graph: Graph, spec: LanguageModelSpec) -> None:
    shape, symbols = spec.architecture, len(spec.vocabulary)
    parts = state_parts(shape.arch)
    state_size = graph.metadata["state_size"] = shape.layers * parts * shape.hidden + shape.ngrams
    given = graph.input("ids", INT64, ["batch", "steps"])
    ids = given.permute(1, 0)
    lengths = graph.input("lengths", INT64, ["batch"])
    state = graph.input("state", FLOAT, ["batch", state_size])

    if shape.embedding:
        values = graph.weight("embedding").op("Gather", ids)  # [steps, batch, embedding]
    else:
        values = ids.unsqueeze(2).op("Equal", graph.range(symbols)).to_float()
    sizes = [shape.hidden] * (shape.layers * parts) + [1] * shape.ngrams
    before, after = state.unsqueeze(0).split(sizes), []
    for depth in range(shape.layers):
        own = before[depth * parts :][:parts]
        output, last = recurrent(values, shape.arch, [f"layers.{depth}."], lengths, own)
        values = output.squeeze(1)
        after += last
    values = outputs = values.permute(1, 0, 2)
    if shape.projects:
        values = values @ graph.weight("projection", arrange=np.transpose)

    scores = logits(values, "embedding" if shape.tie else "output_weight", "output_bias")
    if shape.ngrams:
        ngrams = _Ngrams(graph, NgramTable.from_tensors(graph.file.tensors, shape.ngrams, symbols))
        contexts = ngrams.walk(given, [own.squeeze(0) for own in before[-shape.ngrams :]])
        scores = ngrams.add_terms(scores, outputs, contexts)
        end = (lengths - 1).op("Max", 0).unsqueeze(1)
        after += [own.op("GatherElements", end, axis=1).to_float().unsqueeze(0) for own in contexts]
    graph.output("logprobs", scores.op("LogSoftmax", axis=-1), FLOAT, ["batch", "steps", symbols])
    next_state = graph.concat(after).squeeze(0).where(lengths.op("Greater", 0).unsqueeze(1), state)
    graph.output("next_state", next_state, FLOAT, ["batch", state_size])


class _Ngrams:
    """The table is stored as narrow as in the model file. Runtimes widen it once, as they load it."""

    def __init__(self, graph: Graph, table: NgramTable) -> None:
        self._graph, self._widths = graph, table.widths()
        self._symbols, children, self._codes = (
            graph.store(name, np.pad(graph.file.tensors[name], (FIRST_NODE, 0))).op("Cast", to=INT64)
            for name in TENSORS
        )
        roots = table.levels()[0]
        self._ends = children.op("CumSum", 0) + roots.stop  # of each node's children
        self._starts = self._ends - children
        self._features = graph.store("ngrams.features", table.features()[:256])
        by_symbol = np.zeros(table.vocabulary, np.int64)
        by_symbol[table.symbols[: roots.stop - roots.start]] = range(roots.start, roots.stop)
        self._roots = graph.store("ngrams.roots", by_symbol)

    def walk(self, ids: Value, before: list[Value]) -> list[Value]:
        """For each length of context, its node at each step: [batch, steps]. `before` are [batch, 1]."""
        contexts = [self._roots.op("Gather", ids)]
        for earlier, width in zip(before[:-1], self._widths, strict=False):
            parents = self._graph.concat([earlier.op("Cast", to=INT64), contexts[-1]]).cut(0, -1)
            children = self._children(parents, width)
            is_next = self._symbols.op("Gather", children).op("Equal", ids.unsqueeze(2))
            contexts.append(children.where(is_next, 0).sum(2))
        return contexts

    def add_terms(self, scores: Value, outputs: Value, contexts: list[Value]) -> Value:
        described = [self._features_of(own) * np.array([1, LOG_COUNT_SCALE]) for own in contexts]
        gates = linear(self._graph.concat([outputs, *described]), "ngrams.") * TERM_SCALE
        for nodes, own, width in zip(contexts, gates.split([2] * len(contexts)), self._widths, strict=True):
            children = self._children(nodes, width)
            terms = (self._features_of(children) * own.unsqueeze(2)).sum(3)
            symbols = self._symbols.op("Gather", children)
            scores = scores.op("ScatterElements", symbols, terms, axis=2, reduction="add")
        return scores

    def _children(self, nodes: Value, width: int) -> Value:
        """[batch, steps, width], padded with node 0."""
        children: Value = self._starts.op("Gather", nodes).unsqueeze(2) + self._graph.range(width)
        return children.where(children.op("Less", self._ends.op("Gather", nodes).unsqueeze(2)), 0)

    def _features_of(self, nodes: Value) -> Value:
        return self._features.op("Gather", self._codes.op("Gather", nodes))
