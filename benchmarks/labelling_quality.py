"""What the labelling defaults reach on test splits, through the real command line, beside their rivals."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from seqeval.metrics import f1_score

import seqsmith
from benchmarks import labelling_rivals
from benchmarks.harness import (
    TRAINED,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    run_command,
)
from benchmarks.labelling_rivals import Rival
from benchmarks.labelling_sets import NAMES, DataSet, data_set, train_labelling
from benchmarks.labelling_speed import inputs_of

_NARROWER = (32, 64, 128)


def _shown(score: float, data: DataSet) -> str:
    return f"{score:.4f}" if data.metric == "map" else f"{score:.2f}"


def quality(data: Path, runs: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for name in NAMES:
            own, run, small = data_set(name, data, runs), runs / name, runs / f"{name}-int8.safetensors"
            trained = train_labelling(run, "120s", own)
            seqsmith.export(run, small, int8=True)
            scores = [_shown(own.score(seqsmith.load(model)), own) for model in (run, small)]
            yield [f"{name}, {own.metric}", *trained, *scores, f"{small.stat().st_size / 1e6:.2f}"]

    header = ["Data", *TRAINED, "Score", "In int8", "Int8 file, MB"]
    print_table("Labelling, `--time 120s`", header, rows())


def _score(own: DataSet, examples: Sequence, rival: Rival) -> float:
    """By seqeval, or by plain counting."""
    if own.task == "classifier":
        return 100 * sum(rival.predict(each.text) in each.labels for each in examples) / len(examples)
    wanted, found = [each.tags for each in examples], [rival.predict(each.tokens) for each in examples]
    if own.metric == "accuracy":
        flat = list(zip(itertools.chain(*wanted), itertools.chain(*found), strict=True))
        return 100 * sum(a == b for a, b in flat) / len(flat)
    if own.task == "segmenter":
        wanted, found = (
            [[f"{tag.replace('M', 'I')}-word" for tag in tags] for tags in side] for side in (wanted, found)
        )
    return 100 * f1_score(wanted, found)


def _in_int8(run: Path) -> Any:
    model = seqsmith.load(run, threads=1)
    return type(model)(model.file.to_int8(), threads=1)


def _smallest_as_good(own: DataSet, run: Path, wanted: float) -> tuple[str, Path]:
    """The narrowest classifier that reaches this accuracy on the development split."""
    for hidden in _NARROWER:
        flags = ["--hidden", hidden, "--embedding", 64]
        valid = [word for path in own.dev for word in ("--valid", path)]
        if not (small := run.with_name(f"{run.name}-{hidden}")).exists():
            run_command(
                "train",
                own.task,
                *own.train,
                *valid,
                "--out",
                small,
                "--time",
                "120s",
                "--quiet",
                *flags,
            )
        if _in_int8(small).evaluate(own.dev)[own.metric] >= wanted - 1e-6:
            return f", `{' '.join(map(str, flags))}`", small
    return ", with none narrower as good", run


def _beside_rival(name: str, own: DataSet, run: Path, scratch: Path, rounds: int) -> Iterator[list[object]]:
    train, dev, test = map(own.read, (own.train, own.dev, own.test))
    if own.task == "ranker":
        grid = itertools.product((0.6, 1.2, 2.0), (0.25, 0.5, 0.75))
        chosen = max(grid, key=lambda setting: labelling_rivals.bm25_map(dev, train, *setting))
        yield [name, "BM25", _shown(labelling_rivals.bm25_map(test, train, *chosen), own), *[""] * 6]
        return
    on_dev, inputs = partial(_score, own, dev), inputs_of(own.task, test)
    if own.task == "classifier":
        label, theirs = "fastText", inputs
        rival = labelling_rivals.fasttext([(each.text, each.labels[0]) for each in train], on_dev, scratch)
    else:
        label, theirs = "python-crfsuite", [each.tokens for each in test]
        rival = labelling_rivals.crfsuite([each[:2] for each in train], own.task == "tagger", on_dev, scratch)
    figures = _shown(_score(own, test, rival), own), f"{rival.seconds:.1f}", f"{rival.megabytes:.1f}"
    narrow = [_smallest_as_good(own, run, on_dev(rival))] if own.task == "classifier" else []
    for remark, folder in [("", run), *narrow]:
        model = _in_int8(folder)
        work = {"rival": lambda: list(map(rival.predict, theirs)), "ours": partial(model.predict, inputs)}
        interleave(work, 1)  # to warm up
        speeds = interleave({key: per_second(len(inputs), each) for key, each in work.items()}, rounds)
        beside = median(speeds["rival"]), _shown(own.score(model), own), median(speeds["ours"])
        yield [name + remark, label, *figures, *beside, ratio(speeds["ours"], speeds["rival"])]


def rivals(data: Path, runs: Path, rounds: int) -> None:
    """Uses the models that `quality` has left in `runs`."""

    def rows() -> Iterator[list[object]]:
        for name in NAMES:
            with tempfile.TemporaryDirectory() as scratch:
                yield from _beside_rival(name, data_set(name, data, runs), runs / name, Path(scratch), rounds)

    header = ["Data", "Rival", "Its score", "Its training, s", "Its file, MB", "Its texts/s"]
    print_table("Rivals, one thread", [*header, "Seqsmith's score, int8", "Texts/s", "Ratio"], rows())
