"""The vectors behind token-level smoothing: read from a file, or learnt."""

import gzip
import random

import numpy as np
import pytest
import torch
from pairs_kit import crash_at, reversals, train

from seqsmith.errors import DataError, RunError, SeqsmithWarning
from seqsmith.tasks.model import Sequences
from seqsmith.tasks.seq2seq.objective import learn_vectors, neighbour_table, read_vectors
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import learn_side

pytestmark = pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")

GLOVE = "the 0.5 -1 2e-1\nunused 9 9 9\ncafé 1 2 3\ndog 0 0.25 4\n"
EXPECTED = {"the": [0.5, -1, 0.2], "café": [1, 2, 3], "Dog": [0, 0.25, 4]}


def read(tmp_path, content, text="the café Dog"):
    side, path = learn_side([text], "word", False, 100, None, min_count=1), tmp_path / "vectors.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    vectors = read_vectors(path, side, None)
    return {word: vectors[side.encode([word])[0][0]].tolist() for word in text.split()}


FORMS = {
    "glove": GLOVE,
    "word2vec": "4 3\n" + GLOVE.replace("\n", " \n"),
    "tabs": GLOVE.replace(" ", "\t"),
    "windows": ("\ufeff\n" + GLOVE + "\n").replace("\n", "\r\n"),
    "utf-16": GLOVE.encode("utf-16"),
    "gzip": gzip.compress(GLOVE.encode()),
    "decomposed": GLOVE.replace("é", "e\u0301"),
    "words with spaces": GLOVE.replace("unused", ". . . 7 7 7\nthe end 8 8 8\nthe\u00a0end"),
    "word2vec, first word with a space": "5 3\nthe end 8 8 8\n" + GLOVE,
    "a word twice": GLOVE + "the 7 7 7\n",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_of_a_vectors_file(tmp_path, content):
    assert read(tmp_path, content) == {word: pytest.approx(vector) for word, vector in EXPECTED.items()}


def test_a_word_s_own_case_comes_first(tmp_path):
    assert read(tmp_path, GLOVE + "Dog 5 5 5\n")["Dog"] == [5, 5, 5]


def test_words_without_a_vector_share_one_and_are_counted(tmp_path):
    with pytest.warns(SeqsmithWarning, match="no vector for 2 of the 3 target symbols"):
        found = read(tmp_path, GLOVE, "the cat sat")
    assert found["cat"] == found["sat"] != found["the"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GLOVE + "cat 1 2\n", "line 5: .* 3 numbers, as line 1"),
        (GLOVE.replace("1 2 3", "1 2 3 4"), "line 3: .* 3 numbers"),
        (GLOVE.replace(" 2e-1", ""), "line 2: .* 2 numbers, as line 1"),
        (GLOVE.replace("0.25", "0,25"), "line 4: .* like -0.25"),
        (GLOVE.replace("0.25", "nan"), "line 4:"),
        (GLOVE.replace("0.25", "1e39"), "line 4:"),
        (GLOVE.replace(" ", ","), "line 1: .* spaces or tabs"),
        ("My vectors\n" + GLOVE, "line 1:"),
        ("4 2\n" + GLOVE, "line 2: .* 2 numbers, as line 1"),
        ("other 1 2\n", "a vector for none"),
        ("", "a vector for none"),
    ],
)
def test_a_bad_vectors_file_is_refused_at_its_line(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"vectors\.txt.* {message}"):
        read(tmp_path, content)


def test_subwords_take_the_vectors_of_their_text(tmp_path):
    side = learn_side(["the dog", "the café"] * 50, "subword", False, 300, None, min_count=1)
    (tmp_path / "vectors.txt").write_text(GLOVE)
    with pytest.warns(SeqsmithWarning, match="no vector for"):
        vectors = read_vectors(tmp_path / "vectors.txt", side, None)
    assert len(vectors) == len(side)
    assert vectors[side.encode(["dog"])[0][0]].tolist() == [0, 0.25, 4]


def test_a_run_resumes_with_moved_vectors_but_not_with_changed_ones(tmp_path, out):
    content = "".join(f"{letter} {place} 1\n" for place, letter in enumerate("ABCDEF"))
    for name, text in (("first", content), ("moved", content), ("changed", content.replace("3", "7"))):
        (tmp_path / name).write_text(text)
    crash_at(7, reversals(), out, token_smoothing=0.4, vectors=tmp_path / "first")
    (tmp_path / "first").unlink()
    for other in (tmp_path / "changed", None):
        with pytest.raises(RunError, match="content of --vectors"):
            train(reversals(), out, token_smoothing=0.4, vectors=other)
    train(reversals(), out, token_smoothing=0.4, vectors=tmp_path / "moved")


def table(lines, symbols):
    targets = Sequences(np.concatenate(lines), np.array([len(line) for line in lines]))
    counts = np.bincount(targets.values, minlength=symbols)
    return neighbour_table(learn_vectors(targets, symbols), counts, 1, Seq2SeqSettings())


def test_learnt_vectors_pair_the_symbols_that_keep_the_same_company():
    """Symbols 2n and 2n + 1 are interchangeable."""
    generator, frames = random.Random(0), [(2, 4, 6), (8, 4, 10), (12, 14, 6), (2, 14, 16)]
    lines = [[*(first + generator.randint(0, 1) for first in frame), 1] for frame in frames * 200]
    ids, probabilities = table(lines, 18)
    assert ids[2:, :2].tolist() == [[symbol, symbol ^ 1] for symbol in range(2, 18)]
    # The unknown symbol and the end stand for themselves alone, and for nothing else.
    assert (ids[:2, 0].tolist(), probabilities[:2, 0].tolist()) == ([0, 1], [1, 1])
    assert not probabilities[2:][ids[2:] < 2].any()


@pytest.mark.parametrize("lines", [[[1]], [[2, 1]], [[2, 2, 2, 1], [3, 1]]])
def test_too_little_text_still_gives_distributions(lines):
    torch.testing.assert_close(table(lines, 5)[1].sum(dim=1), torch.ones(5))
