"""Scores pairs with an exported ranker: python rank.py MODEL.onnx < lines of query, tab, candidate"""

import sys

import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

pairs = [line.partition("\t")[::2] for line in sys.stdin]
(probabilities,) = session.run(["probabilities"], codec.inputs(pairs))
for (query, candidate), probability in zip(pairs, probabilities, strict=True):
    print(probability if query.strip() and candidate.strip() else 0.0)
