import json
import random
import unicodedata

import numpy as np
import pytest
from random_labellers import random_model

from seqsmith._core import Boundaries, TextTokenizer
from seqsmith.data.tokens import characters, clusters, words
from seqsmith.tasks.encoder.features import Features, Memo

CLUSTERS = [
    "a",
    "e\u0301",
    "中",
    "🇳🇴",
    "👩\u200d👩\u200d👧",
    "👍🏽",
    "1\ufe0f\u20e3",
    "\u1112\u1161\u11ab",
    "กิ",
    "कि",
]


def test_clusters_are_never_cut_and_are_found_again_in_the_text():
    generator, segmenter = random.Random(0), random_model("segmenter", biases={"S": 100})
    for _ in range(200):
        chosen = generator.choices(CLUSTERS, k=generator.randint(1, 8))
        gaps = generator.choices(["", "", " ", "\t ", "\u3000", "\u2028"], k=len(chosen))
        text = "".join(gap + cluster for gap, cluster in zip(gaps, chosen, strict=True))
        tokens = characters(text)
        assert clusters("".join(chosen)) == chosen
        assert tokens == [" " * bool(place and gaps[place]) + each for place, each in enumerate(chosen)]
        ends = np.cumsum([len(gap + cluster) for gap, cluster in zip(gaps, chosen, strict=True)])
        assert segmenter.predict(text).offsets == [
            (end - len(each), end) for end, each in zip(ends, chosen, strict=True)
        ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $5.50!", "Don ' t pay $ 5 . 50 !"),
        ("cafe\u0301, हिन्दी", "cafe\u0301 , हिन्दी"),
        ("我用iPhone12。", "我 用 iPhone12 。"),
        ("サーバー2台", "サ ー バ ー 2 台"),
        ("กินข้าว", "กิ น ข้ า ว"),
        ("\ufeffok👍🏽👍🏽", "ok 👍🏽 👍🏽"),
        ("🇳🇴🇸🇪🇩🇰\u0301🇫", "🇳🇴 🇸🇪 🇩🇰\u0301 🇫"),
        (" \u3000", ""),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


def test_ascii_is_cut_the_same_beside_other_scripts():
    text = "".join(f"a{chr(code)}" for code in range(128))
    assert words(text + " é") == [*words(text), "é"]


def kept_whole(dictionary, text):
    """The tag that the dictionary forces on each character, or a dot."""
    tokens = characters(text)
    scores = np.zeros((len(tokens), 4), np.float32)
    Boundaries(dictionary).constrain(tokens, scores)
    return "".join("BMES"[row.argmax()] if row.sum() == 1 else "." for row in np.isfinite(scores))


def test_phrases_are_found_leftmost_and_longest():
    assert kept_whole(("a北", "a北京", "京南", "南"), "去A北京南a北") == ".BMESBE"
    assert kept_whole(("a北", "a北c", "cd", "d"), "a北cd") == "BEBE"  # nothing may end inside "cd"


def test_a_phrase_may_follow_a_space_but_not_span_one():
    assert kept_whole(("北京",), "去 北京 北 京") == ".BE.."


def test_stop_words_go_in_any_case_and_spelling():
    stop_words = "THE", "don't", "été", "我们"
    text = "The theme, I don't know e\u0301te\u0301 don 我们我"
    assert TextTokenizer(True, stop_words)(text) == ["theme", ",", "I", "know", "don", "我"]
    assert TextTokenizer(False, stop_words)("ab the c") == ["a", "b", " c"]
    assert TextTokenizer(True, stop_words)("the") == []


def named(features, text):
    """None for a feature that is not known."""
    names = [None] * features.slots + list(features.names)
    return [[names[row] for row in rows] for rows in features.encode([text])[0]]


@pytest.mark.parametrize("unit", ["word", "char"])
def test_features_do_not_depend_on_neighbouring_texts_accents_or_storage(unit):
    cut = words if unit == "word" else characters
    raw = ["Zoë paid 12 €", "", "北京 café", "Zoë is at a café"]
    texts = list(map(cut, raw))
    features = Features(unit, spacing=True).extended([*texts, *(text * 2 for text in texts)], 10_000)
    ids, lengths = features.encode(texts)
    assert lengths.tolist() == list(map(len, texts))
    assert features.slots <= ids.min() <= ids.max() < len(features)
    assert np.array_equal(ids, np.concatenate([features.encode([text])[0] for text in texts]))
    stored = Features.from_json(json.loads(json.dumps(features.to_json())))
    assert np.array_equal(ids, stored.encode([cut(unicodedata.normalize("NFD", text)) for text in raw])[0])


@pytest.mark.parametrize("unit", ["word", "char"])
def test_unknown_features_get_the_row_of_their_slot(unit):
    features = Features(unit)
    assert features.encode([["a", "\ud83d"]])[0].tolist() == [list(range(features.slots))] * 2


def test_more_texts_add_rows_and_move_none():
    first = Features("word").extended([["cat"], ["cat", "dog"]], 1000)
    second = first.extended([["bird"], ["bird", "cat"]], 1000)
    assert second.names[: len(first.names)] == first.names
    assert [named(each, ["bird"])[0][0] for each in (first, second)] == [None, "w:bird"]
    assert len(first.extended([["bird"], ["bird"] * 2], len(first.names) + 1)) == len(first) + 1


def test_what_is_remembered_stays_bounded():
    memo = Memo(len)
    assert [memo[str(number)] for number in range(50_000)][-1] == 5
    assert memo["x" * 100_000] == 100_000
    assert sum(map(len, memo)) < 100_000
