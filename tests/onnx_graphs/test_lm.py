"""Exported language models against the native runtime."""

import numpy as np
import pytest
from onnx_kit import Exported, assert_close

from seqsmith.data.tokenizers import Vocabulary, train_subwords

TEXTS = ["a", "", "a bad café\nfaded", "unseen", "beef cabbage " * 40]
OPTIONS = {
    "plain": {"ngrams": 0},
    "one-order": {"ngrams": 1},
    "long": {"ngrams": 9},
    "one-hot": {"embedding": 0, "layers": 2},
    "tied": {"tie": True, "embedding": 19},
    "projected": {"tie": True, "layers": 3},
}
pytestmark = pytest.mark.filterwarnings("ignore:the model has never seen")


@pytest.mark.parametrize("arch", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("options", OPTIONS)
def test_scores_are_the_native_ones(export, random_model_file, arch, options):
    exported = export(random_model_file(arch=arch, **OPTIONS[options]))
    for texts, inputs in exported.batches(TEXTS):
        logprobs = exported.run(inputs)["logprobs"]
        for text, own, ids in zip(texts, logprobs, inputs["ids"], strict=True):
            assert_close(own[range(len(text)), ids[1 : len(text) + 1]], exported.model.score(text).per_symbol)


@pytest.mark.parametrize("arch", ["lstm", "gru", "rnn"])
def test_the_state_carries_on_from_each_row_s_own_end(random_model_file, arch):
    exported = Exported(random_model_file(arch=arch, layers=2))
    inputs = exported.codec.inputs(["a bad cab", "beef face", "dead edge"])
    whole, ids, rows = exported.run(inputs)["logprobs"], inputs["ids"], np.arange(3)
    read = np.zeros(3, np.int64)
    for lengths in map(np.array, ([2, 5, 1], [0, 1, 4], [0, 0, 0], [3, 0, 2])):
        piece = ids[rows[:, None], np.minimum(read[:, None] + np.arange(5), 9)]
        inputs["state"] = exported.run(inputs | {"ids": piece, "lengths": lengths})["next_state"]
        read += lengths
    last = exported.run(inputs | {"ids": ids[rows, read, None], "lengths": np.ones(3, np.int64)})
    assert_close(last["logprobs"][:, 0], whole[rows, read])


def test_the_metadata_spells_each_subword(random_model_file):
    vocabulary = Vocabulary.from_subwords(train_subwords("the cat sat on the mat\n" * 20, 460, 300))
    codec, text = Exported(random_model_file(vocabulary)).codec, "the cat é\n"
    ids = codec.inputs([text])["ids"][0, 1:]
    assert "".join(codec.header["symbols"][symbol] for symbol in ids) == "the cat <0xC3><0xA9>\n"
    assert codec.decode(ids) == text
