"""The sampler's distributions, and text that does not depend on how it was asked for."""

import itertools
import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from seqsmith import DataError, LanguageModel, SeqsmithWarning, SettingError
from seqsmith.data.sources import Texts
from seqsmith.tasks.lm.data import load_corpus

DRAWS = 20_000
PROBABILITIES = np.array([0.3, 0.02, 0.25, 0.08, 0.15, 0.001, 0.199])


@pytest.fixture
def draw(random_model_file):
    """Counts the draws of a model whose logits are its output bias. Only the unknown symbol, 0, is banned."""

    def count(logits, *, banned=(), **settings):
        symbols = "\nabcdefg"[: len(logits) - len(banned)]
        file = random_model_file(symbols, ngrams=0)
        file.tensors["output_weight"][:] = 0
        file.tensors["output_bias"][-len(logits) :] = logits
        counts = Counter(LanguageModel(file, threads=1).generate(count=DRAWS, length=1, seed=1, **settings))
        return np.array([counts[symbol] for symbol in "\ufffd" * len(banned) + symbols])

    return count


def assert_drawn_from(counts, weights):
    """Within 4.5 standard deviations, so a symbol of weight 0 is never drawn."""
    shares = np.divide(weights, np.sum(weights))
    expected = shares * np.sum(counts)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected * (1 - shares))).all(), (counts, expected)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, range(7)),
        ({"temperature": 0.5}, range(7)),
        ({"temperature": 3}, range(7)),
        ({"temperature": 1e30, "banned": [0]}, range(1, 7)),
        ({"top_k": 1}, [0]),
        ({"top_k": 3}, [0, 2, 6]),
        ({"top_k": 99}, range(7)),
        ({"top_p": 1e-9}, [0]),
        ({"top_p": 0.54}, [0, 2]),
        ({"top_p": 0.56}, [0, 2, 6]),
        ({"top_p": 0.99}, [0, 1, 2, 3, 4, 6]),
        ({"top_k": 3, "top_p": 0.7}, [0, 2]),  # of what top-k leaves
        ({"temperature": 0.5, "top_p": 0.6}, [0, 2]),  # after the temperature
        ({"top_k": 2, "banned": [0]}, [2, 6]),  # a ban comes first
        ({"min_p": 0.4}, [0, 2, 4, 6]),
        ({"min_p": 1}, [0]),
        ({"min_p": 0.4, "temperature": 0.5}, [0, 2, 6]),  # after the temperature
        ({"min_p": 0.7, "banned": [0]}, [2, 6]),
        ({"min_p": 0.1, "top_k": 2}, [0, 2]),
    ],
    ids=str,
)
def test_sampler_distribution(instruction_set, draw, settings, kept):
    weights = PROBABILITIES ** (1 / settings.get("temperature", 1)) * np.isin(range(7), kept)
    assert_drawn_from(draw(np.log(PROBABILITIES) + 50, **settings), weights)


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0.1}], ids=str)
def test_ties_go_to_the_lower_id(draw, settings):
    assert draw([9, 1, 5, 5], banned=[0], **settings).tolist() == [0, 0, DRAWS, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_scores_that_overflowed_still_give_a_symbol(random_model_file, value):
    engine = SimpleNamespace(read=lambda *arrays: arrays[-1] is None or arrays[-1].fill(value))
    model = LanguageModel(random_model_file()).with_engine(engine)
    assert len(model.generate(length=20, top_k=2, top_p=0.5)) == 20


def test_texts_come_as_often_as_their_scores_say(random_model_file):
    file = random_model_file("\nab")
    file.tensors["output_bias"][0] = -50  # the unknown symbol is scored, but never drawn
    model = LanguageModel(file, threads=1)
    counts = Counter(model.generate("ab", count=DRAWS, length=3, seed=0))
    texts = list(map("".join, itertools.product("\nab", repeat=3)))
    weights = [math.exp(model.score("ab" + text).logprob) for text in texts]
    assert_drawn_from([counts[text] for text in texts], weights)


def test_greedy_takes_the_best_score_at_each_step(random_model_file):
    model, text = LanguageModel(random_model_file(arch="rnn")), "fé"
    for _ in range(40):
        text += max(model.spec.vocabulary.symbols[1:], key=lambda symbol: model.score(text + symbol).logprob)
    assert "fé" + model.generate("fé", length=40, greedy=True) == text
    assert "fé" + model.generate("fé", length=40, temperature=0) == text


@pytest.mark.parametrize("window", [1, 5, 256])
def test_the_penalty_grows_with_the_repeat_that_a_symbol_would_end(random_model_file, window):
    model, text = LanguageModel(random_model_file(arch="rnn")), "fed a fed a fed a f"
    prompt = text

    def penalised(symbol):
        longer = text + symbol
        repeats = [
            size
            for lag in range(1, min(window, len(text)) + 1)
            for size in range(1, min(window, len(longer) - lag) + 1)
            if longer[:-lag].endswith(longer[-size:])
        ]
        return model.score(longer).logprob - max(repeats, default=0) * math.log(1.3)

    for _ in range(40):
        text += max(model.spec.vocabulary.symbols[1:], key=penalised)
    settings = {"length": 40, "greedy": True}
    assert (
        prompt + model.generate(prompt, repetition_penalty=1.3, repetition_window=window, **settings) == text
    )
    assert prompt + model.generate(prompt, **settings) != text


def test_min_p_of_one_is_greedy(random_model_file):
    model = LanguageModel(random_model_file())
    assert model.generate(min_p=1) == model.generate(greedy=True)


def test_a_header_holds_only_the_settings_that_every_release_reads(random_model_file):
    stored = random_model_file().header["decoding"]
    assert set(stored) == {"length", "temperature", "greedy", "top_k", "top_p", "seed"}


def test_the_unknown_symbol_is_never_written(random_model_file):
    file = random_model_file()
    file.tensors["output_bias"][0] = 200
    assert set(LanguageModel(file).generate(seed=0)) == set("\n abcdefgé")


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("int8", [False, True])
def test_count_threads_and_streaming_change_no_text(instruction_set, random_model_file, lines, int8):
    file = random_model_file(hidden=40, lines=lines)
    file, settings = file.to_int8() if int8 else file, {"length": 300, "seed": 5, "top_p": 0.99}
    model = LanguageModel(file, threads=1)
    many = model.generate("a", count=60, **settings)
    assert len(set(many)) > 40
    assert LanguageModel(file, threads=3).generate("a", count=60, **settings) == many
    assert model.generate("a", count=7, **settings) == many[:7]
    assert "".join(model.stream("a", **settings)) == model.generate("a", **settings) == many[0]


def test_a_longer_text_starts_with_the_shorter(random_model_file):
    model = LanguageModel(random_model_file())
    text = model.generate(length=10_000, seed=1)
    for length in (0, 1, 32, 33, 5000):
        assert model.generate(length=length, seed=1) == text[:length]
    assert len(text) == 10_000
    assert len({text[:500], model.generate(seed=2), model.generate(), model.generate()}) == 4


def test_later_groups_of_texts_do_not_repeat_the_first(random_model_file):
    model = LanguageModel(random_model_file(), threads=1)
    assert len(set(model.generate(count=2100, length=20, seed=0))) == 2100
    assert model.generate(count=0) == []


def test_items_end_as_often_as_the_model_says_and_cut_ones_are_counted(random_model_file):
    file = random_model_file(lines=True)
    file.tensors["output_bias"][0] = -50
    model = LanguageModel(file, threads=1)
    items = model.generate(count=5000, seed=0)
    assert "\n" not in "".join(items)
    share, empty = math.exp(model.score("").logprob), items.count("")
    assert_drawn_from([empty, 5000 - empty], [share, 1 - share])
    with pytest.warns(SeqsmithWarning, match=f"^{sum(len(item) >= 3 for item in items):,} item.*--length"):
        assert model.generate(count=5000, seed=0, length=3) == [item[:3] for item in items]


@pytest.mark.parametrize("unit", ["byte", "word", "subword"])
def test_pieces_join_to_the_text_of_the_drawn_symbols(random_model_file, unit):
    vocabulary = load_corpus(Texts(["猫 é 猫 é\n"]), unit=unit, holdout=0).vocabulary
    model = LanguageModel(random_model_file(vocabulary), threads=1)
    ids = []

    def read(previous, states, given, lengths, out, table):
        ids.extend(previous.tolist() if table is not None else [])
        model.native.read(previous, states, given, lengths, out, 1, table)

    watched = model.with_engine(SimpleNamespace(read=read))
    watched.generate(length=3001, seed=3)  # each symbol is seen when the next is scored
    wanted = vocabulary.decode(ids[1:])
    assert watched.generate(length=3000, seed=3) == wanted


def test_unseen_prompt_characters_are_named_and_left_out(random_model_file):
    model = LanguageModel(random_model_file())
    with pytest.warns(SeqsmithWarning, match="never seen 'Z', '猫';"):
        assert model.generate("aZb猫Z", seed=1) == model.generate("ab", seed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"temperature": -1}, "at least 0"),
        ({"temperature": math.nan}, "finite"),
        ({"top_p": 0}, "above 0"),
        ({"min_p": 2}, "at most 1"),
        ({"repetition_penalty": 0.5}, "at least 1"),
        ({"length": 1.5}, "whole number"),
        ({"seed": 2**64}, "below"),
        ({"count": -1}, "--count must be at least 0"),
        ({"prompt": b"a"}, "must be text"),
    ],
)
def test_bad_requests_are_refused(random_model_file, arguments, message):
    with pytest.raises(SettingError, match=message):
        LanguageModel(random_model_file()).generate(**arguments)


def test_a_prompt_of_two_lines_is_refused_by_a_model_of_lines(random_model_file):
    with pytest.raises(DataError, match="one line at a time"):
        LanguageModel(random_model_file(lines=True)).stream("a\nb")


@pytest.mark.slow
def test_memory_stays_level_over_ten_million_characters(random_model_file):
    pieces = LanguageModel(random_model_file(), threads=1).stream(length=10_200_000, seed=0)
    written = sum(map(len, itertools.islice(pieces, 40)))
    before = psutil.Process().memory_info().rss
    assert written + sum(map(len, pieces)) == 10_200_000
    assert psutil.Process().memory_info().rss - before < 2 << 20
