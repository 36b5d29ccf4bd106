"""Exported taggers, segmenters, classifiers and rankers against the native runtime."""

import numpy as np
import pytest
from labels_kit import classified
from onnx_kit import Exported, assert_close, labellers

import seqsmith

random_file = labellers["random_file"]
TEXTS = [*labellers["TEXTS"], "the cat , the dog and THE CAT sat " * 30]
RECURRENT = {
    "lstm": {},
    "long-affixes": {"affixes": 5},
    "deep-gru": {"arch": "gru", "layers": 2},
    "vectors": {"vector_width": 5, "layers": 2},
    "characters": {"unit": "char", "arch": "gru", "vector_width": 3},
}
POOLED = RECURRENT | {
    "averaged": {"pool": "average"},
    "cnn": {"widths": (1, 2, 5), "phrases": ("the", "a dog")},
    "averaged-cnn": {"widths": (4,), "pool": "average", "vector_width": 5},
    "cnn-of-characters": {"widths": (2, 3), "unit": "char", "phrases": ("the",)},
}


@pytest.mark.parametrize(
    "options", [*RECURRENT.values(), *({"scheme": name} for name in ("plain", "iob1", "bioes"))], ids=str
)
def test_tags_and_confidences_are_the_native_ones(export, options):
    exported = export(random_file("tagger", **options))
    labels = exported.codec.header["labels"]
    for texts, inputs in exported.batches(TEXTS):
        outputs = exported.run(inputs)
        for row, wanted in enumerate(exported.model.predict(texts)):
            tags, confidences, length = outputs["tags"][row], outputs["confidences"][row], len(wanted.tokens)
            assert exported.codec.tokens(texts[row]) == wanted.tokens
            assert [labels[tag] for tag in tags[:length]] == wanted.output
            assert_close(confidences[:length], wanted.confidences)
            assert not tags[length:].any()
            assert not confidences[length:].any()


def test_scores_and_transitions_are_enough_for_a_search_of_one_s_own():
    exported, text = Exported(random_file("tagger", scheme="bioes")), "a dog , Café"
    outputs = exported.run(exported.codec.inputs([text]))
    assert_close(outputs["scores"][0], labellers["reference"](exported.model, text.split()))
    tags, confidences = labellers["best_path"](outputs["scores"][0], outputs["transitions"])
    assert tags == outputs["tags"][0].tolist()
    assert_close(confidences, exported.model.predict(text).confidences)


def test_confidences_stay_precise_in_a_long_text_and_under_large_scores():
    exported, text = Exported(random_file("tagger", biases={"I-A": 200, "I-Z": 200})), "the cat sat , " * 1000
    wanted = exported.model.predict(text).confidences
    assert_close(exported.run(exported.codec.inputs([text]))["confidences"][0], wanted, 1e-3)


@pytest.mark.parametrize("phrases", [(), ("北京", "天", "cat", "at")])
def test_a_segmenter_keeps_to_spaces_and_its_dictionary(export, phrases):
    exported = export(random_file("segmenter", phrases=phrases, biases={"M": 2}))
    for texts, inputs in exported.batches(TEXTS):
        outputs = exported.run(inputs)
        for row, wanted in enumerate(exported.model.predict(texts)):
            tags = "".join("BMES"[tag] for tag in outputs["tags"][row, : inputs["lengths"][row]])
            assert tags == "".join(f"B{'M' * (len(w) - 2)}E" if w[1:] else "S" for w in wanted.output)
            confidences = iter(outputs["confidences"][row])
            assert_close([min(next(confidences) for _ in word) for word in wanted.output], wanted.confidences)


@pytest.mark.parametrize("options", POOLED)
def test_a_classifier_s_probabilities_are_the_native_ones(export, options):
    exported = export(random_file("classifier", **POOLED[options]))
    labels = exported.codec.header["labels"]
    # With the stop words, "the" is a text of no tokens.
    for texts, inputs in exported.batches([*filter(str.strip, TEXTS), "the"]):
        wanted = [dict(result.n_best) for result in exported.model.predict(texts, n_best=4)]
        assert_close(exported.run(inputs)["probabilities"], [list(map(own.get, labels)) for own in wanted])


@pytest.mark.parametrize("options", POOLED)
def test_a_ranker_s_probabilities_are_the_native_ones(export, options):
    exported = export(random_file("ranker", **POOLED[options]))
    texts = ["the", TEXTS[0], TEXTS[-1], "cat cat Cat sat unseen , the cat sat", "unseen other", TEXTS[4]]
    for pairs, inputs in exported.batches([(query, candidate) for query in texts for candidate in texts]):
        wanted = [match.output for match in exported.model.predict(pairs)]
        assert_close(exported.run(inputs)["probabilities"], wanted)


@pytest.mark.parametrize("options", ["lstm", "averaged", "cnn"])
def test_the_pool_of_an_empty_text_is_zeros(options):
    exported = Exported(random_file("classifier", **POOLED[options]))
    odds = np.exp(exported.model.file.tensors["output.bias"])
    for texts in ([""], ["", "cat sat"]):
        assert_close(exported.run(exported.codec.inputs(texts))["probabilities"][0], odds / odds.sum())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"steps": 20},
        {"multi_label": True},
        {"steps": 20, "multi_label": True},
        {"steps": 20, "multi_label": True, "ngram_features": 0},
    ],
    ids=str,
)
def test_ngrams_and_their_calibration_are_in_the_graph(export, out, torch_threads, settings):
    exported = export(
        seqsmith.train("classifier", classified(200), out=out, quiet=True, threads=1, **settings).file
    )
    labels = exported.codec.header["labels"]
    for texts, inputs in exported.batches(["we saw the soup", "the Soups and goals", "quantum", "北京", "?"]):
        wanted = [dict(result.n_best) for result in exported.model.predict(texts, n_best=3)]
        assert_close(exported.run(inputs)["probabilities"], [list(map(own.get, labels)) for own in wanted])
