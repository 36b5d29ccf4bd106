"""The best legal tags of a linear-chain CRF, and their marginal probabilities."""

from collections.abc import Callable

from seqsmith.onnx_graphs.graph import Value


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
