"""Tiny models of every task, and large inputs that take little room."""

import gzip
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
MODELS = {
    name: FIXTURES / f"{path}.safetensors"
    for name, path in {
        "lm": "lm/subword",
        "seq2seq": "seq2seq/transformer",
        "image": "seq2seq/image",
        **{task: f"labelling/{task}" for task in ("tagger", "segmenter", "classifier", "ranker")},
    }.items()
}


def repeated(path, text, millions, before=""):
    """A gzip file of `before`, and then about so many million characters of `text`."""
    member = gzip.compress((text * (10**6 // len(text))).encode())
    path.write_bytes(gzip.compress(before.encode()) + member * millions)
    return path
