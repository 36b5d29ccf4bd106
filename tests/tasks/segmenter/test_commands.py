"""A segmenter on the command line."""

import pytest
from labels_kit import (
    run,
    write,
)

pytestmark = pytest.mark.usefixtures("torch_threads")


def test_a_dictionary_keeps_words_whole(learnt, tmp_path):
    model, words = learnt("segmenter"), write(tmp_path / "words.txt", "北京大学 120 n\n")
    assert run("predict", model, stdin="我在北京大学").lines == ["我 在 北京 大学"]
    assert run("predict", model, "--dictionary", words, stdin="我在北京大学").lines == ["我 在 北京大学"]
    gold = write(tmp_path / "gold.txt", "我 在 北京大学\n")
    assert run("eval", model, gold, "--json").json[0]["f1"] == pytest.approx(200 * 2 / 7)
    assert run("eval", model, gold, "--json", "--dictionary", words).json[0]["f1"] == 100
