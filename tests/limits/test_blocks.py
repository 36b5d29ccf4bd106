"""A sequence of over 8,192 tokens is encoded in blocks. tests/native/self_test compares the two ways too."""

import numpy as np
import pytest
from random_labellers import model_of, random_file, random_model, reference

WHOLE = 8192
WORDS = ["the", "cat", "sat", "on", "mat", "a", "dog", ",", "12", "Zebras"]
SHAPES = [{"arch": "lstm", "layers": 1}, {"arch": "gru", "layers": 2}, {"arch": "lstm", "layers": 3}]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids="{0[layers]}×{0[arch]}".format)


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).choice(WORDS, count).tolist()


def encode(model, *texts, threads=1):
    ids, lengths = model.spec.features.encode(texts)
    rows = len(lengths if model.spec.architecture.pool else ids)
    out = np.full((rows, len(model.spec.labels)), np.nan, np.float32)
    model.native.encode(ids, lengths, 0, out, threads)
    return out


@every_shape
@pytest.mark.parametrize("length", [WHOLE + 1, WHOLE + 512])
def test_blocks_give_the_bits_of_a_whole_sequence(instruction_set, shape, length):
    # These networks forget, so far from a cut the outputs of a part are those of the text, to the bit.
    model, tokens = random_model("tagger", **shape), random_tokens(length)
    blocks = encode(model, tokens)
    assert np.array_equal(blocks[:5000], encode(model, tokens[:WHOLE])[:5000])
    assert np.array_equal(blocks[-5000:], encode(model, tokens[-WHOLE:])[-5000:])


def test_so_do_those_of_an_int8_model():
    model, tokens = model_of(random_file("tagger", layers=2).to_int8()), random_tokens(WHOLE + 700)
    blocks = encode(model, tokens)
    assert np.array_equal(blocks[:5000], encode(model, tokens[:WHOLE])[:5000])
    assert np.array_equal(blocks[-5000:], encode(model, tokens[-WHOLE:])[-5000:])


@pytest.mark.parametrize(
    ("task", "pool"), [("tagger", None), ("classifier", "max"), ("classifier", "average")]
)
def test_blocks_agree_with_pytorch_on_a_network_that_remembers(torch_threads, task, pool):
    file = random_file(task, layers=2, pool=pool)
    for name, tensor in file.tensors.items():
        if name.endswith("input_bias"):
            _, forget, *_ = np.split(tensor, 4)
            forget += 5
        elif name.endswith("recurrent_weight"):
            tensor *= 0.1  # or rounding errors would grow
    model, tokens = model_of(file), random_tokens(WHOLE + 100)
    assert encode(model, tokens) == pytest.approx(reference(model, tokens), abs=1e-3)


@pytest.mark.parametrize("task", ["tagger", "classifier"])
def test_a_long_sequence_and_its_neighbours_leave_each_other_alone(task):
    model = random_model(task)
    lengths = [3, 0, WHOLE + 1, 0, 5, WHOLE + 2, WHOLE + 3, 1]
    texts = [random_tokens(length, seed) for seed, length in enumerate(lengths)]
    alone = np.concatenate([encode(model, text) for text in texts])
    assert np.array_equal(encode(model, *texts, threads=2), alone)
