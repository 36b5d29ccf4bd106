"""Work is cut by size to bound its memory, and no result depends on where."""

import dataclasses
import math

import inference_kit
import numpy as np
import pytest
import sacrebleu
from native_constants import native_constant
from random_labellers import SCHEMES, random_model, random_texts

from seqsmith import DataError
from seqsmith import machine as limits
from seqsmith.data.tags import role_and_label
from seqsmith.machine import control_group_cores, control_group_memory, fitting_in_memory, in_chunks
from seqsmith.tasks.seq2seq import metrics as seq2seq

pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")

TEXTS = random_texts(["the ", "cat ", "dog ", "北京", ", "], 40, 12)
SOURCES = [*random_texts("abcdefg ", 30, 9), "cabbage " * 20, "", "fee"]
BYTES_AT_ONCE = native_constant("models/encoder/model.cpp", "bytes_at_once")
SCORES_AT_ONCE = native_constant("models/encoder/model.cpp", "scores_at_once")
SOURCES_AT_ONCE = native_constant("models/seq2seq/prediction.h", "sources_at_once")


@pytest.mark.parametrize(
    ("sizes", "runs"),
    [
        ([], []),
        ([4, 6, 1], [[4, 6], [1]]),
        ([1, 99, 1, 1], [[1], [99], [1, 1]]),
        ([0, 0, 0, 0, 9, 2], [[0, 0, 0], [0, 9], [2]]),
    ],
)
def test_runs_keep_within_both_bounds(sizes, runs):
    assert list(in_chunks(sizes, float, 10, 3)) == runs


def test_a_full_run_does_not_wait_for_the_next_item():
    items = iter(range(5))
    assert next(in_chunks(items, float, 100, 2)) == [0, 1]
    assert list(items) == [2, 3, 4]


def padded(texts, size):
    """White space counts towards the bounds, and costs next to no work."""
    return [text + " " * size for text in texts]


def assert_cut_and_unchanged(model, texts, **settings):
    is_ranker = model.task == "ranker"
    inputs = list(zip(texts, texts[::-1], strict=True)) if is_ranker else texts
    results = [model.predict(each) for each in inputs]
    answers = [True if is_ranker else result.output or None for result in results]
    pairs, calls = [pair for pair in zip(inputs, answers, strict=True) if pair[1]], []

    class Counting:
        def encode(self, *arguments):
            calls.append(len(arguments[1]))
            model.native.encode(*arguments)

    assert model.with_engine(Counting()).predict(inputs, **settings) == results
    assert 1 < max(calls) < len(inputs) / 2
    assert model.score(pairs) == [model.score([pair])[0] for pair in pairs]


