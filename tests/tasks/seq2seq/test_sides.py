import json
import random
import unicodedata

import pytest
from pairs_kit import unseen_in

from seqsmith.data.cells import one_line
from seqsmith.errors import ModelError
from seqsmith.tasks.seq2seq.spec import Side, decomposing_helps, detect_unit, learn_side

UNITS = ["char", "symbols", "word", "subword"]


def block(first, count):
    return [chr(first + offset) for offset in range(count)]


def invented(count, letters, least, most):
    rng = random.Random(1)
    return ["".join(rng.choices(letters, k=rng.randint(least, most))) for _ in range(count)]


def lines(count, tokens, least, most, between=" "):
    """Tokens are drawn by Zipf's law."""
    rng = random.Random(0)
    weights = [1 / rank for rank in range(1, len(tokens) + 1)]
    drawn = iter(rng.choices(tokens, weights, k=count * most))
    return [between.join(next(drawn) for _ in range(rng.randint(least, most))) for _ in range(count)]


def product(*parts):
    texts = [""]
    for part in parts:
        texts = [text + ending for text in texts for ending in part.split(",")]
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    random.Random(2).shuffle(texts)
    return texts


LATIN = "abcdefghijklmnopqrstuvwxyz"
ARPABET = product("AA,AE,AH,AO,AW,AY,EH,ER,EY,IH,IY,OW,OY,UH,UW", "0,1,2") + product(
    "B,CH,D,DH,F,G,HH,JH,K,L,M,N,NG,P,R,S,SH,T,TH,V,W,Y,Z,ZH"
)
PINYIN = product("b,d,g,j,l,m,sh,zh,x,y", "a,ai,an,ang,ao,e,en,i,ian,ong,u", "1,2,3,4")
VIETNAMESE = product(
    "b,c,đ,l,m,ng,nh,th,tr", "a,ă,â,e,ê,i,o,ô,ơ,u,ư", ",\u0300,\u0301,\u0303,\u0309,\u0323", ",n,ng"
)
HINDI = product(",".join(block(0x915, 20)), ",ा,ि,ी,ु,े,ो,्")
HAN, HANGUL = block(0x4E00, 3000), block(0xAC00, 11172)[::7]
WORDS = invented(5000, LATIN, 2, 8)
DATES = [f"{day % 28 + 1} {('Jan', 'May', 'Oct')[day % 3]} {1950 + day % 71}" for day in range(3000)]

