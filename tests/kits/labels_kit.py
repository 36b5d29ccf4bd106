"""What the tests of taggers, segmenters, classifiers and rankers share: toy data, tiny runs and commands."""

import contextlib
import io
import json
import random
import warnings
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from training_kit import Crash, after_each_step

import seqsmith
from seqsmith.cli import main
from seqsmith.data.sources import as_source
from seqsmith.errors import flag
from seqsmith.settings import build
from seqsmith.tasks import find_task
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources

TASKS = ("tagger", "segmenter", "classifier", "ranker")
# What a recipe would choose, so that tuning one changes no test.
TINY = {
    "hidden": 16, "embedding": 12, "dropout": 0.0, "feature_dropout": 0.0, "holdout": 0.1, "batch": 8,
    "optimizer": "adam", "rate": 0.02, "adam_rate": 0.02, "momentum": 0.9, "beta2": 0.99, "weight_decay": 0.0,
    "average": 0.0, "accumulate": 1, "schedule": "linear", "warmup": 2, "decay": 0.5, "steps": 12,
    "valid_every": 6, "log_every": 3, "checkpoint_every": 4, "device": "cpu", "threads": 1,
    "precision": "fp32", "quiet": True,
}  # fmt: skip
LEARNING = {
    "batch": 16, "feature_dropout": 0.05, "steps": 120, "valid_every": 60, "log_every": 60,
    "checkpoint_every": 120,
}  # fmt: skip
_RECURRENT = {"arch": "lstm", "layers": 1, "weight_dropout": 0.0}
_CNN = {"arch": "cnn", "widths": (1, 2), "pool": "max"}
BODIES = {"tagger": _RECURRENT, "segmenter": _RECURRENT, "classifier": _CNN | {"label_smoothing": 0.0}}
BODIES["ranker"] = _CNN
_POOLED_RECURRENT = _RECURRENT | {"widths": None, "pool": "average"}
NETWORKS = {
    "tagger": ("tagger", {"layers": 2}),
    "segmenter": ("segmenter", {"arch": "gru"}),
    "cnn classifier": ("classifier", {"widths": (2, 3), "label_smoothing": 0.1, "class_weights": "balanced"}),
    "lstm classifier": ("classifier", _POOLED_RECURRENT),
    "ranker": ("ranker", {}),
}
FROM_THE_BASE = dict.fromkeys(["arch", "hidden", "embedding", "layers", "widths", "pool"])

FILLERS = ["the", "we", "saw", "then", "near", "and", "it", "was", "with", "our"]
NAMES = {"PER": ["Ann", "Bob", "Zoé", "Ann Lee", "Bob van Dam"], "LOC": ["Rome", "Oslo", "New York"]}
CHINESE_WORDS = ["我", "的", "在", "北京", "大学", "喜欢", "天气", "图书馆", "计算机", "研究"]
TOPICS = {"food": ["bread", "soup", "rice"], "sport": ["goal", "race", "team"], "sky": ["rain", "sun", "fog"]}
CHINESE_TOPICS = {"饮食": ["米饭", "面条"], "体育": ["足球", "游泳"], "天空": ["下雨", "太阳"]}


def each_network(test):
    return pytest.mark.parametrize(("task", "network"), NETWORKS.values(), ids=NETWORKS)(test)


def sentences(count: int, seed: int = 0, names=NAMES) -> list[tuple[list[str], list[str]]]:
    """Names among fillers, in BIO."""
    generator, found = random.Random(seed), []
    for _ in range(count):
        tokens, tags = [], []
        for label in generator.choices(list(names), k=generator.randint(1, 2)):
            gap, name = generator.choices(FILLERS, k=generator.randint(0, 2)), generator.choice(names[label])
            tokens += [*gap, *name.split(), generator.choice(FILLERS)]
            tags += ["O"] * len(gap) + [f"B-{label}"] + [f"I-{label}"] * name.count(" ") + ["O"]
        found.append((tokens, tags))
    return found


def segmented(count: int, seed: int = 0) -> list[list[str]]:
    generator = random.Random(seed)
    return [generator.choices(CHINESE_WORDS, k=generator.randint(2, 6)) for _ in range(count)]


def _around(word: str, generator: random.Random, chinese: bool) -> str:
    words = [word, *generator.choices(CHINESE_WORDS if chinese else FILLERS, k=generator.randint(3, 6))]
    generator.shuffle(words)
    return ("" if chinese else " ").join(words)


