"""The engine that serves GPUs gives the native engine's results."""

import numpy as np
import pytest
import torch

from seqsmith import LanguageModel
from seqsmith.nn.ops import kernels
from seqsmith.tasks.lm import engine

pytestmark = pytest.mark.usefixtures("torch_threads")

LINES = ["a bad café faded", "", "g", "beef", "cabbage", "", "dab"]


@pytest.fixture(params=["native", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def moved(request, monkeypatch):
    # So small that streams are cut both into groups and along time.
    monkeypatch.setattr(engine, "_POSITIONS_AT_ONCE", 12)
    monkeypatch.setattr(engine, "_STEPS_AT_ONCE", 5)
    device = torch.device("cuda" if request.param == "cuda" else "cpu")
    with kernels(native=request.param == "native"):
        yield lambda model: model.with_engine(engine.TorchEngine(model, device))


@pytest.mark.parametrize(
    "changes",
    [
        {"layers": 2},
        {"arch": "gru", "tie": True},
        {"arch": "rnn", "embedding": 0, "ngrams": 0},
        {"lines": True},
    ],
    ids=str,
)
def test_same_scores_losses_and_texts(random_model_file, moved, changes):
    model = LanguageModel(random_model_file(**changes), threads=1)
    twin = moved(model)
    for found, wanted in zip(twin.score(LINES), model.score(LINES), strict=True):
        np.testing.assert_allclose(found.per_symbol, wanted.per_symbol, rtol=0, atol=2e-5)
    texts = list(filter(None, LINES))
    for context in [None] if model.spec.lines else [None, 7]:
        wanted = model.evaluate(texts, context=context)
        assert twin.evaluate(texts, context=context) == pytest.approx(wanted, rel=1e-5)
    for prompt in ("", "a bad café"):
        settings = {"count": 5, "length": 100, "seed": 1}
        assert twin.generate(prompt, **settings) == model.generate(prompt, **settings)


@pytest.mark.parametrize("lines", [False, True])
def test_same_guided_texts_states_and_embeddings(random_model_file, moved, lines):
    model = LanguageModel(random_model_file(lines=lines, layers=2, tie=lines), threads=1)
    twin = moved(model)
    settings = {"regex": "([a-e]{3} )+", "stop": "g", "novel": LINES, "novel_span": 3, "min_p": 0.05}
    settings |= {"repetition_penalty": 1.2, "count": 6, "length": 42, "seed": 1, "logprobs": 2}
    pairs = [*zip(twin.compose("a", **settings), model.compose("a", **settings), strict=True)]
    for found, wanted in [*pairs, (twin.annotate(LINES[0], 2), model.annotate(LINES[0], 2))]:
        assert found._replace(logprobs=[], alternatives=[]) == wanted._replace(logprobs=[], alternatives=[])
        np.testing.assert_allclose(found.logprobs, wanted.logprobs, rtol=0, atol=2e-5)
        assert found.alternatives == [pytest.approx(each, abs=2e-5) for each in wanted.alternatives]
    np.testing.assert_allclose(twin.start("a bad").logprobs, model.start("a bad").logprobs, rtol=0, atol=2e-5)
    np.testing.assert_allclose(twin.embed(LINES), model.embed(LINES), rtol=0, atol=2e-5)


def test_int8_weights_are_expanded(random_model_file, moved):
    model = LanguageModel(random_model_file().to_int8(), threads=1)
    np.testing.assert_allclose(moved(model).score(LINES[0])[1], model.score(LINES[0])[1], rtol=0, atol=0.02)


def test_the_callers_random_numbers_and_default_type_do_not_mix_with_it(random_model_file, moved):
    model, before = LanguageModel(random_model_file(), threads=1), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        assert moved(model).generate(length=9, seed=0) == model.generate(length=9, seed=0)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), before)
