"""What classifiers and rankers predict."""

import unicodedata

import pytest
from random_labellers import random_model

CNN = {"widths": (2, 3)}


def test_empty_input():
    classifier, pairs = random_model("classifier"), random_model("ranker")
    assert classifier.predict([]) == pairs.predict([]) == []
    assert classifier.predict(["", " \t"], n_best=2) == [("", 0, [])] * 2
    assert pairs.predict(["", "\t", "cat\t", (" ", "cat")]) == [(0,)] * 4
    assert pairs.index([]).top("cat") == pairs.index([" "]).top("cat") == pairs.index(["cat"]).top(" ") == []


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("task", ["classifier", "ranker"])
def test_stop_words_and_decomposed_accents_change_nothing(task, unit):
    model = random_model(task, unit=unit, phrases=("the", "天安门", "on a"), **CNN)

    def predict(text):
        return model.predict(text if task == "classifier" else (text, f"dog {text}"))

    assert predict("The cat on a the mat") == predict("cat mat") != predict("cat on mat")
    assert predict("我爱天安门北京") == predict("我爱北京") != predict("我爱天北京")
    assert predict(unicodedata.normalize("NFD", "Café 한")) == predict("Café 한")
    assert predict("the") == predict("天安门") != predict("")


@pytest.mark.parametrize("changes", [{}, CNN, CNN | {"pool": "average"}], ids=str)
def test_a_line_of_100_000_characters_is_read_to_its_end(changes):
    classifier, pairs = (random_model(task, **changes) for task in ("classifier", "ranker"))
    texts = ["abcdefghi " * 10_000 + end for end in ("", "北京 12")]
    first, second = classifier.predict(texts)
    assert first.probability != second.probability
    assert len(set(pairs.predict([("北京", text) for text in texts]))) == 2
