"""The native core's text, pixels and checksums, against Python and the libraries that define them."""

import hashlib
import json
import math
import random
import re
import struct
import sys
import unicodedata
from functools import cache
from itertools import groupby

import numpy as np
import pytest
import regex
import sentencepiece
from PIL import Image

from seqsmith import ModelError, _core
from seqsmith.data.tokenizers import UNKNOWN, Vocabulary, train_subwords
from seqsmith.data.tokens import characters, words
from seqsmith.modelfile import ModelFile

# See scripts/unicode_tables.py.
same_unicode = pytest.mark.skipif(
    unicodedata.unidata_version != "14.0.0", reason="the native tables are of Unicode 14"
)
same_regex = pytest.mark.skipif(
    regex.__version__ != "2026.12.32", reason="the native tables are of regex 2026.12.32"
)

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u30fc\uff70"
PROPERTIES = (
    "GCB=Extend GCB=ZWJ GCB=RI GCB=Prepend GCB=SpacingMark GCB=L GCB=V GCB=T GCB=LV GCB=LVT GCB=Control "
    "Extended_Pictographic InCB=Consonant InCB=Linker InCB=Extend Han Thai Greek Latin Hiragana "
    "Lu Lm Mn Nd Pc No Cs White_Space"
)


@cache
def every_character():
    return "".join(map(chr, range(sys.maxunicode + 1)))


@cache
def assigned():
    """To Python, or to `regex`, whose Unicode is later."""
    return regex.sub(r"[\p{Cn}\p{Co}]+", "", every_character())


@cache
def hard_texts(count):
    """Each is drawn from a few kinds of characters, so that those which act on each other meet."""
    kinds = ["".join(regex.findall(rf"\p{{{name}}}+", assigned())) for name in PROPERTIES.split()]
    kinds += ["abc XYZ12_'’.-\r\n\t\0\ufeff", "ΣσςİIıẞǅ", "\u200d", " ", "aeouAEs"]
    kinds.append([own for own in assigned() if unicodedata.decomposition(own)[:1] not in "<"])
    kinds.append(list(map(chr, range(0x300, 0x346))))
    generator = random.Random(0)

    def text():
        chosen = generator.sample(kinds, generator.randint(1, 6))
        return "".join(map(generator.choice, generator.choices(chosen, k=generator.randint(0, 10))))

    return [text() for _ in range(count)]


@pytest.fixture(scope="module", params=["quick", pytest.param("thorough", marks=pytest.mark.slow)])
def texts(request):
    """Characters alone, then among neighbours that show their case, marks and breaks, then random texts."""
    alone, step, count = (
        (every_character(), 1, 150_000) if request.param == "thorough" else (assigned(), 23, 10_000)
    )
    framed = (f"a{own}Σ{own}\u0301{own}{own}'b" for own in assigned()[::step])
    return [*alone[::step], *assigned()[:0x3400], *framed, *hard_texts(count)]


def assert_same(function, reference, inputs):
    wrong = [(own, found, wanted) for own in inputs if (found := function(own)) != (wanted := reference(own))]
    assert list(map(ascii, wrong[:3])) == []


def nfc(text):
    return unicodedata.normalize("NFC", text)


def nfd(text):
    return unicodedata.normalize("NFD", text)


def folded(text):
    return nfc(text).lower()


def raw_bytes(text):
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text).encode("utf-8", "surrogateescape")


def normalise(text):
    return nfc(re.sub("\r+\n", "\n", text.replace("\ufeff", "")))


def one_line(text):
    return re.sub("[\r\n]+", " ", normalise(text).rstrip("\0").strip())


@cache
def word_piece():
    runs = groupby(map(chr, range(0x300, 0x1F000)), lambda own: unicodedata.category(own)[0] == "M")
    ranges = "".join(f"{run[0]}-{run[-1]}" for is_mark, group in runs if is_mark for run in [list(group)])
    mark = f"[{ranges}\u200c\u200d\U000e0100-\U000e01ef]"
    letter = "[^\\W_\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
    return re.compile(rf" ?(?:{letter}++(?:{mark}{letter}*+|['’]{letter}++)*+|\S{mark}*+)|\s")


clusters = regex.compile(r"\r|\X").findall  # no word holds a line break, so the core does not join CR to LF
unspaced = regex.compile(f"[{UNSPACED}]").findall
words_of_run = regex.compile(rf"[\w--[{UNSPACED}]]+|\X", regex.VERSION1).findall


