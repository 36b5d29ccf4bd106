"""Cuts lines into words with an exported segmenter: python segment.py MODEL.onnx < texts"""

import sys

import onnxruntime

from seqsmith.onnx_graphs import Codec

session = onnxruntime.InferenceSession(sys.argv[1])
codec = Codec(session.get_modelmeta().custom_metadata_map)

texts = list(sys.stdin)
(tags,) = session.run(["tags"], codec.inputs(texts))
for text, own in zip(texts, tags, strict=True):
    ends = (codec.header["labels"][tag] in "ES" for tag in own)  # the end of a word, or a single character
    print("".join(token + " " * end for token, end in zip(codec.tokens(text), ends, strict=False)).strip())
