"""What taggers and segmenters predict."""

import unicodedata

import pytest
from random_labellers import random_model


@pytest.mark.parametrize(("task", "unit"), [("tagger", "word"), ("tagger", "char"), ("segmenter", "char")])
def test_decomposed_accents_change_nothing(task, unit):
    model = random_model(task, unit=unit)
    composed, decomposed = (model.predict(unicodedata.normalize(form, "Café 한")) for form in ("NFC", "NFD"))
    assert composed.confidences == decomposed.confidences


@pytest.mark.parametrize("task", ["tagger", "segmenter"])
def test_empty_input(task):
    model = random_model(task)
    assert model.predict([]) == []
    for result in [model.predict(""), *model.predict(["", " \t\u3000"])]:
        assert all(field == [] for field in result)


def test_a_line_of_100_000_characters():
    text = "我爱北京a天安门 1" * 10_000
    assert "".join(random_model("segmenter").predict(text).output) == text.replace(" ", "")
    assert len(random_model("tagger").predict(text).output) == 90_000


@pytest.mark.parametrize("task", ["tagger", "segmenter"])
def test_a_byte_order_mark_only_moves_the_offsets(task):
    model, text = random_model(task), "the cat 北京"
    assert model.predict(f"\ufeff{text}") == model.predict(f" {text}")
