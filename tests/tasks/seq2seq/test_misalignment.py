import datetime
import random
import re

import pytest

from seqsmith.errors import SeqsmithWarning
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.seq2seq.data import Pair
from seqsmith.tasks.seq2seq.misalignment import warn_of_misalignment

pytestmark = pytest.mark.filterwarnings("error")


def check(pairs):
    warn_of_misalignment([Pair(*pair, None, line) for line, pair in enumerate(pairs, start=1)])


def sentences(rng, count, ratio=1.0):
    """With the spread of lengths and of their ratios that translated captions have."""
    sizes = [rng.lognormvariate(4.2, 0.33) for _ in range(count)]
    return [("s" * round(size), "t" * round(size * ratio * rng.lognormvariate(0, 0.15))) for size in sizes]


def words(rng, count):
    return ["".join(rng.choices("abcdefgh", k=rng.randint(2, 12))) for _ in range(count)]


def dates(rng, count):
    days = [datetime.date.fromordinal(rng.randint(700_000, 740_000)) for _ in range(count)]
    return [(day.strftime(rng.choice(["%d %B %Y", "%A, %b %d %Y", "%d.%m.%y"])), str(day)) for day in days]


CLEAN = {
    "sentences": sentences,
    "sorted by source": lambda rng, count: sorted(sentences(rng, count)),
    "sorted by target": lambda rng, count: sorted(sentences(rng, count), key=lambda pair: pair[1]),
    "two languages": lambda rng, count: sentences(rng, count) + sentences(rng, count // 5, ratio=0.4),
    "reverse": lambda rng, count: [(word, word[::-1]) for word in words(rng, count)],
    "lexicon with runs of silent letters": lambda rng, count: [
        (word, " ".join(word[: max(len(word) - 3 * word.startswith("c"), 1)]))
        for word in sorted(words(rng, count))
    ],
    "dates": dates,
    "dates, spelt out": lambda rng, count: [pair[::-1] for pair in dates(rng, count)],
    "constant lengths": lambda rng, count: [("abc", "defg")] * count,
    "unrelated lengths": lambda rng, count: list(zip(words(rng, count), words(rng, count), strict=True)),
    "copies among unrelated lengths": lambda rng, count: [
        *((word, word) for word in words(rng, count)),
        *zip(words(rng, count // 3), words(rng, count // 3), strict=True),
    ],
    "several targets a source": lambda rng, count: [
        (source, "t" * round(len(source) * rng.lognormvariate(0, 0.2)))
        for source, _ in sentences(rng, count // 4 + 1)
        for _ in range(4)
    ],
}


@pytest.mark.parametrize("count", [1, 25, 300, 5000])
@pytest.mark.parametrize("task", CLEAN)
def test_aligned_data_gets_no_warning(task, count):
    for seed in range(3):
        check(CLEAN[task](random.Random(seed), count))


def slipped(pairs, start, length, shift):
    run = range(start, start + length)
    return [
        (source, pairs[(index - shift) % len(pairs)][1] if index in run else target)
        for index, (source, target) in enumerate(pairs)
    ]


@pytest.mark.parametrize("shift", [1, -1, 3])
@pytest.mark.parametrize(
    ("task", "count"),
    [("sentences", 100), ("sentences", 20_000), ("reverse", 2000)],
)
def test_a_run_that_has_slipped_is_found_and_placed(task, count, shift):
    rng = random.Random(shift)
    start = rng.randrange(count - 72)
    direction = f"{abs(shift)} lines? {'above' if shift > 0 else 'below'}"
    with pytest.warns(SeqsmithWarning, match=f"misaligned.*{direction}") as caught:
        check(slipped(CLEAN[task](rng, count), start, 72, shift))
    first, last = (
        int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", str(caught[0].message))[:2]
    )
    assert (first, last) == pytest.approx((start + 1, start + 72), abs=15)


@pytest.mark.parametrize("start", [0, 500])
def test_a_slip_that_lasts_to_the_end_is_found(start):
    with pytest.warns(SeqsmithWarning, match="misaligned"):
        check(slipped(sentences(random.Random(0), 1000), start, 1000, 1))


@pytest.mark.parametrize("count", [300, 20_000])
@pytest.mark.parametrize("fault", ["far", "shuffled", "stumps"])
def test_a_run_of_unrelated_pairs_is_found(count, fault):
    rng = random.Random(0)
    pairs = slipped(sentences(rng, count), 100, 72, 40)
    sources, targets = map(list, zip(*pairs, strict=True))
    targets[100:172] = {"far": targets[100:172], "shuffled": rng.sample(targets, 72), "stumps": ["tt"] * 72}[
        fault
    ]
    with pytest.warns(SeqsmithWarning, match=r"misaligned from about pair (9|10|11)\d to 1[5-8]\d"):
        check(list(zip(sources, targets, strict=True)))


def test_a_sentence_that_is_split_and_two_that_are_joined_leave_the_counts_equal(tmp_path):
    """Reading warns, so that data for validation and for `eval` is checked too."""
    sources, targets = map(list, zip(*sentences(random.Random(1), 1165), strict=True))
    sources[1022:1024] = [" ".join(sources[1022:1024])]
    sources[950:951] = [sources[950][:20], sources[950][20:]]
    for name, side in (("dev.de", sources), ("dev.en", targets)):
        (tmp_path / name).write_text("\n".join(side))
    with pytest.warns(SeqsmithWarning, match=r"dev\.de, line 9[45]\d to 1,0[12]\d.* 1 line below"):
        read_pairs([tmp_path / "dev.de", tmp_path / "dev.en"])