def plain_words(text):
    return [word for run in text.replace("\ufeff", "").split() for word in words_of_run(run)]


def plain_characters(text):
    return [
        " " * (number > 0 and place == 0) + cluster
        for number, run in enumerate(text.split())
        for place, cluster in enumerate(clusters(run))
    ]


FUNCTIONS = {
    "to_nfc": (_core.to_nfc, nfc, [same_unicode]),
    "to_nfd": (_core.to_nfd, nfd, [same_unicode]),
    "folded": (_core.folded, folded, [same_unicode]),
    "normalise": (_core.normalise, normalise, [same_unicode]),
    "one_line": (_core.one_line, one_line, [same_unicode]),
    "raw_bytes": (_core.raw_bytes, raw_bytes, []),
    "word pieces": (
        lambda text: _core.split_pieces("word", text),
        lambda text: word_piece().findall(text),
        [same_unicode],
    ),
    "symbols": (lambda text: _core.split_pieces("symbols", text), re.compile(r" ?\S+|\s").findall, []),
    "clusters": (_core.clusters, clusters, [same_regex]),
    "characters": (characters, plain_characters, [same_regex]),
    "words": (words, plain_words, [same_regex]),
    "unspaced": (
        _core.count_unspaced,
        lambda text: len(unspaced(text)),
        [same_regex],
    ),
}
SIMPLE = (_core.to_nfc, _core.to_nfd, _core.folded, _core.raw_bytes)
each_function = pytest.mark.parametrize(
    ("function", "reference"),
    [pytest.param(*pair, marks=marks, id=name) for name, (*pair, marks) in FUNCTIONS.items()],
)


@each_function
def test_every_code_point(function, reference):
    # Each follows a letter, which it may join. A thousand go in one call, to be quick.
    # The slower references meet those that are not assigned in the thorough test below.
    every = every_character() if function in SIMPLE else assigned()
    assert_same(
        function, reference, ("a".join(every[start : start + 1000]) for start in range(0, len(every), 1000))
    )


@each_function
def test_hard_texts(texts, function, reference):
    assert_same(function, reference, texts)


def word_features(word):
    kinds = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "o", "Lm": "o", "Nd": "d", "Mn": "", "Mc": "", "So": "*"}
    form, shape = folded(word), "".join(kinds.get(unicodedata.category(own), own) for own in nfc(word)[:40])
    return [
        f"w:{form}",
        "k:" + "".join(kind * min(len(list(run)), 2) for kind, run in groupby(shape)),
        *(f"p{size}:{form[:size] * (len(form) > size)}" for size in (1, 2, 3)),
        *(f"s{size}:{form[-size:] * (len(form) > size)}" for size in (1, 2, 3, 4)),
    ]


def character_features(token):
    first = nfc(token.lstrip(" "))[0]
    script = unicodedata.name(first, "").partition(" ")[0] * first.isalpha()
    kind = " " * token.startswith(" ") + unicodedata.category(first) + script + "#" * first.isnumeric()
    return [f"w:{folded(token.lstrip(' '))}", f"k:{kind}"]


@same_unicode
@pytest.mark.parametrize(("unit", "reference"), [("word", word_features), ("char", character_features)])
def test_features(texts, unit, reference):
    features = _core.Features({"unit": unit, "spacing": True, "names": []})
    assert_same(features.names_of, reference, [text for text in [*texts, "aB1" * 20] if text.strip(" ")])


@pytest.mark.parametrize("unit", ["word", "char"])
def test_a_token_that_comes_again_gets_the_same_ids(unit):
    tokens = [words(text) if unit == "word" else characters(text) for text in hard_texts(10_000)[:500]] * 2
    stored = {"unit": unit, "spacing": True, "names": []}
    names = {
        name for text in tokens[:250] for token in text for name in _core.Features(stored).names_of(token)
    }
    features = _core.Features(stored | {"names": sorted(names)})
    alone = [features.encode([[token]])[0] for text in tokens for token in text]
    assert np.array_equal(features.encode(tokens)[0], np.concatenate(alone))


