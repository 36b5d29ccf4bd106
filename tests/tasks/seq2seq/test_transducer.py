"""The edit transducer's searches and scores, against enumeration."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from inference_kit import CUTS_ARE_EXPECTED, random_model, side
from pairs_kit import words
from transducer_kit import CONDITIONS, EditReference, random_transducer, random_transducer_file

from seqsmith import ModelError, Seq2SeqModel, _core
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.seq2seq.engine import Seq2SeqEngine

pytestmark = [pytest.mark.usefixtures("torch_threads"), pytest.mark.filterwarnings(CUTS_ARE_EXPECTED)]

STOP, MOST, WIDE = 2, 3, 4096
EAGER = {STOP: 30}  # it never writes at the source's end, so no output is cut there
SHAPES = {
    "plain": {},
    "copying": {"spec": {"copies": True}, "hidden": 70, "encoder_layers": 2},
    "members": {"members": 3, "layers": 2, "spec": {"copies": True, "conditions": CONDITIONS}},
}


@pytest.fixture(scope="module", params=SHAPES)
def case(request):
    model = random_transducer(**SHAPES[request.param])
    condition = "V;PST" * bool(model.spec.conditions)
    return model, {"condition": condition}, EditReference(model, "xa", [1, 2] if condition else [])


def test_a_score_is_that_of_the_likeliest_edits(case, instruction_set):
    model, given, reference = case
    model, best = Seq2SeqModel(model.file), {}
    for _, output, logprob in reference.paths(2):
        best[output] = max(logprob, best.get(output, -math.inf))
    scores = model.score([("xa", output) for output in best], **given)
    assert [own.logprob for own in scores] == pytest.approx(list(best.values()), abs=1e-4)
    assert [len(own.per_symbol) for own in scores] == [len(output) + 1 for output in best]


def shares_of(paths, weight=0.0, ngrams=lambda path: 0.0):
    """Of each output that is in contention."""
    best = max(logprob for *_, logprob in paths)
    near = [own for own in paths if own[2] >= best - 4.2]
    scores = np.exp([(1 - weight) * logprob + weight * ngrams(path) for path, _, logprob in near])
    found = defaultdict(float)
    for (_, output, _), score in zip(near, scores, strict=True):
        found[output] += score / scores.sum() * sum(math.exp(own[2]) for own in near)
    return dict(sorted(found.items(), key=lambda own: -own[1]))


def assert_ranked_as(prediction, shares):
    found = {own.output: math.exp(own.score) for own in prediction.n_best}
    assert prediction.output == next(iter(shares))
    assert {output: found[output] for output in shares} == pytest.approx(shares, rel=1e-3)


@pytest.mark.parametrize("prefix", ["", "y", "yx"])
@pytest.mark.parametrize("shape", ["plain", "copying"])
def test_a_wide_beam_adds_up_the_paths_of_each_output(shape, prefix):
    model = random_transducer(**SHAPES[shape], biases=EAGER | {4: -3, 6: -3})
    paths = [own for own in EditReference(model, "xa").paths(MOST + 1) if own[1].startswith(prefix)]
    found = model.predict("xa", beam=WIDE, n_best=200, prefix=prefix)
    assert_ranked_as(found, shares_of(paths))
    assert model.predict("xa", beam=WIDE, prefix=prefix).n_best == found.n_best[:1]


def kneser_ney(paths, order):
    """Interpolated, with the n-grams that two paths have. Shares are rounded down as the file stores them."""
    padded = [((0, 0), *path) for path in paths]
    runs = [
        (own[max(at - 1, 0) : at], own[at:end], row)
        for row, own in enumerate(padded)
        for at in range(len(own))
        for end in range(at + 1, min(at + order, len(own)) + 1)
    ]
    counts = Counter(gram for before, gram, _ in runs if len(gram) == order or not before)
    counts += Counter(gram for before, gram in {own[:2] for own in runs} if len(gram) < order and before)
    counts[((0, 0),)] = 1
    owners = Counter(gram for gram, _ in {own[1:] for own in runs})

    def chance(context, token):
        after = {gram: count for gram, count in counts.items() if gram[:-1] == context}
        exact = {
            gram: (count - [0.8, 1.2, 1.5][min(count, 3) - 1]) / sum(after.values())
            for gram, count in after.items()
        }
        kept = {
            gram: math.exp(math.floor(16 * math.log(own)) / 16)
            for gram, own in exact.items()
            if owners[gram] > 1 or not context
        }
        shorter = chance(context[1:], token) if context else 1 / (len(after) + 1)
        return kept.get((*context, token), 0) + (1 - sum(kept.values())) * shorter

    return lambda path: sum(
        math.log(chance(((0, 0), *path[:at])[-(order - 1) :], own)) for at, own in enumerate(path)
    )


def graphone_bytes(paths, order):
    read, actions = np.array([own for path in paths for own in path], np.int32).T.copy()
    lengths = np.array(list(map(len, paths)))
    return np.frombuffer(
        _core.count_graphones(read, actions, lengths, np.arange(len(paths)), order), np.uint8
    )


def test_the_ngrams_have_their_say_among_the_paths_in_contention():
    file = random_transducer_file(biases=EAGER | {4: -3, 6: -3}, ngrams=3, spec={"copies": True})
    generator = np.random.default_rng(0)
    seen = [
        [*((int(generator.integers(2, 5)), int(generator.choice([1, 3, 5, 7]))) for _ in range(3)), (1, STOP)]
        for _ in range(60)
    ]
    model = Seq2SeqModel(ModelFile(file.header, {**file.tensors, "graphones": graphone_bytes(seen, 3)}))
    reference, ngrams = EditReference(model, "xa"), kneser_ney(seen, 3)
    paths = list(reference.paths(MOST + 1))
    shares = shares_of(paths, file.header["ngram_weight"], lambda path: ngrams(reference.graphones(path)))
    assert shares != pytest.approx(shares_of(paths), rel=0.05)
    assert_ranked_as(model.predict("xa", beam=WIDE, n_best=200), shares)


def test_what_one_source_alone_has_is_not_stored():
    common, private = [(2, 5), (3, 7), (1, STOP)], [(3, 7), (3, 7), (2, 5), (2, 5), (1, STOP)]
    other = [(2, 5), (2, 5), (3, 7), (3, 7), (1, STOP)]
    sizes = [len(graphone_bytes([common, common, *rest], 8)) for rest in ([], [private], [private, private])]
    assert sizes[0] == sizes[1] < sizes[2]
    assert len(graphone_bytes([common, common, other], 8)) == sizes[0]


def test_the_best_output_depends_on_neither_n_best_nor_the_batch(case):
    model, given, _ = case
    sources = words(60, letters="abx")
    together = model.predict(sources, n_best=5, **given)
    alone = [model.predict(source, **given) for source in sources]
    assert [own[:2] for own in alone] == [own[:2] for own in together]
    assert [own.probability for own in alone] == pytest.approx([own.probability for own in together])


def test_samples_follow_the_model(case):
    model, given, reference = case
    drawn = Counter(
        own.output for own in model.predict("xa", sample=True, n_best=4000, seed=0, **given).n_best
    )
    wanted = defaultdict(float)
    for path, output, _ in reference.paths(2):
        steps = (reference.after(path[:at]) | {"own": own} for at, own in enumerate(path))
        # The unknown symbol is never drawn.
        wanted[output] += math.prod(math.exp(own[own["own"]]) / (1 - math.exp(own[0])) for own in steps)
    assert {output: drawn[output] / 4000 for output in wanted} == pytest.approx(wanted, abs=0.025)


def test_limits_count_symbols_and_not_deletions():
    deleting, writing = (random_transducer(biases={action: 30} | EAGER) for action in (3, 5))
    assert deleting.predict("ab" * 30, max_length=0)[:4:3] == ("", False)
    assert writing.predict("ababab", max_length=4)[:4:3] == ("xxxx", True)
    assert "xxx" not in writing.predict("ababab", no_repeat_ngram=2).output


def test_an_alignment_links_each_symbol_to_the_one_that_was_read():
    model = random_transducer(biases={1: 30, 3: 20} | EAGER, spec={"copies": True})
    found = model.predict("axbx", alignments=True)
    assert (found.output, found.alignment.links) == ("xx", [1, 3])
    assert found.alignment.attention == [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0]]


def test_pytorch_and_int8_give_the_native_scores(case):
    model, given, _ = case
    pairs = list(zip(words(12, letters="abx"), words(12, 1, "xy"), strict=True))
    wanted = [own.logprob for own in model.score(pairs, **given)]
    twin = model.with_engine(Seq2SeqEngine(model, torch.device("cpu")))
    assert [own.logprob for own in twin.score(pairs, **given)] == pytest.approx(wanted, abs=1e-4)
    small = Seq2SeqModel(model.file.to_int8())
    assert [own.logprob for own in small.score(pairs, **given)] == pytest.approx(wanted, rel=0.05)


def test_an_ensemble_of_transducers_is_one_with_all_their_members():
    whole = random_transducer_file(members=2)
    header = random_transducer_file().header
    parts = (
        {
            name.replace(own, "members.0."): tensor
            for name, tensor in whole.tensors.items()
            if name.startswith(own)
        }
        for own in ("members.0.", "members.1.")
    )
    first, second = (Seq2SeqModel(ModelFile(header, own)) for own in parts)
    assert first.ensemble(second).predict("abx", n_best=3) == Seq2SeqModel(whole).predict("abx", n_best=3)
    with pytest.raises(ModelError, match="only with transducers"):
        first.ensemble(random_model(side("char", "abx"), side("char", "xy")))
