"""The quick ways from text to ids give what the plain ones do."""

import random

import pytest
import regex

from seqsmith.data.tokens import clusters, words
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.model import Packer, keys_of
from seqsmith.tasks.encoder.spec import Architecture, LabellingSpec


def test_chinese_and_japanese_are_cut_into_unicodes_clusters():
    for code in [*range(0x2FF0, 0x3110), *range(0x4DF0, 0xA010, 7), *range(0xFEF0, 0xFFA8)]:
        word = f"中{chr(code) * 2}a"
        assert clusters(word) == regex.findall(r"\X", word)


@pytest.mark.parametrize("task", ["classifier", "ranker"])
def test_remembered_runs_give_the_ids_of_the_whole_text(task):
    generator, pieces = random.Random(0), [*"ab A_1,'é中ก \t\n\x1c\u00a0\u0301\u200d\ufeff🇫🇷👍", "x" * 50]
    texts = ["".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(500)]
    tokens = list(map(words, texts))
    features = Features("word").extended(tokens[:250], 10_000)
    found = Packer(LabellingSpec(task, Architecture("cnn", 4, 4), features))(texts)
    ids, lengths = features.encode(tokens)
    assert (found.ids.tolist(), found.lengths.tolist()) == (ids.tolist(), lengths.tolist())
    assert found.keys.tolist() == (keys_of(tokens).tolist() if task == "ranker" else [])