@pytest.mark.parametrize("task", ["tagger", "segmenter", "classifier", "ranker"])
@pytest.mark.parametrize(("spaces", "batch"), [(BYTES_AT_ONCE // 10, None), (0, 7)])
def test_labels_do_not_depend_on_the_parts(task, spaces, batch):
    assert_cut_and_unchanged(random_model(task), padded(TEXTS, spaces), batch=batch)


def test_nor_do_they_where_many_labels_make_the_parts_smaller():
    labels = tuple(f"L{number}" for number in range(SCORES_AT_ONCE // 70))
    assert_cut_and_unchanged(random_model("classifier", labels=labels), TEXTS * 4)
    tagger = random_model("tagger", scheme="plain", labels=labels[:200])
    assert_cut_and_unchanged(tagger, padded(TEXTS, BYTES_AT_ONCE // 50))


def test_hits_do_not_depend_on_the_parts_even_if_the_first_is_the_smallest():
    model, size = random_model("ranker"), native_constant("models/ranker/search.cpp", "bytes_at_once")
    whole = model.index(["the cat " * 20, *TEXTS]).top("the dog", 20)
    cut = model.index(["the cat " * 20 + " " * size, *padded(TEXTS, size // 10)]).top("the dog", 20)
    assert [hit[1:] for hit in cut] == [hit[1:] for hit in whole]


@pytest.mark.parametrize("shape", ["lstm-fed", "transformer"])
@pytest.mark.parametrize("batch", [1, 3, None])
@pytest.mark.parametrize(
    "settings",
    [{"n_best": 3, "alignments": True}, {"sample": True, "seed": 1, "n_best": 4, "prefix": "x"}],
    ids=["search", "samples"],
)
def test_outputs_do_not_depend_on_the_groups(shape, batch, settings):
    model = inference_kit.random_model(**inference_kit.SHAPES[shape])
    model = model.ensemble(inference_kit.random_model(seed=1))
    alone = [model.predict(source, **settings).to_json() for source in SOURCES]
    outputs = [result["output"] for result in alone]
    scores = list(map(model.score, SOURCES, outputs))
    sources = padded(SOURCES, SOURCES_AT_ONCE // 12)
    assert [result.to_json() for result in model.predict(sources, batch=batch, **settings)] == alone
    assert model.score(zip(sources, outputs, strict=True)) == scores


def test_nor_do_those_of_images():
    model = inference_kit.random_model(**inference_kit.IMAGE_SHAPES["two-bands"])
    images = inference_kit.random_images(64, (4, 300, 20, 8, 36))
    alone = [model.predict(image) for image in images]
    assert model.predict(images, batch=2) == model.predict(images) == alone


def test_a_large_source_gets_a_smaller_group_than_the_rest(monkeypatch):
    model = inference_kit.random_model(**inference_kit.SHAPES["transformer"], biases={"\n": 3})
    sources, asked = [*SOURCES[:9], "cabbage " * 150, *SOURCES[9:]], []
    alone = [model.predict(source) for source in sources]
    # Memory is asked about for each size of group that is not the full one.
    monkeypatch.setattr("seqsmith.tasks.model.memory_limit", lambda: asked.append(1) or math.inf)
    assert model.predict(sources, batch=64) == alone
    assert len(asked) == 1


def test_a_refusal_numbers_its_input_across_the_parts():
    pairs = [(source, "xyz") for source in padded(["cabbage"] * 40, SOURCES_AT_ONCE // 12)]
    with pytest.raises(DataError, match="pair 41 has over 4,096 symbols"):
        inference_kit.random_model().score([*pairs, ("a", "x" * 4097)])


def test_metrics_in_parts_are_those_of_the_whole_corpus():
    outputs, first, second = (random_texts(["the ", "cat ", "sat "], 600, 12, seed) for seed in range(3))
    second[:300] = [None] * 300
    references = [[text for text in pair if text is not None] for pair in zip(first, second, strict=True)]
    bleu = seq2seq.rates(seq2seq.tallies(outputs, references, str.split))["bleu"]
    assert bleu == sacrebleu.corpus_bleu(outputs, [first, second]).score > 0
    assert (
        seq2seq.chrf([seq2seq.character_ngrams(outputs, references)])
        == sacrebleu.corpus_chrf(outputs, [first, second]).score
    )


def may_follow(scheme, first, second):
    (before, its_label), (role, label) = role_and_label(first), role_and_label(second)
    continues = before in "BI" and its_label == label
    if scheme == "bioes":
        return continues if role in "IE" else before not in "BI"
    return continues or role != {"bio": "I", "iob1": "B"}[scheme]


@pytest.mark.parametrize("scheme", ["iob1", "bio", "bioes"])
def test_legal_transitions_by_role_are_those_of_each_pair_of_tags(scheme):
    labels = (*SCHEMES[scheme], "B-a", "I-O", "I-B-A")
    spec = dataclasses.replace(random_model("tagger", scheme=scheme).spec, labels=labels)
    tags = ["O", *labels]
    wanted = [[may_follow(scheme, first, second) for second in tags] for first in tags]
    assert np.array_equal(spec.legal_transitions(), wanted)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "700"}, 700),
        ("0::/jobs/7/step", {"jobs/memory.max": "900", "jobs/7/memory.max": "500"}, 500),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/8/memory.max": "1"}, math.inf),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/f0", {"memory/memory.limit_in_bytes": "300"}, 300),
    ],
    ids=["container", "job", "none", "version 1"],
)
def test_a_control_group_bounds_memory(tmp_path, groups, files, limit):
    assert control_group_memory(with_groups(tmp_path, groups, files)) == limit


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/jobs/7", {"jobs/cpu.max": "200 100", "jobs/7/cpu.max": "max 100"}, 2),
        ("5:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("5:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_a_control_group_bounds_the_cores(tmp_path, groups, files, cores):
    assert control_group_cores(with_groups(tmp_path, groups, files)) == cores


def with_groups(root, groups, files):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_work_that_just_fits_is_not_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**9)
    limits.require_memory(10**9, "it", "Ask for less")
    with pytest.raises(
        DataError, match="it needs about 1,001 MB of memory, and this process can have 1,000 MB"
    ):
        limits.require_memory(1001 * 10**6, "it", "Ask for less")
    with pytest.raises(DataError, match="it needs over 1,000 MB"):
        limits.require_memory(10**9 + 1, "it", "Ask for less")


def test_data_that_turns_out_too_large_is_named():
    with (
        pytest.raises(DataError, match="the table does not fit in memory"),
        fitting_in_memory("the table", "Cut"),
    ):
        bytearray(1 << 60)
