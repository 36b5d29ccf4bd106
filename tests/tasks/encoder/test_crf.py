"""The conditional random field against an enumeration of all paths."""

import math

import numpy as np
import pytest
import torch
from random_labellers import all_paths, best_path

from seqsmith import _core
from seqsmith.nn.attention import Ragged
from seqsmith.tasks.encoder.network import crf_loss

LENGTHS = [3, 0, 1, 4, 2]
# Of the scores and of the transitions. The wide ones are beyond what a probability in float64 can hold.
SPREADS = [(1, 1), (40, 1), (80, 80), (1000, 1), (1, 1000), (1000, 1000)]


def random_case(seed, spreads, lengths=LENGTHS):
    """Scores, transitions and which of them are legal. One tag, taken at random, keeps a path open."""
    generator, tags = np.random.default_rng(seed), 1 + seed % 6
    scores = generator.normal(0, spreads[0], (sum(lengths), tags)).astype("f")
    transitions = generator.normal(0, spreads[1], (tags + 1, tags + 1)).astype("f")
    legal = generator.random(transitions.shape) < (0.6 if seed % 4 else 1)
    free = generator.integers(tags) + 1
    legal[0, free] = legal[free, free] = legal[free, 0] = True
    return scores, transitions, legal


def decode(scores, transitions, lengths=None, threads=1):
    scores = np.asarray(scores, "f")
    return _core.Crf(np.asarray(transitions, "f")).decode(scores, np.array(lengths or [len(scores)]), threads)


def loss_and_gradients(loss_of, *arrays, dtype):
    leaves = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    loss = loss_of(*leaves)
    return loss.item(), torch.autograd.grad(loss / 2, leaves)


@pytest.mark.parametrize("spreads", SPREADS, ids=str)
@pytest.mark.parametrize("native", [True, False])
def test_loss_and_gradients(native, spreads):
    ragged = Ragged.of_lengths(torch.tensor(LENGTHS), 5, native=native)
    for seed in range(12):
        scores, transitions, legal = random_case(seed, spreads)
        legal, generator = torch.tensor(legal), np.random.default_rng(seed)
        gold = torch.zeros(ragged.mask.shape, dtype=torch.int64)

        def enumerated(scores, transitions, legal=legal, gold=gold, generator=generator):
            total = 0
            for row, own in enumerate(scores.split(LENGTHS)):
                if len(own):
                    paths, logprobs = all_paths(own, transitions.masked_fill(~legal, -math.inf))
                    chosen = generator.choice(logprobs.isfinite().nonzero()[:, 0])
                    gold[row, : len(own)], total = paths[chosen], total - logprobs[chosen]
            return total

        def computed(scores, transitions, legal=legal, gold=gold):
            padded = scores.new_full((*gold.shape, scores.shape[1]), 7.0).index_put((ragged.mask,), scores)
            return crf_loss(ragged.flatten(padded), transitions, legal, gold, ragged)

        wanted = loss_and_gradients(enumerated, scores, transitions, dtype=torch.float64)
        dtype = torch.float32 if native else torch.float64
        found = loss_and_gradients(computed, scores, transitions, dtype=dtype)
        assert found[0] == pytest.approx(wanted[0], rel=1e-6, abs=1e-6)
        for own, true in zip(found[1], wanted[1], strict=True):
            np.testing.assert_allclose(own, true, rtol=0, atol=1e-6)


@pytest.mark.parametrize("spreads", SPREADS, ids=str)
def test_best_paths_and_marginals(spreads):
    for seed in range(24):
        scores, transitions, legal = random_case(seed, spreads)
        transitions[~legal] = -np.inf
        parts = [own for own in np.split(scores, np.cumsum(LENGTHS)) if len(own)]
        for own in parts[::2]:  # forbids some tags at one position, and leaves a path
            own[-1, np.arange(own.shape[1]) < best_path(own, transitions)[0][-1]] = -np.inf
        wanted = [best_path(own, transitions) for own in parts]
        path, confidences = decode(scores, transitions, LENGTHS)
        assert path == [tag for tags, _ in wanted for tag in tags]
        assert confidences == pytest.approx([each for _, own in wanted for each in own], abs=1e-6)


