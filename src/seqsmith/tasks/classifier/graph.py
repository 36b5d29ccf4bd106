"""A classifier as an ONNX graph: its n-grams, its network and their calibration."""

from typing import Any

import numpy as np

from seqsmith.nn.onnx import FLOAT, INT64, Graph, Value, linear
from seqsmith.tasks.encoder.graph import encode
from seqsmith.tasks.encoder.pretrained.graph import text_vectors
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.model import given_in


def write(graph: Graph, spec: PooledSpec) -> None:
    fit: dict[str, Any] = {"alone": 1, "ngrams": 0, "network": 1, "sure": 1} | given_in(
        graph.file.header.get("calibration") or {}
    )
    is_multi, logits = "thresholds" in fit, None
    if spec.has_network:
        encoded = text_vectors(graph, spec.pretrained, "") if spec.pretrained else encode(graph, spec).encoded
        logits = linear(encoded, "output.") * float(fit["network"])
    if graph.file.header.get("ngrams"):
        scores, scope = _ngram_scores(graph, fit.get("scope"))
        sharpness = 1.0 if is_multi else scope
        alone = scores * float(fit["alone"]) * sharpness
        if logits is not None and fit["sure"] < 1:
            is_sure = alone.op("Softmax", axis=1).max(1, keep=True).op("Greater", float(fit["sure"]))
            logits = alone.where(is_sure, (scores * float(fit["ngrams"]) + logits) * sharpness)
        else:
            logits = alone if logits is None else (scores * float(fit["ngrams"]) + logits) * sharpness
    assert logits is not None
    if is_multi:
        probabilities = (logits + np.array(fit.get("offsets", 0), np.float32)).op("Sigmoid")
    else:
        probabilities = logits.op("Softmax", axis=1)
    graph.output("probabilities", probabilities, FLOAT, ["batch", len(spec.labels)])


def _ngram_scores(graph: Graph, scope: list[float] | None) -> tuple[Value, Value | float]:
    """[batch, labels], and the chance that each text is in scope [batch, 1]."""
    graph.metadata |= {
        f"ngram_{name}": graph.file.tensors[f"ngrams.{name}"].tolist() for name in ("keys", "squares")
    }
    rows = graph.weight("ngrams.weight").op("Gather", graph.input("ngrams", INT64, ["batch", "terms"]))
    factors = graph.input("ngram_factors", FLOAT, ["batch", "terms"])
    familiarities = graph.input("familiarities", FLOAT, ["batch"]).unsqueeze(1)
    scores = (factors.unsqueeze(1) @ rows).squeeze(1) + graph.weight("ngrams.bias")
    if not scope:
        return scores, 1.0
    familiar, top, bias = map(float, scope)
    return scores, (familiarities * familiar + scores.max(1, keep=True) * top + bias).op("Sigmoid")
