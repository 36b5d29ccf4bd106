"""A FAQ beside TF-IDF, and a search of many candidates beside NumPy's product."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import seqsmith
from benchmarks.harness import interleave, per_second, print_table, ratio, run_command
from benchmarks.labelling_rivals import tfidf
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.ranker.corpus import read_judgements

_CANDIDATES, _QUERIES, _WIDTH = 100_000, 200, 64


def quality(data: Path, runs: Path) -> None:
    faq, test = (data / "covid_faq" / f"{name}.csv" for name in ("faq", "test"))
    stored, asked = (read_judgements([path])[0] for path in (faq, test))

    def rows() -> Iterator[list[object]]:
        for side, name in enumerate(("questions", "answers")):
            vectors = tfidf().fit(texts := [own[side] for own in stored])
            cosines = vectors.transform([own.query for own in asked]) @ vectors.transform(texts).T
            found = cosines.toarray().argmax(axis=1).tolist()
            right = statistics.mean(
                stored[row].candidate == own.candidate for row, own in zip(found, asked, strict=True)
            )
            yield [f"TF-IDF, against the {name}", "", f"{100 * right:.1f}", "", ""]
        for seed in range(3):
            run = runs / f"covid-{seed}"
            seconds = run_command(
                "train", "ranker", faq, "--out", run, "--seed", seed, "--restart", "--quiet"
            )
            scores = seqsmith.load(run).evaluate(test, candidates=faq)
            figures = scores["top_1_accuracy"], scores["top_3_accuracy"], 100 * scores["calibration_error"]
            yield [f"Seed {seed}", f"{seconds:.0f}", *(f"{own:.1f}" for own in figures)]

    print_table(
        "The COVID FAQ",
        ["Model", "Seconds", "Right at rank one", "In the top three", "Calibration error"],
        rows(),
    )


def speed(data: Path, runs: Path, rounds: int) -> None:
    """Uses the model that `quality` has left in `runs`. The candidates are sentences of other data sets."""
    files = [*sorted((data / "goemotions").glob("*.jsonl")), *sorted((data / "banking77").glob("*.csv"))]
    texts = [own.text for path in files for own in read_classified([path], multi_label=True)[0]]
    for path in (*sorted((data / "multi30k").glob("train*.en")), data / "snips" / "train" / "seq.in"):
        texts += path.read_text("utf-8").splitlines()
    generator = np.random.default_rng(0)
    texts = generator.permutation(np.array(list(dict.fromkeys(texts)), object)).tolist()
    answers, queries = texts[:_CANDIDATES], texts[_CANDIDATES:][:_QUERIES]
    assert len(queries) == _QUERIES
    matrix, vectors = (generator.random((count, _WIDTH), np.float32) for count in (_CANDIDATES, _QUERIES))
    model, columns = seqsmith.load(runs / "covid-0", threads=1), np.asfortranarray(matrix)

    def row(name: str, candidates: list) -> list[object]:
        index = model.index(candidates)
        work = {
            "ours": lambda: [index.top(query) for query in queries],
            "by rows": lambda: [(matrix @ own)[0] for own in vectors],
            "by columns": lambda: [(columns @ own)[0] for own in vectors],
        }
        with threadpool_limits(1):
            speeds = interleave({key: per_second(_QUERIES, own) for key, own in work.items()}, rounds)
        ours, theirs = speeds.pop("ours"), max(speeds.values(), key=statistics.median)
        same = statistics.mean(
            index.top(own, 1)[0].number == index.top(own, _CANDIDATES)[0].number for own in queries
        )
        return [
            name,
            *(f"{1e3 / statistics.median(own):.2f}" for own in (ours, theirs)),
            ratio(theirs, ours),
            f"{same:.1%}",
        ]

    kinds = {"Answers alone": answers, "Each with a question": list(zip(answers[::-1], answers, strict=True))}
    header = [
        "Candidates",
        "A query, ms",
        "NumPy's product, ms",
        "Time over NumPy's",
        "Same best as a full scan",
    ]
    print_table(f"{_CANDIDATES:,} candidates, one thread", header, (row(*own) for own in kinds.items()))
