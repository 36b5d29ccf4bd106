import codecs
import json
import random
import subprocess
import sys

import numpy as np
import pytest

from seqsmith import LanguageModel
from seqsmith._core import split_pieces
from seqsmith.data.sources import Texts
from seqsmith.data.tokenizers import UNKNOWN, Vocabulary
from seqsmith.errors import ModelError, SettingError
from seqsmith.tasks.lm.data import load_corpus

TEXT = "It's  a\tcafé, isn’t it?\n\n   हिन्दी 漢字 😀 \u2581x \u2585 <unk> <0x41> a\0b\rc \n" * 3


def learn(text, **options):
    return load_corpus(Texts([text]), holdout=0, **options).vocabulary


@pytest.fixture(scope="module", params=["char", "byte", "word", "subword"])
def vocabulary(request):
    return learn(TEXT + TEXT.replace("\n", " .\n"), unit=request.param)  # each word in two different lines


def test_known_text_survives_the_round_trip(vocabulary):
    ids = vocabulary.encode(TEXT)
    assert ids.dtype == np.int32
    assert vocabulary.decode(ids) == TEXT
    assert vocabulary.unseen(TEXT) == []
    assert (ids == vocabulary.newline).sum() == TEXT.count("\n")
    assert vocabulary.symbols[vocabulary.newline] == "\n"


def test_decoding_one_id_at_a_time_gives_the_same_text(vocabulary, random_model_file):
    ids = vocabulary.encode(TEXT).tolist()

    class Dictating:
        def read(self, previous, states, _ids, _lengths, _out, table):
            if table is not None:
                table[:] = np.where(np.arange(len(vocabulary)) == ids[int(states[0, 0])], 0, -np.inf)
                states[:, 0] += 1

    # With this many weights and texts, each piece is one symbol.
    model = LanguageModel(random_model_file(vocabulary, ngrams=0, hidden=128, embedding=16384), threads=1)
    pieces = model.with_engine(Dictating()).compose(length=len(ids), count=32)
    texts = [piece.text for piece in pieces if piece.index == 0]
    assert (len(texts), "".join(texts)) == (len(ids), TEXT)


@pytest.mark.parametrize("texts", [[], [""], [*TEXT.split("\n"), "unseen Ω", "\ud800", TEXT]])
def test_many_texts_encode_as_each_does_alone(vocabulary, texts):
    ids, lengths = vocabulary.encode_many(texts)
    alone = [vocabulary.encode(text).tolist() for text in texts]
    assert (ids.dtype, lengths.dtype) == (np.int32, np.int64)
    assert lengths.tolist() == [len(each) for each in alone]
    assert ids.tolist() == [index for each in alone for index in each]


def test_json_restores_the_vocabulary(vocabulary):
    restored = Vocabulary(json.loads(json.dumps(vocabulary.to_json())))
    assert restored == vocabulary
    assert restored.encode(TEXT).tolist() == vocabulary.encode(TEXT).tolist()


@pytest.mark.parametrize(
    "damaged",
    [
        None,
        {},
        {"unit": ["char"], "symbols": ["a"]},
        *({"unit": "char", "symbols": bad} for bad in ("ab", [], [1], ["ab"], ["a", "a"], ["\ud800"])),
        {"unit": "byte", "symbols": ["é"]},
        {"unit": "word", "symbols": [""]},
        *({"unit": "subword", "model": bad} for bad in (3, "", "!", "é", "AAAA", "CgMKAWE=")),
    ],
)
def test_malformed_json_is_a_model_error(damaged, capfd):
    with pytest.raises(ModelError, match="vocabulary is damaged"):
        Vocabulary(damaged)
    assert capfd.readouterr().err == ""


def test_unseen_symbols_are_unknown_and_named_in_order():
    vocabulary = Vocabulary.from_symbols("char", "ab")
    assert vocabulary.encode("bz😀a\ud800").tolist() == [2, UNKNOWN, UNKNOWN, 1, UNKNOWN]
    assert vocabulary.unseen("zaéz!") == ["z", "é", "!"]
    assert vocabulary.newline is None
    assert Vocabulary.from_symbols("byte", "ab").unseen("aéé") == ["<0xC3>", "<0xA9>"]
    assert Vocabulary.from_symbols("word", ["to", " be"]).unseen("to be or to") == [" or", " to"]


def test_broken_byte_sequences_decode_as_python_does():
    vocabulary = learn("aé漢😀", unit="byte")
    values = sorted(set("aé漢😀".encode()))
    ids = np.random.default_rng(0).integers(1, len(vocabulary), 500)
    assert vocabulary.decode(ids) == codecs.decode(bytes(values[i - 1] for i in ids), "utf-8", "replace")


@pytest.mark.parametrize(
    "pieces",
    [
        ["It's", " 42nd", ",", " '", "rock’n’roll", "'", "!", "!"],
        ["a", " ", " b", "\t", "c", " ", "\n", "\n", "snake", "_", "case"],
        ["हिन्दी", " भाषा", " น้ำแข็ง"],
        ["漢", "字", " 漢", "かな", " ❤\ufe0f"],
    ],
)
def test_word_pieces(pieces):
    assert split_pieces("word", "".join(pieces)) == pieces


def test_words_and_subwords_lose_nothing_of_any_text():
    subwords = learn(TEXT, unit="subword")
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(TEXT + "Ω\ufffd\x7f\xa0\u3000\u200d_'", k=rng.randint(0, 40)))
        assert "".join(split_pieces("word", text)) == text
        assert subwords.decode(subwords.encode(text)) == text


def test_subword_training_is_silent_repeatable_and_bounded(capfd):
    rng = random.Random(0)
    text = "".join(chr(0x4E00 + int(rng.paretovariate(0.3)) % 2000) for _ in range(5000))
    first, second = (learn(text, unit="subword", vocabulary_size=400) for _ in range(2))
    assert first.to_json() == second.to_json()
    assert len(first) == 401
    assert first.decode(first.encode(text)) == text
    assert capfd.readouterr() == ("", "")
    with pytest.raises(SettingError, match="at least 300"):
        learn(text, unit="subword", vocabulary_size=100)


@pytest.mark.parametrize("text", ["a\nb", "aaaa", "\u2581\u2581"])
def test_subwords_shrink_to_a_tiny_corpus(text):
    vocabulary = learn(text + "\t\t", unit="subword")
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_heavy_packages_are_imported_only_when_used():
    check = (
        "import sys, seqsmith.tasks.lm.data\n"
        "assert not {'torch', 'sentencepiece', 'chardet', 'filelock'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
