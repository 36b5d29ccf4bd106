"""Classifiers beside scikit-learn and fastText: on many labels, on few rows, and on several labels a text."""

import csv
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import seqsmith
from benchmarks import labelling_rivals
from benchmarks.harness import (
    fastest,
    in_int8,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    run_command,
    spread,
)
from benchmarks.labelling_rivals import Labelled, Rival, tfidf
from seqsmith.tasks.classifier.corpus import read_classified

_RUNS = {"10s": ["--time", "10s"], "60s": ["--time", "60s"], "linear": ["--arch", "linear"]}
DRAWS = 5


def read_labelled(path: Path) -> Labelled:
    return [(own.text, own.labels[0]) for own in read_classified([path])[0]]


def banking_files(data: Path) -> list[Path]:
    return [data / "banking77" / f"{split}.csv" for split in ("train", "test")]


def write_few(train: Path, folder: Path, seed: int) -> Path:
    """Ten random rows of each label."""
    examples, path = read_labelled(train), folder / f"few-{seed}.csv"
    shuffled = random.Random(seed).sample(examples, len(examples))
    groups = ([own for own in shuffled if own[1] == label] for label in sorted({own[1] for own in examples}))
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *(own for group in groups for own in group[:10])])
    return path


def _accuracy(found: Sequence[str], wanted: Labelled) -> float:
    return 100 * statistics.mean(own == label for own, (_, label) in zip(found, wanted, strict=True))


def _svm(train: Labelled, test: Labelled) -> tuple[float, float]:
    """Its accuracy, and its seconds of training."""
    began = time.perf_counter()
    model = tfidf(LinearSVC()).fit(*zip(*train, strict=True))
    seconds = time.perf_counter() - began
    return _accuracy(model.predict([text for text, _ in test]).tolist(), test), seconds


def banking77(data: Path, runs: Path, rounds: int) -> None:
    files = banking_files(data)
    train, test = map(read_labelled, files)
    texts, dev = [text for text, _ in test], train[::10]

    def score(examples: Labelled, rival: Rival) -> float:
        return _accuracy([rival.predict(text) for text, _ in examples], examples)

    def rows() -> Iterator[list[object]]:
        accuracy, seconds = _svm(train, test)
        yield ["TF-IDF and a linear SVM", f"{seconds:.1f}", f"{accuracy:.2f}", *[""] * 5]
        rest = [own for place, own in enumerate(train) if place % 10]
        rival = labelling_rivals.fasttext(rest, partial(score, dev), runs, train)
        work = {
            "fastText": lambda: list(map(rival.predict, texts)),
            "fastText, all": partial(rival.predict_all, texts),
        }
        found = {}
        for name, flags in _RUNS.items():
            run = runs / f"banking77-{name}"
            seconds = run_command(
                "train", "classifier", files[0], "--out", run, *flags, "--restart", "--quiet"
            )
            scores, model = seqsmith.load(run).evaluate(files[1]), in_int8(run)
            figures = (
                scores["accuracy"],
                100 * scores["calibration_error"],
                model.evaluate(files[1])["accuracy"],
            )
            found[name] = [
                f"`{' '.join(flags)}`",
                f"{seconds:.1f}",
                *(f"{own:.2f}" for own in figures),
                model.info()["arch"],
            ]
            work[name] = partial(model.predict, texts)
        interleave(work, 1)  # to warm up
        speeds = interleave({name: per_second(len(texts), own) for name, own in work.items()}, rounds)
        theirs = fastest(speeds, "fastText")
        yield [
            "fastText",
            f"{rival.seconds:.1f}",
            f"{score(test, rival):.2f}",
            "",
            "",
            "",
            median(theirs),
            "",
        ]
        yield from (
            [*cells, median(speeds[name]), ratio(speeds[name], theirs)] for name, cells in found.items()
        )

    header = [
        "Model",
        "Training, s",
        "Accuracy",
        "Calibration error",
        "In int8",
        "Network",
        "Texts/s",
        "Ratio",
    ]
    print_table("Banking77", header, rows())


def few_rows(data: Path, runs: Path) -> None:
    (train, test), run = banking_files(data), runs / "few"

    def draw(seed: int) -> list[float]:
        path = write_few(train, runs, seed)
        seconds = run_command("train", "classifier", path, "--out", run, "--restart", "--quiet")
        model = seqsmith.load(run)
        estimate = model.info()["metrics"]["accuracy"]
        return [
            _svm(read_labelled(path), read_labelled(test))[0],
            model.evaluate(test)["accuracy"],
            estimate,
            seconds,
        ]

    columns = zip(*map(draw, range(DRAWS)), strict=True)
    row = list(map(spread, columns))
    header = ["TF-IDF", "Seqsmith", "Its cross-validated estimate", "Start to exit, s"]
    print_table(f"Banking77, ten rows a label, {DRAWS} draws", header, [row])


def goemotions(data: Path, runs: Path) -> None:
    files = [data / "goemotions" / f"{split}.jsonl" for split in ("train", "dev", "test")]
    splits = [read_classified([path], multi_label=True)[0] for path in files]
    texts = [[own.text for own in split] for split in splits]
    marker = MultiLabelBinarizer().fit(own.labels for own in splits[0])
    truths = [marker.transform(own.labels for own in split) for split in splits]

    def row(name: str, seconds: float, found: np.ndarray) -> list[str]:
        scores = (100 * f1_score(truths[2], found, average=own) for own in ("macro", "micro"))
        return [name, f"{seconds:.0f}", *(f"{own:.2f}" for own in scores)]

    def threshold(wanted: np.ndarray, scores: np.ndarray) -> float:
        precision, recall, thresholds = precision_recall_curve(wanted, scores)
        return thresholds[(precision * recall / (precision + recall + 1e-12))[:-1].argmax()]

    def fit(cost: float) -> tuple[float, float, np.ndarray]:
        began = time.perf_counter()
        model = tfidf(OneVsRestClassifier(LinearSVC(C=cost))).fit(texts[0], truths[0])
        seconds, (dev, test) = time.perf_counter() - began, map(model.decision_function, texts[1:])
        thresholds = np.array(list(map(threshold, truths[1].T, dev.T)))
        return f1_score(truths[1], dev >= thresholds, average="macro"), seconds, test >= thresholds

    def rows() -> Iterator[list[str]]:
        yield row("TF-IDF and linear SVMs", *max(map(fit, (0.03, 0.1, 0.3)), key=lambda own: own[0])[1:])
        for flags in (["--time", "120s"], ["--arch", "linear"]):
            run = runs / f"goemotions-{flags[1]}"
            seconds = run_command(
                "train",
                "classifier",
                files[0],
                "--valid",
                files[1],
                "--out",
                run,
                *flags,
                "--restart",
                "--quiet",
            )
            found = marker.transform(own.output for own in seqsmith.load(run).predict(texts[2]))
            yield row(f"`{' '.join(flags)}`", seconds, found)

    print_table("GoEmotions", ["Model", "Training, s", "Macro F1", "Micro F1"], rows())
