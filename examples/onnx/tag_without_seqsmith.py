"""A tagger of words, driven from its metadata alone: python tag_without_seqsmith.py MODEL.onnx < texts

Each line is tokens with spaces between. This is the whole of what a program in another language has to do.
"""

import json
import re
import sys
import unicodedata

import numpy as np
import onnxruntime

KINDS = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "o", "Lm": "o", "Nd": "d", "So": "*", "Mn": "", "Mc": ""}

session = onnxruntime.InferenceSession(sys.argv[1])
header = json.loads(session.get_modelmeta().custom_metadata_map["seqsmith"])
prefixes, suffixes = header["features"].get("prefixes", 3), header["features"].get("suffixes", 4)
rows = {name: row for row, name in enumerate(header["features"]["names"], start=2 + prefixes + suffixes)}
vector_rows = {word: row for row, word in enumerate(header["features"].get("vector_words", []), start=1)}


def features(token):
    word = unicodedata.normalize("NFC", token)
    form = word.lower()
    shape = "".join(KINDS.get(unicodedata.category(letter), letter) for letter in word[:40])
    names = [f"w:{form}", "k:" + re.sub(r"(.)\1{2,}", r"\1\1", shape)]
    names += [f"p{size}:{form[:size] if len(form) > size else ''}" for size in range(1, prefixes + 1)]
    names += [f"s{size}:{form[-size:] if len(form) > size else ''}" for size in range(1, suffixes + 1)]
    ids = [rows.get(name, slot) for slot, name in enumerate(names)]
    return [*ids, vector_rows.get(word, vector_rows.get(form, 0))] if vector_rows else ids


for line in sys.stdin:
    tags = []
    if tokens := line.split():
        inputs = {"features": np.array([list(map(features, tokens))]), "lengths": np.array([len(tokens)])}
        tags = session.run(["tags"], inputs)[0][0]
    print(*(header["labels"][tag] for tag in tags))
