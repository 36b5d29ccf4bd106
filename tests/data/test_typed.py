"""Text and settings as people type them."""

import io
import random
import time
import unicodedata
import warnings

import pytest
from savings import SAVINGS

from seqsmith.data import streams
from seqsmith.data.decoding import read_chunks
from seqsmith.data.normalisation import to_nfc, to_nfd
from seqsmith.data.word_lists import vectors_of
from seqsmith.errors import SeqsmithWarning, SettingError
from seqsmith.settings import read_config
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.lm.data import load_corpus

pytestmark = pytest.mark.filterwarnings("error")

POEM = "床前明月光，疑是地上霜。\n舉頭望明月，低頭思故鄉。\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (POEM, "big5"),
        (POEM, "gb18030"),
        ("text,label\n这部电影非常好看,正面\n服务态度太差了,负面\n", "gb18030"),
        ("가방\tk a\n학교\th a\n사랑\ts a\n친구\tc i\n바다\tp a\n하늘\th a\n구름\tk u\n", "cp949"),
        ("今日は天気がとても良いので、公園へ行きます。\n", "cp932"),
        ("今日は天気がとても良いので、公園へ行きます。\n", "euc_jp"),
    ],
)
def test_a_few_lines_settle_an_east_asian_encoding(text, encoding):
    with pytest.warns(SeqsmithWarning, match=f"read as {encoding}"):
        assert "".join(read_chunks(io.BytesIO(text.encode(encoding)))) == text


@pytest.mark.parametrize(("form", "function"), [("NFC", to_nfc), ("NFD", to_nfd)])
def test_long_runs_of_marks_are_normalised_as_unicode_says(form, function):
    rng = random.Random(0)
    signs = "\u0301\u0323\u0308\u0338\u0344\u0345\u05b0\u0f73\u0f71\u093c\u0b47\u0b3e≠…\u2000"
    for _ in range(200):
        text = "".join(rng.choice("aéω=") + "".join(rng.choices(signs, k=rng.randrange(150))) for _ in "123")
        assert function(text) == unicodedata.normalize(form, text)


def test_a_long_run_of_marks_is_not_sorted_in_quadratic_time():
    count, start = 500_000, time.process_time()
    assert to_nfc("q" + "\u0301\u0323" * count) == "q" + "\u0323" * count + "\u0301" * count
    assert time.process_time() - start < 10


@pytest.mark.parametrize("chunk", [1, 2, 5, 1000])
def test_padding_and_blank_looking_lines_are_no_part_of_items(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    (tmp_path / "a").write_bytes("Ann  Lee \t\n\u200b \n Bo\xa0\n\xa0\nZoë\n\x1a".encode())
    with pytest.warns(SeqsmithWarning) as caught:
        corpus = load_corpus([tmp_path / "a"], lines=True, holdout=0)
    assert corpus.vocabulary.decode(corpus.train.ids) == "\nAnn  Lee\n Bo\nZoë\n"
    assert [str(each.message).split(" of ")[0] for each in caught] == [
        "dropped 3 blank lines",
        "dropped white space at the end",
    ]


CONFIG = "hidden = 64\narch = \"cnn\"\nstop_words = 'café\\new.txt'\n"
TYPED = SAVINGS | {
    "cp1252": lambda text: text.encode("cp1252"),
    "escaped": lambda text: text.replace("'", '"').replace("\\", "\\\\").replace("é", "\\u00e9"),
}


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("way", TYPED)
def test_settings(tmp_path, way):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*read as cp1252")
        values = read_config(ClassifierSettings, saved(tmp_path / "a.toml", TYPED[way](CONFIG)))
    assert values == {"hidden": 64, "arch": "cnn", "stop_words": "café\\new.txt"}


@pytest.mark.parametrize(
    "text", ["arch = cnn", "arch = “cnn”", "hidden: 64", f"hidden = {'9' * 5000}", "a = " + "[" * 3000]
)
def test_what_is_no_toml_is_refused_with_an_example(tmp_path, text):
    with pytest.raises(SettingError, match=r'not valid TOML.*such as arch = "lstm"'):
        read_config(ClassifierSettings, saved(tmp_path / "a.toml", text))


@pytest.mark.parametrize("way", SAVINGS)
def test_vectors(tmp_path, way):
    path = saved(tmp_path / "a.vec", SAVINGS[way]("2 2\ncafé 1 -0.5 \n\u200b\nthe\t2\t0\t\n"))
    found = vectors_of({"café", "the"}, path, None)
    assert {word: vector.tolist() for word, vector in found.items()} == {"café": [1, -0.5], "the": [2, 0]}