TEXTS = {
    "words": (WORDS, "char"),
    "Hindi words": (lines(500, HINDI, 2, 5, ""), "char"),
    "Georgian words": (lines(500, block(0x10D0, 33), 3, 9, ""), "char"),
    "kana": (lines(500, block(0x3041, 83), 2, 6, ""), "char"),
    "Vietnamese words": (lines(20_000, VIETNAMESE, 1, 3), "char"),
    "names": (lines(3000, invented(100, LATIN, 2, 4), 2, 2), "char"),
    "dates": (DATES, "char"),
    "sums": ([f"{number} + {number * 7 % 900}" for number in range(900)] * 3, "char"),
    "Chinese sentences": (lines(3000, HAN, 8, 30, ""), "char"),
    "a few sentences": (lines(200, WORDS, 5, 15), "char"),
    "a few sentences, repeated": (lines(10, WORDS, 5, 15) * 500, "char"),
    "a few Hindi sentences": (lines(30, invented(2000, HINDI, 1, 3), 5, 15), "char"),
    "sentences": (lines(4000, WORDS, 5, 15), "subword"),
    "sentences of short words": (lines(12_000, invented(4000, LATIN, 2, 4), 8, 20), "subword"),
    "IPA": (lines(20, product("a,t,t͡ɕ,k,ɔ̃,ə,n,m,s,i", ",ː,ʰ"), 3, 8), "symbols"),
    "IPA with tones": (lines(500, product("a,aː,ɗ,ŋ͡m,k̚,w,ə,˧˧,˧˦,˨˩,˦ˀ˥,³⁵"), 3, 9), "symbols"),
    "ARPAbet": (lines(3000, ARPABET, 3, 9), "symbols"),
    "a little ARPAbet": (lines(50, ARPABET, 3, 9), "symbols"),
    "pinyin": (lines(3000, PINYIN, 4, 12), "symbols"),
    "spaced Chinese": (lines(300, HAN, 8, 30), "symbols"),
    "small numbers": (lines(1000, list(map(str, range(100))), 3, 9), "symbols"),
    "commands": (lines(500, product("TURN_,WALK_,JUMP_", "LEFT,RIGHT"), 2, 12), "symbols"),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_the_unit_is_detected(kind):
    texts, unit = TEXTS[kind]
    assert detect_unit(texts) == unit


def test_words_that_are_read_off_images_are_spelt():
    assert detect_unit(TEXTS["sentences"][0], spelt=True) == "char"
    assert detect_unit(lines(2000, invented(80, LATIN, 2, 4), 3, 6), spelt=True) == "char"
    assert detect_unit(lines(500, product("{,},x,2,^,+,\\pi,\\frac"), 5, 20), spelt=True) == "symbols"


@pytest.mark.parametrize(
    ("letters", "helps"),
    [(HANGUL, True), (VIETNAMESE, True), (HAN, False), (HINDI, False), (LATIN + "áéíóöőúüű", False)],
    ids=["Korean", "Vietnamese", "Chinese", "Hindi", "Hungarian"],
)
def test_decomposing_helps_where_many_characters_share_few_parts(letters, helps):
    assert decomposing_helps(lines(1000, letters, 2, 6, "")) == helps


def awkward_texts(seed, count):
    rng = random.Random(seed)
    parts = [*"abé한국中ệ .,'\t\0\xa0\u2028\u2581\u0301", "  ", "कि", "👩‍🎨", "<unk>", "the "]
    texts = (one_line("".join(rng.choices(parts, k=rng.randint(1, 12)))) for _ in range(count))
    return list(filter(None, texts))


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("unit", UNITS)
def test_decoding_gives_back_the_text(unit, decompose):
    texts = awkward_texts(0, 300)
    side = learn_side([*texts, *(f"{text} ." for text in texts)], unit, decompose, None, None)
    stored = Side.from_json(json.loads(json.dumps(side.to_json())))
    assert stored == side
    ids, lengths = stored.encode(texts)
    for text, length, stop in zip(texts, lengths, lengths.cumsum(), strict=True):
        *symbols, end = ids[stop - length : stop].tolist()
        assert end == side.end
        assert side.end not in symbols
        assert side.native.decode(symbols) == (" ".join(text.split()) if unit == "symbols" else text)
        pieces = side.native.pieces(text)
        assert len(pieces) == len(symbols)
        assert "".join(pieces).encode() == side.vocabulary.spell(symbols)


def test_subwords_spell_text_that_they_never_saw():
    side = learn_side(WORDS[:200], "subword", False, None, None)
    for text in awkward_texts(1, 100):
        assert side.native.decode(side.encode([text])[0][:-1].tolist()) == text


@pytest.mark.parametrize("unit", ["char", "symbols", "word"])
def test_an_unseen_symbol_is_named_and_a_base_keeps_its_ids(unit):
    base = learn_side(["x y", "y x"], unit, False, None, None)
    assert unseen_in(base, ["x a"]) == ["a"]
    assert base.native.decode(base.encode(["x a"])[0][:-1].tolist()) == "x <unk>"
    grown = learn_side(["a x"], unit, False, None, base)
    assert unseen_in(grown, ["x a y"]) == []
    assert grown.encode(["y x"])[0].tolist() == base.encode(["y x"])[0].tolist()


def test_decomposing_makes_an_unseen_syllable_known():
    assert unseen_in(learn_side(["한", "구"], "char", False, None, None), ["군"]) == ["군"]
    assert unseen_in(learn_side(["한", "구"], "char", True, None, None), ["군"]) == []


def test_a_side_without_an_end_symbol_is_refused():
    with pytest.raises(ModelError, match="end symbol"):
        Side.from_json({"unit": "char", "symbols": ["a"], "decompose": False}).encode(["a"])
