"""What classifiers and rankers predict."""

import json
import math
import unicodedata
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from random_labellers import TEXTS, model_of, random_file, random_model, random_texts, reference

from seqsmith import _core
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.ranker import model as ranker
from seqsmith.tasks.ranker.model import keys_of, overlaps, rarity_of, terms_of
from seqsmith.tasks.ranker.training import RankerNetwork
from seqsmith.tasks.training import loaded_network

CNN = {"widths": (2, 3)}
SENTENCES = random_texts(["the ", "The ", "cat ", "a ", "dog ", "zebra ", "yak ", "北 ", "京 "], 24, 7)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("the cat, a dog!", "the cat , a dog !"), ("我爱北京12。", "我 爱 北 京 12 。"), ('#"', '# "')],
)
def test_the_likeliest_labels(text, tokens):
    model = random_model("classifier", **CNN)
    logits = torch.tensor(reference(model, tokens.split())[0])
    ranked = sorted(zip(logits.softmax(0).tolist(), model.spec.labels, strict=True), reverse=True)
    wanted = [(label, pytest.approx(probability, abs=1e-5)) for probability, label in ranked]
    for count in (1, 2, 4, 99):
        assert model.predict(text, n_best=count) == (*wanted[0], wanted[:count])
    best = dict(zip(("output", "probability"), wanted[0], strict=True))
    assert json.loads(json.dumps(model.predict(text).to_json())) == best | {"n_best": [best]}


def test_ties_and_extreme_logits():
    logits = np.array([[1, 2, 2, 1], [3e38, -3e38, 0, 3e38]], "f")
    near, far = _core.likeliest(logits, 3)
    assert [label for label, _ in near] == [1, 2, 0]
    assert far == [(0, 0.5), (3, 0.5), (2, 0)]


def test_a_classifiers_scores():
    model = random_model("classifier", biases={"spam": 50})
    scores = model.evaluate([("a cat", "spam"), ("a dog", "ham"), ("the mat", "spam"), ("sat", "spam")])
    assert scores["confusion"] == {"ham": {"spam": 1}, "spam": {"spam": 3}}
    assert (scores["accuracy"], scores["macro_f1"]) == (75, pytest.approx(100 * 3 / 7))


def test_empty_input():
    classifier, pairs = random_model("classifier"), random_model("ranker")
    assert classifier.predict([]) == pairs.predict([]) == []
    assert classifier.predict(["", " \t"], n_best=2) == [("", 0, [])] * 2
    assert pairs.predict(["", "\t", "cat\t", (" ", "cat")]) == [(0,)] * 4
    assert pairs.index([]).top("cat") == pairs.index([" "]).top("cat") == pairs.index(["cat"]).top(" ") == []


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("task", ["classifier", "ranker"])
def test_stop_words_and_decomposed_accents_change_nothing(task, unit):
    model = random_model(task, unit=unit, phrases=("the", "天安门", "on a"), **CNN)

    def predict(text):
        return model.predict(text if task == "classifier" else (text, f"dog {text}"))

    assert predict("The cat on a the mat") == predict("cat mat") != predict("cat on mat")
    assert predict("我爱天安门北京") == predict("我爱北京") != predict("我爱天北京")
    assert predict(unicodedata.normalize("NFD", "Café 한")) == predict("Café 한")
    assert predict("the") == predict("天安门") != predict("")


@pytest.mark.parametrize("changes", [{}, CNN, CNN | {"pool": "average"}], ids=str)
def test_a_line_of_100_000_characters_is_read_to_its_end(changes):
    classifier, pairs = (random_model(task, **changes) for task in ("classifier", "ranker"))
    texts = ["abcdefghi " * 10_000 + end for end in ("", "北京 12")]
    first, second = classifier.predict(texts)
    assert first.probability != second.probability
    assert len(set(pairs.predict([("北京", text) for text in texts]))) == 2


def plain_overlaps(model, query, candidate):
    """As native/labelling/matching.h defines them."""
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


def test_the_top_candidates_are_those_of_scoring_each_pair(monkeypatch):
    monkeypatch.setattr(ranker, "_CANDIDATES_AT_ONCE", 7)
    model, texts = random_model("ranker", **CNN), [*SENTENCES, " ", *SENTENCES[:9]]
    candidates = model.index(iter(texts))
    for query in TEXTS[2:5]:
        hits = [
            (text, model.predict((query, text)).output, row) for row, text in enumerate(texts) if text.strip()
        ]
        hits.sort(key=lambda hit: -hit[1])
        for count in range(1, len(texts) + 2):
            assert candidates.top(query, count) == hits[:count]


def test_each_text_is_encoded_once():
    model, counts = random_model("ranker"), [0, 0]

    class Counting:
        def encode(self, ids, lengths, head, out, threads):
            counts[head] += len(lengths)
            model.engine.encode(ids, lengths, head, out, threads)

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
    assert hit == (texts[best], pytest.approx(score), best)


def test_a_rankers_scores():
    data = [("a b c", "a b c", 0), ("a b c", "a b", 1), ("a b c", "a", 0), ("a b c", "z", 1)]
    scores = overlap_ranker().evaluate([*data, ("x", "x", 1), ("x", "y", 0)])
    assert scores == {"map": 0.75, "mrr": 0.75, "queries": 2, "skipped_queries": 0}
