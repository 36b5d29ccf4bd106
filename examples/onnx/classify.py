"""Labels lines with an exported classifier: python classify.py MODEL.onnx < texts"""

import sys

import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

texts = list(sys.stdin)
(probabilities,) = session.run(None, codec.inputs(texts))
for text, label in zip(texts, probabilities.argmax(axis=1), strict=True):
    print(codec.header["labels"][label] if text.strip() else "")
