"""Continues a prompt with an exported language model: python generate.py MODEL.onnx PROMPT LENGTH"""

import sys

import numpy as np
import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

first = codec.inputs([sys.argv[2]])
ids, state = first["ids"][first["ids"] != 0][None], first["state"]  # a prompt is read without unknown symbols
written = []
while len(written) < int(sys.argv[3]):
    logprobs, state = session.run(None, {"ids": ids, "lengths": np.array([ids.shape[1]]), "state": state})
    symbol = 1 + logprobs[0, -1, 1:].argmax()  # the likeliest, but never the unknown symbol
    if codec.header["lines"] and symbol == codec.header["start"]:
        break
    written.append(symbol)
    ids = np.array([[symbol]])
print(codec.decode(written))
