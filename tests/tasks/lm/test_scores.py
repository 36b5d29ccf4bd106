"""Scores and losses from the native runtime, against torch.nn in float64 and brute-force loops."""

import _thread
import math
import pickle
import signal
import string
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ngram_kit import counts_in, terms
from torch import nn

from seqsmith import DataError, LanguageModel, SeqsmithWarning, SettingError, _core
from seqsmith.data.sources import DataRules, Texts
from seqsmith.tasks.lm import model as lm_evaluation
from seqsmith.tasks.lm.data import load_corpus

pytestmark = pytest.mark.usefixtures("torch_threads")

TEXT = "a bad café\nbeef faded\n\ngaff cabbage\n"
HAN = "".join(map(chr, range(0x4E00, 0x4E00 + 8300)))
ARCHITECTURES = {
    "lstm": {},
    "no n-grams": {"ngrams": 0},
    "long n-grams": {"ngrams": 9},
    "gru": {"arch": "gru", "layers": 2},
    "rnn": {"arch": "rnn", "layers": 2},
    "3 layers": {"layers": 3},
    "1 unit": {"hidden": 1, "embedding": 1},
    "one-hot": {"embedding": 0, "arch": "gru"},
    "tied": {"tie": True, "embedding": 19},
    "projected": {"tie": True},
    "too many symbols for a table": {"symbols": "\n abcdefgé" + HAN, "hidden": 64},
}
each_architecture = pytest.mark.parametrize("changes", ARCHITECTURES.values(), ids=ARCHITECTURES)


@torch.no_grad()
def reference(model, ids, first=None):
    """The log-probability of each of `ids`, read after `first`."""
    shape = model.spec.architecture
    weights = {name: torch.tensor(array.astype(np.float64)) for name, array in model.file.tensors.items()}
    inputs = [model.spec.start if first is None else first, *ids[:-1]]
    values = (weights["embedding"] if shape.embedding else torch.eye(len(model.spec.vocabulary)))[inputs]
    kind = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}[shape.arch]
    module = kind(values.shape[1], shape.hidden, shape.layers, dtype=torch.float64)
    for name, parameter in module.named_parameters():
        part, side, layer = name.split("_")
        ours = f"layers.{layer[1:]}.{'input' if side == 'ih' else 'recurrent'}_{part}"
        parameter.copy_(weights.get(ours, 0))
    features = outputs = module(values.double())[0]
    if "projection" in weights:
        features = features @ weights["projection"].T
    logits = features @ weights["embedding" if shape.tie else "output_weight"].T + weights["output_bias"]
    counts = counts_in(model.file.tensors) if shape.ngrams else {}
    for at in range(len(ids)) if shape.ngrams else ():
        logits[at] += torch.from_numpy(
            terms(model.file.tensors, counts, inputs[: at + 1], outputs[at].numpy())
        )
    return logits.log_softmax(dim=1)[range(len(ids)), ids].numpy()


def ids_of(model, text):
    return model.spec.vocabulary.encode(text).tolist()


def ragged_lines(count):
    generator = np.random.default_rng(0)
    return ["".join(generator.choice(list("abc dé"), size)) for size in generator.integers(0, 40, count)]


@each_architecture
def test_scores_equal_pytorch(instruction_set, random_model_file, changes):
    model = LanguageModel(random_model_file(**changes), threads=1)
    score, wanted = model.score(TEXT), reference(model, ids_of(model, TEXT))
    np.testing.assert_allclose(score.per_symbol, wanted, rtol=0, atol=3e-6)
    assert score.logprob == pytest.approx(wanted.sum(), rel=1e-6)


@each_architecture
def test_int8_is_close_to_fp32(instruction_set, random_model_file, changes):
    file = random_model_file(**changes)
    exact, rough = (LanguageModel(each, threads=1).score(TEXT).per_symbol for each in (file, file.to_int8()))
    np.testing.assert_allclose(rough, exact, rtol=0, atol=0.06)
    assert np.mean(rough) == pytest.approx(np.mean(exact), abs=0.01)


@pytest.mark.parametrize("int8", [False, True])
def test_batch_neighbours_and_threads_change_no_bit(instruction_set, random_model_file, int8):
    file = random_model_file(hidden=70, layers=2)
    file, lines = file.to_int8() if int8 else file, ragged_lines(130)
    model = LanguageModel(file, threads=1)
    alone = [model.score(line) for line in lines]
    assert model.score(lines) == alone
    assert model.score(lines[::-1]) == alone[::-1]
    assert LanguageModel(file, threads=3).score(iter(lines)) == alone


def test_threads_may_share_a_model(random_model_file):
    model, lines = LanguageModel(random_model_file(hidden=64), threads=1), ragged_lines(40)

    def use(seed):
        return model.score(lines[seed:]), model.generate("a", length=300, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(24))) == list(map(use, range(24)))


def test_empty_texts_are_certain_unless_an_end_is_predicted(random_model_file):
    model = LanguageModel(random_model_file())
    assert model.score("") == (0.0, [])
    assert model.score([]) == []
    assert LanguageModel(random_model_file(lines=True)).score("") == model.score("\n")


