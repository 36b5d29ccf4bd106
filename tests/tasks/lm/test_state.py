"""The state object against `score`, and embeddings against PyTorch in float64."""

import json

import numpy as np
import pytest
import torch
from native_constants import native_constant

from seqsmith import DataError, LanguageModel


@pytest.mark.parametrize("changes", [{}, {"arch": "gru", "layers": 2}, {"lines": True}], ids=str)
def test_feeding_gives_the_scores_of_the_whole_text(random_model_file, changes):
    model = LanguageModel(random_model_file(**changes))
    scores, state = model.score("a bad café").per_symbol, model.start("a ")
    assert state.logprobs[state.symbols.index("b")] == scores[2]
    assert np.exp(state.logprobs).sum() == pytest.approx(1)
    assert state.feed(np.int64(state.symbols.index("b"))) == scores[2]
    assert state.feed("") == 0
    assert state.feed("ad cafe\u0301") == pytest.approx(sum(scores[3:10]))
    if model.spec.lines:
        state.feed("\n")
    assert state.logprob == pytest.approx(sum(scores))


def test_clones_go_their_own_ways(random_model_file):
    model = LanguageModel(random_model_file())
    state = model.start("ab")
    twin = state.clone()
    twin.feed("fed")
    state.feed("c")
    for found, text in ((state, "abc"), (twin, "abfed")):
        np.testing.assert_array_equal(found.logprobs, model.start(text).logprobs)
    with pytest.raises(ValueError, match="read-only"):
        state.logprobs[0] = 0


@pytest.mark.parametrize("bad", [-1, 11, 1.0, True, b"a", None])
def test_only_text_and_ids_are_fed(random_model_file, bad):
    with pytest.raises(DataError, match="id from 0 to 10"):
        LanguageModel(random_model_file()).start().feed(bad)


@pytest.mark.parametrize("lines", [False, True])
def test_an_embedding_is_the_mean_output_of_the_last_layer(random_model_file, lines):
    file, texts = random_model_file(layers=2, lines=lines), ["a bad café", "", "g", "beef", ""]
    model, network = LanguageModel(file), torch.nn.LSTM(7, 19, 2).double().requires_grad_(False)
    names = {"weight_ih": "input_weight", "weight_hh": "recurrent_weight", "bias_ih": "input_bias"}
    for name, parameter in network.named_parameters():
        stored = names.get(name[:-3])
        parameter[:] = torch.tensor(file.tensors[f"layers.{name[-1]}.{stored}"]) if stored else 0
    vectors = model.embed(texts)
    for text, vector in zip(texts, vectors, strict=True):
        inputs = torch.tensor(file.tensors["embedding"][model.spec.vocabulary.encode("\n" + text)]).double()
        wanted = network(inputs)[0][1:].sum(0) / max(len(text), 1)
        np.testing.assert_allclose(vector, wanted, atol=1e-6)
        np.testing.assert_array_equal(model.embed(text), vector)
    copies = native_constant("models/model.h", "inputs_at_once") // 2  # more than two parts
    np.testing.assert_array_equal(model.embed(texts * copies), np.tile(vectors, (copies, 1)))
    assert model.embed([]).shape == (0, 19)


def test_the_command_line_embeds_each_line(random_model_file, command_line, tmp_path):
    random_model_file().write(tmp_path / "model")
    (tmp_path / "texts.txt").write_text("a bad café\n\nbeef", "utf-8")
    printed = command_line("embed", "model", "texts.txt").stdout.splitlines()
    wanted = LanguageModel(random_model_file()).embed(["a bad café", "", "beef"])
    np.testing.assert_array_equal(np.float32(list(map(json.loads, printed))), wanted)
