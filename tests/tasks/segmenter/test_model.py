"""What a segmenter predicts."""

from itertools import accumulate

import numpy as np
import pytest
from random_labellers import ODD_TEXTS, best_path, clusters_of, random_model, reference

from seqsmith.errors import DataError

pytestmark = pytest.mark.usefixtures("torch_threads")


@pytest.mark.parametrize("biases", [{}, {"M": 1e6}, {"B": 1e6}, {"E": 50}, {"S": 50}], ids=str)
@pytest.mark.parametrize("phrases", [(), ("北京", "爱", "e\u0301我", "e", "👍", "🇫", "1,")], ids=len)
def test_words_give_back_the_text_and_cut_no_cluster(biases, phrases):
    model = random_model("segmenter", biases=biases, phrases=phrases)
    for text, (words, offsets, confidences) in zip(ODD_TEXTS, model.predict(ODD_TEXTS), strict=True):
        unmarked = text.removeprefix("\ufeff")
        assert "".join(words) == "".join(unmarked.split())
        assert [text[start:end] for start, end in offsets] == words
        assert sorted(edge for span in offsets for edge in span) == [
            edge for span in offsets for edge in span
        ]
        assert [cluster for word in words for cluster in clusters_of(word)] == clusters_of(unmarked)
        assert len(confidences) == len(words)
        assert all(0 < confidence <= 1 for confidence in confidences)


def test_a_segmenter_takes_the_best_cuts_that_keep_the_spaces():
    model = random_model("segmenter", biases={"M": 1})
    scores = reference(model, ["我", "爱", " 北", "京", "天"])
    scores[2, [1, 2]] = -np.inf
    transitions = np.where(model.spec.legal_transitions(), model.file.tensors["transitions"], -np.inf)
    path, confidences = best_path(scores, transitions)
    result = model.predict("我爱 北京天")
    assert list(accumulate(map(len, result.output))) == [end for end, tag in enumerate(path, 1) if tag > 1]
    assert min(result.confidences) == pytest.approx(min(confidences), abs=1e-5)


@pytest.mark.parametrize(
    ("dictionary", "text", "cut"),
    [
        (["北京"], "我爱北京天安门", "我爱 北京 天安门"),
        (["北京"], "我爱 北京天安门 北京人", "我爱 北京 天安门 北京 人"),
        (["北京"], "我爱北 京天安门", "我爱北 京天安门"),
        (["北京", "北京天", "天安门"], "爱北京天安门", "爱 北京天 安门"),
        (["北京", "北京天"], "爱北京 天安", "爱 北京 天安"),
        (["爱", " 京 ", ""], "我爱爱北京天", "我 爱 爱 北 京 天"),
        (["t恤"], "买T恤了", "买 T恤 了"),
        (["café"], "去cafe\u0301了", "去 cafe\u0301 了"),
        (["art", "12"], "我start了3124个art", "我start了3124个 art"),
        (["caf", "мир", "１２"], "café了cafe\u0301了мира了１２３", "café了cafe\u0301了мира了１２３"),
    ],
)
def test_a_dictionary_keeps_its_words_whole(dictionary, text, cut):
    """Left to itself, this model cuts only at spaces."""
    model = random_model("segmenter", biases={"S": -50, "B": -50})
    assert model.with_dictionary(dictionary).predict(text).output == cut.split()
    assert model.predict(text).output == text.split()


def test_dictionaries_add_up(tmp_path):
    (tmp_path / "words.txt").write_text("天安门 3 ns\n", encoding="utf-8")
    model = random_model("segmenter", biases={"S": 50}, phrases=("北京",))
    fuller = model.with_dictionary(tmp_path / "words.txt").with_dictionary(iter(["我爱"]))
    assert model.predict("我爱北京天安门").output == ["我", "爱", "北京", "天", "安", "门"]
    assert fuller.predict("我爱北京天安门").output == ["我爱", "北京", "天安门"]
    assert fuller.evaluate(["我 爱 北京 天安门"])["recall"] == 50


@pytest.mark.parametrize("words", [["北京", "New York"], ["北京", 3], 3], ids=str)
def test_what_cannot_be_a_word_is_refused(words):
    with pytest.raises(DataError, match=r"space|3, is no string|of type int"):
        random_model("segmenter").with_dictionary(words)
