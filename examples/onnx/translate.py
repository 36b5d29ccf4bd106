"""Greedy search with an exported seq2seq model: python translate.py MODEL.onnx < texts or paths of images"""

import sys

import numpy as np
import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)
header, sources = codec.header, [line.strip() for line in sys.stdin]
end = header["start"]

inputs = codec.inputs(sources)  # with an empty memory, so the first call runs the encoder too
positions = inputs["lengths"] // (4 if header["source"]["unit"] == "image" else 1)
limits = np.minimum(np.ceil(header["length_ratio"] * positions) + 10, 4096)
running = np.array([bool(source) for source in sources])
written, attended = [[] for _ in sources], [[] for _ in sources]
while running.any():
    logprobs, memory, state, attention = session.run(None, inputs)
    if header["target"]["unit"] != "word":
        logprobs[:, 0] = -np.inf  # only a word may be unknown
    symbols = logprobs.argmax(axis=1)
    for row in np.flatnonzero(running):
        running[row] = symbols[row] != end and len(written[row]) < limits[row]
        if running[row]:
            written[row].append(symbols[row])
            attended[row].append(attention[row])
    inputs |= {"previous": symbols, "memory": memory, "state": state}
for ids, source, attention in zip(written, sources, attended, strict=True):
    print(codec.decode(ids, source, attention))
