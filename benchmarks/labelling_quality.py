"""What the labelling defaults reach on test splits, through the real command line, beside their rivals."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from seqeval.metrics import f1_score

import seqsmith
from benchmarks import labelling_rivals
from benchmarks.harness import (
    TRAINED,
    fastest,
    in_int8,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    run_command,
)
from benchmarks.labelling_rivals import Rival
from benchmarks.labelling_sets import NAMES, DataSet, data_set, train_labelling
from benchmarks.labelling_speed import inputs_of, settings_for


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
    models = {"": run}
    if own.task == "classifier":
        models[", `--arch linear`"] = linear = run.with_name(f"{run.name}-linear")
        valid = [word for path in own.dev for word in ("--valid", path)]
        run_command("train", own.task, *own.train, *valid, "--out", linear, "--arch", "linear", "--quiet")
    work = {"rival": lambda: list(map(rival.predict, theirs))}
    work |= {"rival, all": partial(rival.predict_all, theirs)} if rival.predict_all else {}
    for remark, folder in models.items():
        model = in_int8(folder)
        work["ours"] = partial(model.predict, inputs, **settings_for(own.task))
        interleave(work, 1)  # to warm up
        speeds = interleave({key: per_second(len(inputs), each) for key, each in work.items()}, rounds)
        baseline = fastest(speeds, "rival")
        beside = median(baseline), _shown(own.score(model), own), median(speeds["ours"])
        yield [name + remark, label, *figures, *beside, ratio(speeds["ours"], baseline)]


def rivals(data: Path, runs: Path, rounds: int) -> None:
    """Uses the models that `quality` has left in `runs`."""

    def rows() -> Iterator[list[object]]:
        for name in NAMES:
            with tempfile.TemporaryDirectory() as scratch:
                yield from _beside_rival(name, data_set(name, data, runs), runs / name, Path(scratch), rounds)

    header = ["Data", "Rival", "Its score", "Its training, s", "Its file, MB", "Its texts/s"]
    print_table("Rivals, one thread", [*header, "Seqsmith's score, int8", "Texts/s", "Ratio"], rows())
