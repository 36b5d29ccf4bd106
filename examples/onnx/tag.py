"""Tags lines with an exported tagger: python tag.py MODEL.onnx < texts"""

import sys

import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

inputs = codec.inputs(sys.stdin)
(tags,) = session.run(["tags"], inputs)
for own, length in zip(tags, inputs["lengths"], strict=True):
    print(*(codec.header["labels"][tag] for tag in own[:length]))
