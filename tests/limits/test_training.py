"""The limits of training, through the command line under a memory cap."""

import json
from functools import partial

import pytest

BRIEF = ["--out", "run", "--steps", 1, "--holdout", 0, "--device", "cpu", "--threads", 1, "--quiet"]
TINY = [*BRIEF, "--hidden", 8, "--embedding", 8]
slow = pytest.mark.slow


@pytest.fixture
def train(capped, tmp_path):
    def run(task, text, *flags, status=0):
        (tmp_path / "data.txt").write_text(text, "utf-8")
        return capped("train", task, "data.txt", *flags, status=status, megabytes=2000)

    return run


@pytest.fixture
def info(capped):
    return lambda: json.loads(capped("info", "run", "--json").stdout)


def tagged(tags):
    return "".join(f"the\tT0\nw{number}\tT{number}\n\n" for number in range(tags))


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("lm", "the cat sat on the mat\n" * 20),
        pytest.param("seq2seq", "cat\ttac\ndog\tgod\n", marks=slow),
        pytest.param("tagger", tagged(5), marks=slow),
    ],
    ids=["lm", "seq2seq", "tagger"],
)
def test_a_network_that_cannot_fit_is_refused(train, task, text):
    done = train(task, text, *BRIEF, "--hidden", 16384, "--layers", 64, status=2)
    assert "parameters needs about" in done.stderr
    assert "this process can have 2,000 MB. Lower --hidden" in done.stderr


@pytest.mark.parametrize(
    ("task", "flag", "most"),
    [
        ("lm", "--hidden", 16384),
        ("lm", "--embedding", 16384),
        ("lm", "--layers", 64),
        ("seq2seq", "--longest", 4096),
        ("classifier", "--longest", 32768),
    ],
)
def test_a_flag_beyond_its_limit_is_refused(train, task, flag, most):
    assert f"{flag} must be at most {most}" in train(task, "abc", *BRIEF, flag, most + 1, status=2).stderr


@slow
@pytest.mark.parametrize("arch", ["lstm", "transformer"])
def test_a_pair_of_4096_symbols_is_trained_on(train, arch):
    pairs = "".join(f"{'a' * size}\t{'b' * size}\n" for size in (4095, 4096, 4097))
    done = train("seq2seq", pairs, *TINY, "--arch", arch, "--longest", 4096)
    assert "dropped 1 pair longer than --longest 4096" in done.stderr


@slow
def test_a_tagger_takes_2000_tags(train, capped):
    done = train("tagger", tagged(2001), *TINY, status=2)
    assert "2,001 different tags" in done.stderr
    assert "a tagger takes 2,000" in done.stderr
    train("tagger", tagged(2000), *TINY, "--batch", 2)
    assert len(capped("predict", "run", stdin="the w7\n").stdout.split()) == 2
    done = capped("predict", "run", stdin="the " * 20_000, status=2)
    assert "an input of 20,000 tokens, with 2,000 tags" in done.stderr


@slow
def test_a_classifier_takes_as_many_labels_as_have_two_examples(train, capped):
    rows = [
        f"a text of kind {number // 2} {'ab'[number % 2]}\tkind{number // 2}\n" for number in range(40_000)
    ]
    done = train("classifier", "".join(rows[1:]), *TINY, status=2)
    assert "39,999 examples have 20,000 different labels" in done.stderr
    train("classifier", "".join(rows), *TINY)
    # All their scores at once would take 640 MB.
    assert len(capped("predict", "run", stdin="a text\n" * 8000).stdout.splitlines()) == 8000


@slow
def test_only_memory_limits_a_vocabulary(train, info):
    text = " ".join(
        f"w{number}x".translate(str.maketrans("0123456789", "abcdefghij")) for number in range(10**5)
    )
    text = f"once {text} again {text}"  # a word must be in two different rows
    words = partial(train, "lm", text, *BRIEF, "--unit", "word", "--vocabulary-size", 10**20, "--batch", 2)
    assert "fewer symbols" in words("--hidden", 8, "--embedding", 4096, status=2).stderr
    words("--hidden", 8, "--embedding", 8)
    assert info()["symbols"] > 10**5


@slow
def test_subwords_are_as_many_as_the_text_allows(train, info):
    train("lm", "the cat sat on the mat\n" * 20, *TINY, "--unit", "subword", "--vocabulary-size", 10**20)
    assert 256 < info()["symbols"] < 400
