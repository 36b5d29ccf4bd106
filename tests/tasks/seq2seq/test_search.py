"""The searches, against enumeration and plain Python."""

import itertools
import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from inference_kit import (
    CUTS_ARE_EXPECTED,
    SHAPES,
    SOURCES,
    BeamSearch,
    Reference,
    ids_of,
    random_model,
    side,
    twin_of,
)

pytestmark = [pytest.mark.usefixtures("torch_threads"), pytest.mark.filterwarnings(CUTS_ARE_EXPECTED)]

END, LETTERS = 1, (2, 3, 4)


@pytest.fixture(scope="module", params=["gru-fed", "transformer"])
def model(request):
    return random_model(**SHAPES[request.param])


@pytest.fixture(scope="module")
def reference(model):
    return Reference(model, "cab")


def allowed(written, ngram):
    def repeats(ids):
        runs = [ids[start : start + ngram] for start in range(len(ids) - ngram + 1)]
        return len(set(runs)) < len(runs)

    return [symbol for symbol in LETTERS if not (ngram and repeats((*written, symbol)))]


def ended(after, written, logprob, limit, penalty, ngram=0):
    """The score, symbols, log-probability, and whether it is cut."""
    logprobs = after(written)
    cut = len(written) == limit and any(logprobs[other] > logprobs[END] for other in allowed(written, ngram))
    logprob += 0 if cut else logprobs[END]
    return logprob / (len(written) + 1) ** penalty, written, logprob, cut


@pytest.mark.parametrize("n_best", [1, 4, 200])
@pytest.mark.parametrize("penalty", [0, 0.6, 2])
@pytest.mark.parametrize(
    ("limit", "ngram", "prefix"), [(4, 0, ""), (4, 2, ""), (4, 1, ""), (4, 0, "zx"), (4, 2, "yy"), (0, 0, "")]
)
def test_a_wide_beam_is_exhaustive(model, reference, limit, ngram, prefix, penalty, n_best):
    forced = tuple(ids_of(model.spec.target, prefix)[:-1])
    everything = [
        ended(reference.after, ids, sum(reference.along(ids)), limit, penalty, ngram)
        for length in range(limit + 1)
        for ids in itertools.product(LETTERS, repeat=length)
        if ids[: len(forced)] == forced and all(ids[i] in allowed(ids[:i], ngram) for i in range(length))
    ]
    scores, outputs, logprobs, cuts = zip(*sorted(everything, reverse=True)[:n_best], strict=True)
    settings = {"max_length": limit, "no_repeat_ngram": ngram, "length_penalty": penalty, "n_best": n_best}
    found = model.predict("cab", beam=200, prefix=prefix, **settings).n_best
    assert [each.output for each in found] == list(map(model.spec.target.native.decode, outputs))
    assert [each.truncated for each in found] == list(cuts)
    assert [each.logprob for each in found] == pytest.approx(logprobs, abs=1e-4)
    assert [each.score for each in found] == pytest.approx(scores, abs=1e-4)


def plain_beam_search(after, width, limit, penalty):
    """It never stops early."""
    live, done = [(0.0, ())], []
    for _ in range(limit):
        extended = [(total + after(ids)[new], (*ids, new)) for total, ids in live for new in (END, *LETTERS)]
        kept = sorted(extended, reverse=True)[:width]
        done += [(total / len(ids) ** penalty, ids[:-1]) for total, ids in kept if ids[-1] == END]
        live = [(total, ids) for total, ids in kept if ids[-1] != END]
    done += [ended(after, ids, total, limit, penalty)[:2] for total, ids in live]
    return sorted(done, reverse=True)


def tree(source, written):
    """Log-probabilities that depend on all that was written; some sources are far surer than others."""
    logits = np.random.default_rng([source, *written]).normal(0, 1 + source % 4, 5)
    return logits - np.logaddexp.reduce(logits)


def predict_with(model, open_group, numbers, **settings):
    """`open_group` takes the numbers of some sources, which their lengths give away."""

    def read(_, lengths, conditions):
        return lambda group: open_group(lengths[group] - 2)

    sources = ["a" * (number + 1) for number in numbers]
    return model.with_engine(SimpleNamespace(read=read)).predict(sources, **settings)


def open_trees(group):
    rows = []

    def advance(step, parents, symbols):
        if step:
            rows[:] = [
                (rows[row][0], (*rows[row][1], new)) for row, new in zip(parents, symbols, strict=True)
            ]
        else:
            rows[:] = [(group[place], ()) for place in parents]
        return np.array([tree(*row) + 3 for row in rows], np.float32)

    return advance


