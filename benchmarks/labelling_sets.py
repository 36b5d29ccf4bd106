"""The data sets of taggers, segmenters, classifiers and rankers, and how to train on them."""

from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import train_timed
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.ranker.corpus import read_judgements
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.tagger.corpus import read_tagged

NAMES = ("partut", "gsd", "slots", "wnut17", "intents", "trec", "trecqa")
_SPLITS = ("train", "dev", "test")


class DataSet(NamedTuple):
    task: str
    metric: str
    train: list[Path]
    dev: list[Path]
    test: list[Path]

    def read(self, files: list[Path]) -> list:
        if self.task == "tagger":
            return read_tagged(files).items
        if self.task == "segmenter":
            return read_segmented(files, None).items
        reader = read_classified if self.task == "classifier" else read_judgements
        return reader(files, None)[0]

    def score(self, model: Any) -> float:
        return model.evaluate(self.test)[self.metric]


def _trec(folder: Path, scratch: Path) -> list[list[Path]]:
    """As tables of the six coarse labels. It has no development split, so every tenth question is one."""
    train, test = (
        [f"{line.split(' ', 1)[1]}\t{line.split(':')[0]}\n" for line in text.split("\n") if line]
        for text in ((folder / f"TREC.{split}").read_text("cp1252") for split in ("train", "test"))
    )
    parts = [row for place, row in enumerate(train) if place % 10], train[::10], test
    paths = [scratch / f"trec-{split}.tsv" for split in _SPLITS]
    for path, rows in zip(paths, parts, strict=True):
        path.write_text("text\tlabel\n" + "".join(rows), "utf-8")
    return [[path] for path in paths]


def data_set(name: str, data: Path, scratch: Path) -> DataSet:
    def each(*patterns: str, splits: tuple[str, ...] = _SPLITS) -> list[list[Path]]:
        return [[data / pattern.format(split) for pattern in patterns] for split in splits]

    snips = "train", "valid", "test"
    wnut = "wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"
    if name == "trec":
        return DataSet("classifier", "accuracy", *_trec(data / "trec", scratch))
    return {
        "partut": DataSet("tagger", "accuracy", *each("ud_en_partut/en_partut-ud-{}.conllu")),
        "gsd": DataSet("segmenter", "f1", *each("ud_zh_gsd/zh-ud-{}.conllu")),
        "slots": DataSet("tagger", "f1", *each("snips/{}/seq.in", "snips/{}/seq.out", splits=snips)),
        "wnut17": DataSet("tagger", "f1", *each("wnut17/{}", splits=wnut)),
        "intents": DataSet(
            "classifier", "accuracy", *each("snips/{}/seq.in", "snips/{}/label", splits=snips)
        ),
        "trecqa": DataSet("ranker", "map", *each("trecqa/{}.csv")),
    }[name]


def train_labelling(run: Path, budget: str, data: DataSet, device: str = "cpu") -> list[str]:
    network = (
        "{arch} {layers}×{hidden}" if data.task in ("tagger", "segmenter") else "{arch} {widths}×{hidden}"
    )
    return train_timed(data.task, network, run, budget, data.train, data.dev, device)
