"""What a ranker predicts."""

import math
import random
from itertools import pairwise, permutations, product

import numpy as np
import pytest
import torch
from native_constants import native_constant
from random_labellers import TEXTS, model_of, random_file, random_model, random_texts
from sklearn.metrics import average_precision_score

from seqsmith import _core
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.ranker.model import ranking_tallies
from seqsmith.tasks.ranker.overlaps import keys_of, overlaps, rarity_of, terms_of
from seqsmith.tasks.ranker.training import RankerNetwork
from seqsmith.tasks.training import loaded_network

pytestmark = pytest.mark.usefixtures("torch_threads")
CNN = {"widths": (2, 3)}
SENTENCES = random_texts(["the ", "The ", "cat ", "a ", "dog ", "zebra ", "yak ", "北 ", "京 "], 24, 7)


def plain_overlaps(model, query, candidate):
    """As native/models/ranker/matching.h defines them."""
    asked, offered = ([word.lower() for word in text] for text in (query, candidate))
    rows = model.spec.features.encode([asked])[0][:, 0]
    rarity = dict(zip(asked, model.file.tensors["rarity"][rows].tolist(), strict=True))
    shared, pairs = set(asked) & set(offered), set(pairwise(asked))
    relative = len(offered) / model.spec.usual_length
    counts = {word: offered.count(word) for word in shared}
    bm25 = sum(rarity[word] * n * 2.2 / (n + 1.2 * (0.25 + 0.75 * relative)) for word, n in counts.items())
    shares = [
        (len(shared), len(rarity)),
        (sum(map(rarity.get, shared)), sum(rarity.values())),
        (len(pairs & set(pairwise(offered))), len(pairs)),
        (bm25, 2.2 * sum(rarity.values())),
        (len(shared), len(set(offered))),
        (relative, relative + 1),
    ]
    return [part / (whole or 1) for part, whole in shares]


def test_overlaps():
    model, texts = random_model("ranker"), [text.split() for text in SENTENCES]
    terms = terms_of(*model.spec.features.encode(texts), keys_of(texts), model.file.tensors["rarity"])
    pairs = np.array(list(product(range(len(texts)), repeat=2)))
    wanted = [plain_overlaps(model, texts[query], texts[candidate]) for query, candidate in pairs]
    np.testing.assert_allclose(overlaps(terms, terms, pairs, model.spec.usual_length), wanted, atol=1e-6)


def test_rarity_counts_the_texts_that_hold_a_word():
    ids = np.array([[1], [1], [2], [0], [1], [0]], np.int32)
    wanted = [math.log(1 + (3 - holders + 0.5) / (holders + 0.5)) for holders in (0, 2, 1, 0)]
    assert rarity_of(ids, np.array([4, 0, 2]), 4) == pytest.approx(wanted)


@pytest.mark.parametrize("int8", [False, True])
def test_a_rankers_scores_are_those_of_the_network_that_trains(int8, instruction_set):
    file = random_file("ranker", **CNN)
    model = model_of(file.to_int8() if int8 else file)
    network = loaded_network(lambda: RankerNetwork(model.spec), file, torch.device("cpu")).double()
    pairs = [(query.split(), other.split()) for query, other in pairwise(filter(None, SENTENCES))]
    batch = {"overlaps": torch.tensor([plain_overlaps(model, *pair) for pair in pairs])}
    for side, texts in zip(("query", "candidate"), zip(*pairs, strict=True), strict=True):
        ids, lengths = (torch.tensor(each).long() for each in model.spec.features.encode(texts))
        padded = torch.nn.utils.rnn.pad_sequence(ids.split(lengths.tolist()), batch_first=True)
        batch |= {side: padded, f"{side}_lengths": lengths}
    found = [each.output for each in model.predict([tuple(map(" ".join, pair)) for pair in pairs])]
    wanted = network.logits(batch).tolist()
    assert [math.log(each / (1 - each)) for each in found] == pytest.approx(wanted, abs=0.4 if int8 else 1e-4)


