"""The quick ways from text to ids give what the plain ones do."""

import random

import regex

from seqsmith.data.tokens import clusters, words
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.model import Packer
from seqsmith.tasks.encoder.spec import Architecture, PooledSpec
from seqsmith.tasks.ranker.model import _KeyedPacker, keys_of, split_keys


def test_chinese_and_japanese_are_cut_into_unicodes_clusters():
    for code in [*range(0x2FF0, 0x3110), *range(0x4DF0, 0xA010, 7), *range(0xFEF0, 0xFFA8)]:
        word = f"中{chr(code) * 2}a"
        assert clusters(word) == regex.findall(r"\X", word)


def test_remembered_runs_give_the_ids_of_the_whole_text():
    generator, pieces = random.Random(0), [*"ab A_1,'é中ก \t\n\x1c\u00a0\u0301\u200d\ufeff🇫🇷👍", "x" * 50]
    texts = ["".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(500)]
    tokens = list(map(words, texts))
    features = Features("word").extended(tokens[:250], 10_000)
    spec = PooledSpec("any", Architecture("cnn", 4, 4), features)
    wanted = [each.tolist() for each in (*features.encode(tokens), keys_of(tokens))]
    assert [each.tolist() for each in Packer(spec)(texts)] == wanted[:2]
    assert [each.tolist() for each in split_keys(*_KeyedPacker(spec)(texts))] == wanted