@pytest.mark.parametrize("penalty", [0, 1])
@pytest.mark.parametrize(("width", "n_best"), [(1, 1), (2, 1), (3, 3), (5, 1), (5, 2)])
def test_a_narrow_beam_loses_nothing_by_stopping_early(width, n_best, penalty):
    model, settings = random_model(), {"beam": width, "n_best": n_best, "length_penalty": penalty, "batch": 7}
    # With no `max_length`, the sources of a group have unlike limits.
    for most, sources in [*((most, range(most, 40, 9)) for most in range(9)), (None, range(12))]:
        results = predict_with(model, open_trees, sources, max_length=most, **settings)
        for source, found in zip(sources, results, strict=True):
            limit = model.spec.longest_output(source + 2) if most is None else most
            wanted = plain_beam_search(lambda ids, own=source: tree(own, ids), width, limit, penalty)[:n_best]
            assert [each.output for each in found.n_best] == [
                model.spec.target.native.decode(ids) for _, ids in wanted
            ]
            assert [each.score for each in found.n_best] == pytest.approx(
                [score for score, _ in wanted], abs=1e-4
            )


@pytest.mark.parametrize("symbols", [32, 64, 101])
@pytest.mark.parametrize("spacing", [0.25, 2**-23])
def test_the_beam_takes_the_likeliest_of_many_symbols_and_of_equals_the_first(symbols, spacing):
    first = (1 + spacing * np.random.default_rng(symbols).integers(0, 40, (30, symbols))).astype(np.float32)
    first[:, END] = -9
    ending = np.where(np.arange(symbols) == END, 0, -np.inf).astype(np.float32)

    def open_group(group):
        return lambda step, parents, _: np.tile(ending, (len(parents), 1)) if step else first[group]

    target = side("word", [f" {symbol}" for symbol in range(2, symbols)])  # whose unknown symbol is allowed
    results = predict_with(
        random_model(target=target), open_group, range(len(first)), n_best=5, copy_unknown=False, batch=4
    )
    chosen = [[int(each.output.replace("<unk>", "0")) for each in found.n_best] for found in results]
    assert chosen == np.argsort(-first, kind="stable")[:, :5].tolist()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("penalty", "greedy_first"), [(0, False), (0, True), (1, False)])
def test_the_benchmarks_baseline_finds_the_same(shape, penalty, greedy_first):
    model = random_model(**SHAPES[shape], biases={"\n": -1})
    sources = [ids_of(model.spec.source, text) for text in SOURCES]
    search = BeamSearch(twin_of(model), END, 3, penalty, [0], greedy_first)
    wanted = search(sources, [math.ceil(len(ids) / 2) + 10 for ids in sources])
    found = model.predict(SOURCES, beam=3, length_penalty=penalty)
    assert [each.output for each in found] == list(map(model.spec.target.native.decode, wanted))


@pytest.mark.parametrize("penalty", [0, 1])
def test_the_best_does_not_depend_on_n_best(model, penalty):
    bests = [
        [each.n_best[0] for each in model.predict(SOURCES, beam=4, n_best=count, length_penalty=penalty)]
        for count in (1, 2, 4)
    ]
    assert bests[0] == bests[1] == bests[2]


@pytest.mark.parametrize(
    "settings",
    [{"sample": True}, {"temperature": 2}, {"top_k": 2}, {"top_p": 0.8}, {"temperature": 1e30}],
    ids=str,
)
def test_samples_follow_the_distribution(settings):
    def chances(logprobs):
        weights = np.exp(logprobs[1:] / settings.get("temperature", 1))  # the unknown symbol is never drawn
        order = np.argsort(-weights)
        weights[order[settings.get("top_k", 4) :]] = 0
        before = np.cumsum(weights[order]) - weights[order]
        weights[order[before >= settings.get("top_p", 1) * weights.sum()]] = 0
        return np.append(0, weights / weights.sum())

    model, draws = random_model(), 4000
    reference, spell = Reference(model, "cab"), model.spec.target.native.decode
    wanted = {}
    for ids in [ids for length in range(3) for ids in itertools.product(LETTERS, repeat=length)]:
        drawn = (*ids, END)[:2]
        wanted[spell(ids)] = math.prod(
            chances(reference.after(drawn[:i]))[new] for i, new in enumerate(drawn)
        )
    counts = Counter(
        model.predict("cab", seed=seed, max_length=2, **settings).output for seed in range(draws)
    )
    assert counts.keys() <= wanted.keys()
    for text, chance in wanted.items():
        assert abs(counts[text] / draws - chance) <= 4 * math.sqrt(chance * (1 - chance) / draws)


def test_seeds_and_what_samples_obey():
    model = random_model(biases={"\n": -2})

    def draw(**settings):
        return model.predict("cab", **{"temperature": 3, "n_best": 20} | settings).n_best

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw() != draw()
    assert [each.output for each in draw(temperature=0)] == [model.predict("cab", beam=1).output] * 20
    for each in draw(seed=1, prefix="zy", no_repeat_ngram=1):
        assert each.output in ("zy", "zyx")
        assert each.logprob == pytest.approx(model.score("cab", each.output).logprob, abs=1e-5)