@same_unicode
def test_a_rankers_keys_are_blake2b():
    tokens = [*hard_texts(10_000), *("x" * size for size in range(400))]  # a block is 128 bytes
    digests = (hashlib.blake2b(raw_bytes(folded(own.lstrip(" "))), digest_size=8).digest() for own in tokens)
    assert _core.keys_of([tokens]).tolist() == np.frombuffer(b"".join(digests), "<i8").tolist()


def test_subwords_are_those_of_sentencepiece():
    generator = random.Random(0)
    syllables = ["a", "an", "the", "é", "s", "ss", "北", "京", "😀", " ", " ", "  ", "\t", "1"]
    plain = ["".join(generator.choices(syllables, k=generator.randrange(60))) for _ in range(2000)]
    hard = [re.sub("[\u2581\ud800-\udfff]", "", text) for text in hard_texts(10_000)]
    sample = "\n".join([*plain[:1000], *hard[:500]])
    model = train_subwords(sample, len(sample), 1500)
    ours, theirs = Vocabulary.from_subwords(model), sentencepiece.SentencePieceProcessor(model_proto=model)
    assert_same(
        lambda text: ours.encode(text).tolist(), theirs.encode, [*plain, *hard, "s" * 1001, "\n".join(plain)]
    )
    # The library would read its own mark as a space, and takes no surrogate.
    mark = [theirs.piece_to_id(f"<0x{byte:02X}>") for byte in "\u2581".encode()]
    the = theirs.encode("the")
    assert ours.encode("the\u2581the\ud800").tolist() == [*the, *mark, *the, UNKNOWN]


def plain_pixels(grey, height):
    positions = max(round(grey.shape[1] * height / grey.shape[0] / 4), 1)
    values = np.asarray(Image.fromarray(grey).resize((4 * positions, height), Image.Resampling.BILINEAR)).T
    values = values - np.median(values)
    values = -values if values.mean() < 0 else values
    strongest = max(float(np.quantile(values, 0.995)), float(values.max()) / 2, 1e-3)
    return np.rint(np.clip(values / strongest, 0, 1) * 255).astype(np.uint8)


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_images_are_those_of_pillow_and_numpy(count):
    generator = np.random.default_rng(0)
    for number in range(count):
        shape = generator.integers(1, [90, 300])
        ink = generator.integers(0, generator.integers(1, 257), shape) * (
            generator.random(shape) < generator.random()
        )
        grey, height = np.float32(255 - ink if number % 3 else ink), 32 * (1 + number % 2)
        found, wanted = _core.normalise_image(grey, height), plain_pixels(grey, height)
        assert found.shape == wanted.shape
        # Builds of the libraries differ in whether they fuse a product and a sum.
        assert np.abs(found.astype(int) - wanted).max() <= 1
        assert (found != wanted).mean() < 0.01


def odd_floats():
    generator = random.Random(0)
    powers = (sign * 10.0**power for sign in (1, -1, 1.5) for power in range(-323, 308))
    return [
        0.0,
        -0.0,
        0.1,
        1 / 3,
        5e-324,
        sys.float_info.max,
        2.0**53,
        *powers,
        *struct.unpack("3000d", generator.randbytes(24_000)),
    ]


@pytest.mark.parametrize(
    "value",
    [
        odd_floats(),
        [math.inf, -math.inf, math.nan],
        [
            sign * (2**bits + more)
            for sign in (1, -1)
            for bits in (0, 31, 53, 63, 64, 200)
            for more in (-1, 0, 1)
        ],
        [10**400],
        ["\ud800", "a\udfff", "\udc00\ud800", "\U0010ffff", "".join(map(chr, range(0x300)))],
        {key: {} for key in ["b", "", "a\0", "a", "é", "\ud800", "\uffff", "😀", "10", "9"]},
        [None, True, False, [], [[]], {"b": 1, "a": 1.0}],
    ],
    ids=["floats", "not finite", "integers", "huge", "strings", "keys", "nesting"],
)
def test_a_header_has_the_checksum_that_python_gave_it(value):
    content = ModelFile({"a": "sound", "value": value}, {"weight": np.ones(3, np.float32)}).to_bytes()
    found = ModelFile.from_bytes(content).header["value"]
    assert ascii(found) == ascii(json.loads(json.dumps(value, sort_keys=True)))
    with pytest.raises(ModelError, match="checksum"):
        ModelFile.from_bytes(content.replace(b"sound", b"sOund"))