def test_the_forms_of_a_pair():
    model = random_model("ranker")
    match = model.predict(("a cat", "the cat"))
    assert model.predict("a cat\tthe cat") == match != model.predict(("the cat", "a cat"))
    assert model.predict(("a cat\tthe cat",) * 2) == model.predict([["a cat", "the cat"]] * 2) == [match] * 2


def test_the_top_candidates_are_those_of_scoring_each_pair():
    padding = " " * (native_constant("models/ranker/search.cpp", "bytes_at_once") // 8)  # seven to a part
    model, texts = random_model("ranker", **CNN), [*SENTENCES, " ", *SENTENCES[:9]]
    texts = [text + padding for text in texts]
    candidates = model.index(iter(texts))
    for query in TEXTS[2:5]:
        hits = [
            (text, model.predict((query, text)).output, row, None, None)
            for row, text in enumerate(texts)
            if text.strip()
        ]
        hits.sort(key=lambda hit: -hit[1])
        for count in range(1, len(texts) + 2):
            assert candidates.top(query, count) == hits[:count]


def test_each_text_is_encoded_once():
    model, counts = random_model("ranker"), [0, 0]

    class Counting:
        def encode(self, ids, lengths, head, out, threads):
            counts[head] += len(lengths)
            model.native.encode(ids, lengths, head, out, threads)

    counted, queries, texts = model.with_engine(Counting()), ["a", "cat"], ["a cat", "a dog", "mat"]
    candidates = counted.index(texts)
    for query in queries:
        candidates.top(query)
    assert counts == [2, 3]
    counted.predict(product(queries, texts))
    assert counts == [4, 6]


def overlap_ranker(weight=3, **changes):
    """Its logit is `weight` times the share of the query's words that the candidate holds."""
    file = random_file("ranker", **changes)
    verdict = np.zeros_like(file.tensors["verdict"])
    verdict[-1 - _core.OVERLAPS] = weight
    return model_of(ModelFile(file.header, file.tensors | {"verdict": verdict}))


@pytest.mark.parametrize("unit", ["word", "char"])
def test_unseen_chinese_matches_by_its_characters(unit):
    hits = overlap_ranker(unit=unit).index(["今日晴朗", "我住在上海", "上 海的雨"]).top("上海下雨")
    assert [(hit.number, hit.score) for hit in hits] == [
        (number, pytest.approx(1 / (1 + math.exp(-3 * shared / 4))))
        for number, shared in [(2, 3), (1, 2), (0, 0)]
    ]


@pytest.mark.parametrize(("weight", "score", "best"), [(1e6, 1, 1), (-1e6, 0, 0)])
def test_scores_that_saturate_keep_their_order(weight, score, best):
    texts = ["a", "a cat"]
    [hit] = overlap_ranker(weight).index(texts).top("a cat", 1)
    assert hit[:3] == (texts[best], pytest.approx(score), best)


def test_a_rankers_scores():
    data = [("a b c", "a b c", 0), ("a b c", "a b", 1), ("a b c", "a", 0), ("a b c", "z", 1)]
    scores = overlap_ranker().evaluate([*data, ("x", "x", 1), ("x", "y", 0)])
    assert scores == {"map": 0.75, "mrr": 0.75, "queries": 2, "skipped_queries": 0}


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_ranking_scores_agree_with_scikit_learn_and_with_the_worst_order_of_ties(levels):
    generator = random.Random(levels)
    for _ in range(40):
        relevant = [True, False, *generator.choices([True, False], k=generator.randint(0, 3))]
        generator.shuffle(relevant)
        scores = [float(generator.randrange(levels)) for _ in relevant]
        orders = (
            sorted(order, key=lambda pair: -pair[0])
            for order in permutations(zip(scores, relevant, strict=True))
        )
        worst = max([label for _, label in order].index(True) + 1 for order in orders)
        assert ranking_tallies(scores, relevant) == pytest.approx(
            {
                "queries": 1,
                "average_precision": average_precision_score(relevant, scores),
                "reciprocal_rank": 1 / worst,
            }
        )


@pytest.mark.parametrize("label", [True, False])
def test_a_query_with_one_label_is_skipped(label):
    assert ranking_tallies([0.5, 0.2], [label] * 2) == {"skipped_queries": 1}