def classified(count: int, seed: int = 0, topics=TOPICS) -> list[tuple[str, str]]:
    """One word of each text tells its topic."""
    generator = random.Random(seed)
    return [
        (_around(generator.choice(topics[label]), generator, topics is CHINESE_TOPICS), label)
        for label in generator.choices(list(topics), k=count)
    ]


def judged(count: int, seed: int = 0, topics=TOPICS) -> list[tuple[str, str, int]]:
    """The right candidate has the query's word, and does not deny it. Overlap alone cannot tell which."""
    generator, chinese = random.Random(seed), topics is CHINESE_TOPICS
    words, denial = [word for own in topics.values() for word in own], "没有" if chinese else "never "
    queries = {}
    while len(queries) < count // 3:
        word, other = generator.sample(words, 2)
        queries[word + ("呢" if chinese else " ") + str(generator.randrange(1000)) + "?"] = word, other
    return [
        (query, _around(candidate, generator, chinese), int(candidate == word))
        for query, (word, other) in queries.items()
        for candidate in (word, denial + word, other)
    ]


def examples(task: str, count: int = 60, seed: int = 0) -> list:
    makers = {"tagger": sentences, "segmenter": segmented, "classifier": classified, "ranker": judged}
    return makers[task](count, seed)


def write(path: Path, text: str) -> Path:
    path.write_text(text, encoding="utf-8")
    return path


def write_data(path: Path, task: str, items: list) -> Path:
    if task == "tagger":
        blocks = ("".join(f"{token}\t{tag}\n" for token, tag in zip(*item, strict=True)) for item in items)
        return write(path, "\n".join(blocks))
    if task == "segmenter":
        return write(path, "".join(" ".join(words) + "\n" for words in items))
    header = ("text", "label") if task == "classifier" else ("query", "candidate", "label")
    return write(path, "".join("\t".join(map(str, row)) + "\n" for row in [header, *items]))


def as_input(task: str, item) -> str:
    """The line that `predict` takes."""
    if task == "tagger":
        return " ".join(item[0])
    return "".join(item) if task == "segmenter" else "\t".join(item[:-1])


def tiny(task: str, **changes) -> dict:
    """A change to None leaves the setting out."""
    return {name: value for name, value in (TINY | BODIES[task] | changes).items() if value is not None}


def noisy(task: str, network: dict) -> dict:
    """With all that is random or carries state from step to step."""
    noise = {"dropout": 0.2, "feature_dropout": 0.2, "optimizer": "muon", "average": 0.3}
    return network | noise | ({} if tiny(task, **network)["arch"] == "cnn" else {"weight_dropout": 0.2})


def train(task: str, data, out: Path, **changes):
    return seqsmith.train(task, data, out=out, **tiny(task, **changes))


def crash_at(last: int, task: str, data, out: Path, **changes) -> None:
    def crash(stepper, step):
        if step == last:
            raise Crash

    with after_each_step(crash), pytest.raises(Crash):
        train(task, data, out, **changes)


def make_task(task: str, data, target: str = "cpu", valid=None, **changes):
    given = tiny(task, **changes)
    settings = build(find_task(task).settings, given)
    job = Job(task, as_source(data), valid and as_source(valid), Path("unused"), given, False, 0.0)
    dataset = resolve_name(find_task(task).dataset)(job, settings, lambda done, total: None)
    settings = dataset.recipe(settings, Resources(torch.device("cpu"), 1, None))
    torch.manual_seed(0)
    return dataset.task(settings, torch.device(target)), settings


def flags(task: str, **changes) -> list[str]:
    words = []
    for name, value in tiny(task, **{"quiet": None} | changes).items():
        words += [flag(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return words


class Done(NamedTuple):
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[str]:
        return self.stdout.split("\n")[:-1]

    @property
    def json(self) -> list:
        return list(map(json.loads, self.lines))


def run(*arguments, stdin: str = "", status: int = 0, **changes) -> Done:
    """The command line in this process, which spares loading PyTorch. `train` gets the tiny settings."""
    words = list(map(str, arguments))
    if words[0] == "train":
        words[2:2] = flags(words[1], **changes)
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["seqsmith", *words]),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode())))),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    assert code == status, stderr.getvalue()
    return Done(stdout.getvalue(), stderr.getvalue())
