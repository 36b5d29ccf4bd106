"""Labels lines with an exported classifier: python classify.py MODEL.onnx < texts"""

import sys

import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

texts = list(sys.stdin)
(probabilities,) = session.run(None, codec.inputs(texts))
thresholds = codec.header.get("calibration", {}).get("thresholds")  # of a multi-label model
for text, own in zip(texts, probabilities, strict=True):
    chosen = (own >= thresholds).nonzero()[0] if thresholds else [own.argmax()]
    print(*(codec.header["labels"][label] for label in chosen if text.strip()), sep="\t")