@pytest.mark.parametrize("unit", ["char", "byte", "word", "subword"])
def test_a_line_is_scored_as_it_was_trained_with_one_end(random_model_file, unit):
    lines = ["the café's cat", "  indented, then two  spaces", "猫 sat.", string.ascii_lowercase]
    corpus = load_corpus(
        Texts(lines), unit=unit, lines=True, holdout=0, vocabulary_size=300, rules=DataRules(min_count=1)
    )
    model = LanguageModel(random_model_file(corpus.vocabulary, lines=True), threads=1)
    items = np.split(corpus.train.ids[1:], corpus.train.starts[1:-1])
    scores = model.score(lines)
    for score, item in zip(scores, items, strict=True):
        np.testing.assert_allclose(score.per_symbol, reference(model, item.tolist()), rtol=0, atol=3e-6)
    assert model.score([line + "\r\n" for line in lines]) == scores
    # Training drops a space at the end, but a score is of the string as given.
    assert len(model.score(lines[0] + " ").per_symbol) == len(scores[0].per_symbol) + 1

    nats, metrics = -sum(score.logprob for score in scores), model.evaluate(lines)
    assert metrics["loss"] == pytest.approx(nats / sum(map(len, items)))
    assert metrics["bits_per_char"] == pytest.approx(nats / math.log(2) / sum(len(x) + 1 for x in lines))


def test_decomposed_accents_score_as_composed_ones(random_model_file):
    model = LanguageModel(random_model_file())
    assert model.score("cafe\u0301") == model.score("café")


def test_unseen_characters_are_named_and_scored_as_unknown(random_model_file):
    model = LanguageModel(random_model_file())
    with pytest.warns(SeqsmithWarning, match="never seen 'Z', '猫';"):
        scores = model.score(["aZ", "猫"])
    np.testing.assert_allclose(scores[0].per_symbol, reference(model, [3, 0]), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"ab", "type bytes"), (None, "NoneType"), (["a", 1], "input 2"), ("a\nb", "one line")],
)
def test_what_cannot_be_scored_is_refused(random_model_file, text, message):
    with pytest.raises(DataError, match=message):
        LanguageModel(random_model_file(lines=True)).score(text)


@pytest.fixture
def small_readings(monkeypatch):
    monkeypatch.setattr(lm_evaluation, "_SYMBOLS_AT_ONCE", 16)
    monkeypatch.setattr(lm_evaluation, "_ITEMS_AT_ONCE", 2)


def test_evaluation_carries_the_state_through_all_text(random_model_file, small_readings):
    model = LanguageModel(random_model_file())
    loss = -reference(model, ids_of(model, TEXT)).mean()
    assert model.evaluate([TEXT]) == pytest.approx(
        {
            "loss": loss,
            "bits_per_char": loss / math.log(2),
            "perplexity": math.exp(loss),
            "symbols": len(TEXT),
        }
    )


@pytest.mark.parametrize("context", [1, 5, 8, len(TEXT) - 1, len(TEXT), 10**30])
def test_context_follows_nanogpt(random_model_file, small_readings, context):
    model = LanguageModel(random_model_file())
    ids = ids_of(model, TEXT)
    windows = [
        reference(model, ids[i + 1 : i + 1 + context], ids[i]) for i in range(0, len(ids) - 1, context)
    ]
    metrics = model.evaluate([TEXT], context=context)
    assert metrics["symbols"] == len(ids) - 1
    assert metrics["loss"] == pytest.approx(-np.concatenate(windows).mean())


def test_evaluation_starts_each_line_afresh(random_model_file, small_readings):
    model, lines = LanguageModel(random_model_file(lines=True)), ["ab", "c", "dead", "fee", "g"]
    wanted = np.concatenate([reference(model, ids_of(model, line + "\n")) for line in lines])
    assert model.evaluate(lines)["loss"] == pytest.approx(-wanted.mean())


def test_a_context_that_cannot_apply_is_refused(random_model_file):
    model = LanguageModel(random_model_file())
    for context in (0, 2.5, True):
        with pytest.raises(SettingError, match="--context must be"):
            model.evaluate([TEXT], context=context)
    with pytest.raises(DataError, match="too small"):
        model.evaluate(["a"], context=4)
    with pytest.raises(SettingError, match="does not apply"):
        LanguageModel(random_model_file(lines=True)).evaluate([TEXT], context=4)


def test_ctrl_c_stops_embedding_before_its_last_text(random_model_file, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = LanguageModel(random_model_file(), threads=1)
    texts = [*[TEXT] * 50_000, None]  # which would be refused
    with pytest.raises(KeyboardInterrupt) as caught:
        _core.call_with_pauses(lambda: model.embed(texts), _thread.interrupt_main)
    assert caught.value.__context__ is None


def test_a_vocabulary_can_go_to_another_process(random_model_file):
    vocabulary = LanguageModel(random_model_file()).spec.vocabulary
    assert pickle.loads(pickle.dumps(vocabulary)).encode(TEXT).tolist() == vocabulary.encode(TEXT).tolist()