def test_a_huge_score_for_a_tag_out_of_reach_leaves_the_others_their_odds():
    transitions = np.zeros((4, 4))
    transitions[0, 3] = -np.inf
    assert decode([[0, math.log(3), 500]], transitions) == ([1], [pytest.approx(0.75)])


def test_a_path_that_falls_far_behind_may_still_win():
    transitions = np.array([[0, 0, 0], [0, 0, -np.inf], [0, -np.inf, 0]])
    scores = [[50, 0]] * 30 + [[0, 50]] * 30 + [[0, 1]]
    assert decode(scores, transitions) == ([1] * 61, pytest.approx([1 / (1 + math.exp(-1))] * 61))


@pytest.mark.parametrize("spread", [1e10, 1e30])
def test_confidences_stay_probabilities(spread):
    for seed in range(12):
        scores, transitions, legal = random_case(seed, (spread, spread), [40])
        path, confidences = decode(scores, np.where(legal, transitions, -np.inf))
        states = np.pad(np.add(path, 1), 1)
        assert legal[states[:-1], states[1:]].all()
        assert confidences == pytest.approx([1] * 40)


def test_a_very_long_sequence_keeps_its_precision():
    """Without transitions, each position is a softmax of its own."""
    scores = np.random.default_rng(0).normal(500, 1, (100_000, 3)).astype("f")
    path, confidences = decode(scores, np.zeros((4, 4)))
    np.testing.assert_array_equal(scores[np.arange(len(path)), path], scores.max(axis=1))
    np.testing.assert_allclose(confidences, torch.tensor(scores).double().softmax(1).amax(1), atol=1e-6)


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_scores_that_are_not_finite_are_never_hidden(odd, spread):
    """The trainer learns of them through the loss."""
    ragged, gold = Ragged.of_lengths(torch.tensor([3]), 3, native=True), torch.zeros(1, 3, dtype=torch.int64)
    for place in np.ndindex(3, 3):
        scores, transitions, _ = random_case(2, (spread, 1), [3])
        scores[place] = odd
        assert decode(scores, transitions) is None
        legal = torch.ones(4, 4, dtype=torch.bool)
        assert not crf_loss(torch.tensor(scores), torch.tensor(transitions), legal, gold, ragged).isfinite()


def test_no_legal_path():
    assert decode([[0, 0], [-np.inf, -np.inf]], np.zeros((3, 3))) is None
    only_one_tag_long = [[0, 0], [0, -np.inf]]
    assert decode([[5]], only_one_tag_long) == ([0], [1])
    assert decode([[5], [5]], only_one_tag_long) is None


def test_no_bit_depends_on_the_threads_or_the_neighbours(torch_threads):
    lengths = np.random.default_rng(0).integers(40, size=600).tolist()
    scores, transitions, _ = random_case(5, (1, 1), lengths)
    scores[::500] *= 1000
    alone = [decode(own, transitions) for own in np.split(scores, np.cumsum(lengths)[:-1])]
    path, confidences = decode(scores, transitions, lengths, threads=3)
    assert list(zip(path, confidences, strict=True)) == [
        pair for own in alone for pair in zip(*own, strict=True)
    ]

    ragged = Ragged.of_lengths(torch.tensor(lengths), 40, native=True)
    gold, legal = ragged.pad(torch.tensor(path)), torch.ones(transitions.shape, dtype=torch.bool)
    results = []
    for threads in (1, 2):
        torch_threads(threads)
        loss, gradients = loss_and_gradients(
            lambda *leaves: crf_loss(*leaves, legal, gold, ragged), scores, transitions, dtype=torch.float32
        )
        results.append([loss, *(gradient.tolist() for gradient in gradients)])
    assert results[0] == results[1]
