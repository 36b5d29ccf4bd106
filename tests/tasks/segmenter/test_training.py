"""What training a segmenter makes of its data."""

import pytest
from labels_kit import (
    segmented,
    train,
    write,
)

import seqsmith

pytestmark = [
    pytest.mark.usefixtures("torch_threads"),
    pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning"),
]


def test_a_dictionary_travels_in_the_model(tmp_path, out):
    words = write(tmp_path / "words.txt", "的北\n")
    train("segmenter", segmented(60), out, dictionary=words)
    words.unlink()
    assert "的北" in seqsmith.load(out).predict("我的北京").output
