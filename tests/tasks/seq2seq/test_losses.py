"""Samplers, losses and schedules against the formulas of Elbayad, Besacier and Verbeek (2018)."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from pairs_kit import ALL_SMOOTHING, TRANSFORMER, make_task, reversals, train
from training_kit import records

from seqsmith.nn.ops import IGNORE
from seqsmith.tasks.seq2seq.objective import Objective, draw_samples, sentence_bleu, temperature_for
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

UNKNOWN, END, SYMBOLS = 0, 1, 6
PAIRS = [("ab", "AAB"), ("b", "C"), ("bba", "ABAD"), ("aa", "BA")]
VECTORS = {"A": (1.0, 0.0), "B": (2.0, 1.0), "C": (-1.0, 1.0), "D": (0.5, -3.0)}


def assert_drawn_from(draws, probabilities):
    """Each count is within five standard deviations, and nothing impossible was drawn."""
    counts = Counter(map(tuple, draws))
    assert counts.keys() <= probabilities.keys()
    for outcome, probability in probabilities.items():
        expected = probability * len(draws)
        assert abs(counts[outcome] - expected) <= 5 * math.sqrt(expected) + 1, outcome


def normalised(weights):
    return {key: weight / sum(weights.values()) for key, weight in weights.items()}


def hamming(sample, reference):
    return sum(a != b for a, b in zip(sample, reference, strict=True))


def bleu(sample, reference):
    precisions = []
    for n in range(1, 5):
        ours, theirs = (
            [tuple(ids[i : i + n]) for i in range(len(ids) - n + 1)] for ids in (sample, reference)
        )
        matches = sum(min(ours.count(gram), theirs.count(gram)) for gram in set(ours))
        precisions.append((matches + 1) / (len(ours) + 1))
    return math.prod(precisions) ** 0.25


def sampled(targets, **changes):
    settings = Seq2SeqSettings(**{"sequence_smoothing": 0.5, "sequence_temperature": 0.8} | changes)
    return draw_samples(np.array(targets), SYMBOLS, END, settings, np.random.default_rng(0))


@pytest.mark.parametrize(("pool", "members"), [("batch", (2, 3, 5)), ("vocabulary", (2, 3, 4, 5))])
def test_hamming_samples_follow_the_reward(pool, members):
    rows = [[5, 2, 5, END], [UNKNOWN, 3, END, IGNORE]]
    samples, shares = sampled(rows * 2000, pool=pool, sequence_samples=10)
    for place, row in enumerate(rows):
        possible = itertools.product(*(members if symbol > END else [symbol] for symbol in row))
        rewards = {sample: math.exp(-hamming(sample, row) / 0.8) for sample in possible}
        assert_drawn_from(samples[place::2].reshape(-1, 4).tolist(), normalised(rewards))
    assert (shares == 0.1).all()


@pytest.mark.parametrize("row", [[3, 3, END], [UNKNOWN, END, IGNORE]])
@pytest.mark.parametrize("reward", ["hamming", "bleu"])
def test_a_pool_with_nothing_to_swap_leaves_the_target(row, reward):
    samples, shares = sampled([row], reward=reward, sequence_temperature=100.0)
    assert (samples.tolist(), shares.tolist()) == ([[row]], [[1.0]])


def test_the_temperature_for_a_share_of_replaced_symbols():
    assert temperature_for(0.202, 200) == pytest.approx(0.15, abs=1e-4)


def test_sentence_bleu_by_hand():
    assert sentence_bleu([2, 2, 2, 3], [2, 3, 2, 3]) == pytest.approx((4 / 5 * 2 / 4 * 1 / 3 * 1 / 2) ** 0.25)
    assert sentence_bleu([2], [2]) == sentence_bleu([], []) == 1


@pytest.mark.parametrize("count", [1, 3])
def test_bleu_weights_are_the_reward(count):
    rows = [[2, 3, 4, 2, 5, END], [3, 3, END, IGNORE, IGNORE, IGNORE], [4, 5, 2, END, IGNORE, IGNORE]] * 3
    samples, shares = sampled(rows, reward="bleu", bleu_temperature=0.3, sequence_samples=count)

    def weight(sample, row):
        return math.exp((bleu(sample[: row.index(END)], row[: row.index(END)]) - 1) / 0.3)

    raw = np.array([[weight(s, row) for s in own] for own, row in zip(samples.tolist(), rows, strict=True)])
    assert shares == pytest.approx(raw / (raw.mean() if count == 1 else raw.sum(axis=1, keepdims=True)))


@pytest.mark.parametrize("count", [1, 4])
def test_the_bleu_reward_favours_the_better_samples_and_keeps_the_batch(count):
    rows = np.random.default_rng(1).integers(END + 1, SYMBOLS, (200, 12))
    temperature = temperature_for(0.1, SYMBOLS - END - 1)
    samples, shares = sampled(rows, reward="bleu", sequence_temperature=temperature, sequence_samples=count)
    wrong = (samples != rows[:, None]).mean(axis=2)
    assert np.average(wrong, weights=shares) < wrong.mean()
    assert shares.sum() ** 2 / (shares**2).sum() > 0.8 * shares.size  # the effective sample size


def test_weighted_samples_follow_both_rewards():
    row = [2, 3, 4]
    samples, shares = sampled(
        [[*row, END]] * 20000, reward="bleu", bleu_temperature=0.2, sequence_temperature=1.5
    )
    rewards = {
        s: math.exp(bleu(s, row) / 0.2 - hamming(s, row) / 1.5) for s in itertools.product(row, repeat=3)
    }
    for sample, probability in normalised(rewards).items():
        found = shares[(samples[:, :, :3] == sample).all(axis=2)].sum() / len(shares)
        assert found == pytest.approx(probability, rel=0.05, abs=0.005)


@torch.no_grad()
def logprobs_after(task, batch, row, read):
    """[steps, symbols] for one pair alone, a step at a time, after the decoder has read these symbols."""
    network, length = task.network, batch["lengths"][row : row + 1]
    memory, state, steps = network.encode(batch["source"][row : row + 1, :length], length), None, []
    for symbol in read:
        logits, state = network.step(torch.tensor([symbol]), memory, state)
        steps.append(logits[0].double().log_softmax(dim=0).tolist())
    return steps


def stand_ins(symbols, wanted, settings):
    """q(w | y), from the vectors and the counts."""
    letter, counts = symbols[wanted], Counter("".join(target for _, target in PAIRS))
    if letter not in VECTORS:
        return {wanted: 1.0}
    weights, tau = {}, settings.token_temperature
    for other, vector in VECTORS.items():
        cosine = np.dot(vector, VECTORS[letter]) / math.hypot(*vector) / math.hypot(*VECTORS[letter])
        likeness = min(counts[other] / counts[letter], counts[letter] / counts[other])
        reward = (cosine - 1) / 2 - tau * settings.rare_promotion * likeness
        weights[symbols.index(other)] = math.exp(reward / tau)
    return normalised(dict(Counter(weights).most_common(settings.neighbours)))


TOKEN = {"token_smoothing": 0.6, "token_temperature": 0.3}
SEQUENCE = {"sequence_smoothing": 0.7, "sequence_temperature": 1.5}
LOSSES = {
    "cross-entropy": {},
    "label": {"label_smoothing": 0.2},
    "token": TOKEN,
    "token, rare": TOKEN | {"rare_promotion": 1.0},
    "token, two neighbours": TOKEN | {"neighbours": 2},
    "sequence": SEQUENCE,
    "sequence, lazy": SEQUENCE | {"lazy": True, "sequence_samples": 2},
    "sequence, bleu": SEQUENCE | {"reward": "bleu", "sequence_samples": 3, "pool": "vocabulary"},
    "combined": TOKEN | SEQUENCE | {"rare_promotion": 1.0, "sequence_samples": 2},
    "combined, lazy, label": TOKEN | SEQUENCE | {"lazy": True, "label_smoothing": 0.1, "reward": "bleu"},
}


@pytest.mark.parametrize("changes", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["native", "pytorch"])
def test_each_loss_by_enumeration(tmp_path, changes, dtype):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("".join(f"{letter} {x} {y}\n" for letter, (x, y) in VECTORS.items()))
    given = {"vectors": vectors} if "token_smoothing" in changes else {}
    task, settings = make_task(PAIRS, holdout=0, **changes, **given)
    task.network.to(dtype)
    batch, side = task.batch(0), Seq2SeqSpec.from_header(task.header()).target
    symbols, smoothing = list(side.vocabulary.symbols), settings.label_smoothing

    def token_level(row, target, read):
        total = 0.0
        for wanted, logprobs in zip(
            target, logprobs_after(task, batch, row, [side.end, *read[:-1]]), strict=True
        ):
            exact = (1 - smoothing) * logprobs[wanted] + smoothing * np.mean(logprobs)
            similar = sum(q * logprobs[w] for w, q in stand_ins(symbols, wanted, settings).items())
            total -= settings.token_smoothing * similar + (1 - settings.token_smoothing) * exact
        return total

    expected = plain = count = changed = 0
    for row, padded in enumerate(batch["target"].tolist()):
        target = [symbol for symbol in padded if symbol != IGNORE]
        expected += (1 - settings.sequence_smoothing) * token_level(row, target, target)
        for number in range(settings.sequence_samples * bool(settings.sequence_smoothing)):
            sample = batch["samples"][row, number, : len(target)].tolist()
            share = settings.sequence_smoothing * float(batch["sample_shares"][row, number])
            expected += share * token_level(row, sample, target if settings.lazy else sample)
            changed += sample != target
        steps = logprobs_after(task, batch, row, [side.end, *target[:-1]])
        plain -= sum(logprobs[wanted] for wanted, logprobs in zip(target, steps, strict=True))
        count += len(target)
    loss = task.loss(batch, {})
    assert (loss.total.item(), loss.extras[0].item()) == pytest.approx((expected, plain), rel=1e-5)
    assert loss.count == count == 14
    assert bool(changed) == bool(settings.sequence_smoothing)


SAMPLING = {"scheduled_sampling": 0.4, "sampling_schedule": "constant"}


@pytest.mark.parametrize("network", [{}, TRANSFORMER], ids=["lstm", "transformer"])
def test_scheduled_sampling_reads_draws_from_the_previous_output(network):
    task, _ = make_task([("ab", "AB")] * 6000, holdout=0, batch=6000, **SAMPLING, **network)
    batch, net = task.batch(0), task.network
    given = net.shifted(batch["target"])
    start, *right = given[0].tolist()
    probabilities = {}
    for read in itertools.product(range(len(net.target.weight)), repeat=2):
        steps = logprobs_after(task, batch, 0, [start, read[0]])
        probabilities[start, *read] = math.prod(
            0.4 * math.exp(logprobs[symbol]) + 0.6 * (symbol == wanted)
            for symbol, wanted, logprobs in zip(read, right, steps, strict=True)
        )
    inputs = net.with_own_draws(given, batch["draws"], net.encode(batch["source"], batch["lengths"]))
    assert_drawn_from(inputs.tolist(), probabilities)


def test_scheduled_sampling_still_asks_for_the_right_targets():
    task, _ = make_task(PAIRS, holdout=0, **SAMPLING | {"scheduled_sampling": 1.0})
    batch, expected = task.batch(0), 0.0
    for row, padded in enumerate(batch["target"].tolist()):
        read = [task.network.end]
        for wanted, level in zip(padded, [*batch["draws"][row, 1:].tolist(), 0.0], strict=True):
            logprobs = logprobs_after(task, batch, row, read)[-1]
            expected -= logprobs[wanted] * (wanted != IGNORE)
            read.append(int(np.searchsorted(np.exp(logprobs).cumsum(), level)))
    assert task.loss(batch, {}).total.item() == pytest.approx(expected, rel=1e-5)


def sigmoid(step, k):
    return 1 - k / (k + math.exp(step / k))


PEAKS = {"token_smoothing": 1.0, "sequence_smoothing": 0.25, "scheduled_sampling": 0.25}
STEPPED = {"smoothing_schedule": "step", "sampling_schedule": "step", "sampling_from": 2}
SIGMOID = {"smoothing_schedule": "sigmoid", "smoothing_ramp": 20000, "sampling_ramp": 100}


@pytest.mark.parametrize(
    ("changes", "step", "epoch", "expected"),
    [
        ({"sampling_schedule": "constant", "sampling_from": 2}, 0, 1.9, [1, 0.25, 0]),
        ({"sampling_schedule": "constant", "sampling_from": 2}, 0, 2, [1, 0.25, 0.25]),
        (STEPPED, 0, 1.9, [0, 0, 0]),
        (STEPPED, 0, 2, [0.1, 0.1, 0]),
        (STEPPED, 0, 6.9, [0.3, 0.25, 0]),
        (STEPPED, 0, 12, [0.6, 0.25, 0.1]),
        (STEPPED, 0, 99, [1, 0.25, 0.25]),
        (SIGMOID, 0, 0, [1 / 20001, 0.25 / 20001, 0.25 / 101]),
        (SIGMOID, 500, 0, [sigmoid(500, 20000), sigmoid(500, 20000) / 4, sigmoid(500, 100) / 4]),
        (SIGMOID, 10**9, 0, [1, 0.25, 0.25]),
    ],
)
def test_schedules(changes, step, epoch, expected):
    objective = Objective(None, Seq2SeqSettings(**PEAKS, **changes), None)
    assert objective.weights(step, epoch) == pytest.approx(expected)


def test_the_log_has_the_weights_and_the_sampling_probability(out):
    train(reversals(), out, log_every=1, **ALL_SMOOTHING)
    for name, peak, k in (
        ("token_weight", 0.4, 4),
        ("sequence_weight", 0.5, 4),
        ("sampling_probability", 0.5, 3),
    ):
        expected = {step + 1: peak * sigmoid(step, k) for step in range(20)}
        assert records(out, name) == pytest.approx(expected, rel=1e-4)


def test_the_logged_cross_entropy_is_the_loss_without_smoothing(out, twin):
    train(reversals(), twin, steps=5)
    train(reversals(), out, steps=5, label_smoothing=0.3, **TOKEN, **SEQUENCE)
    plain = records(twin, "loss")
    assert records(twin, "cross_entropy") == pytest.approx(plain, rel=1e-4)
    assert records(out, "cross_entropy")[1] == pytest.approx(plain[1], rel=1e-4)
    assert records(out, "loss")[1] != pytest.approx(plain[1], rel=1e-2)
