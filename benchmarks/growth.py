"""Training on many examples: time to prepare, and memory. Linux only; needs 3 GB of disk."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from benchmarks.harness import SEQSMITH, print_table, status_megabytes
from benchmarks.scaling import copies
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.tagger.corpus import read_tagged

_EXAMPLES = {"classifier": 500_000, "seq2seq": 500_000, "tagger": 200_000}
_STEPS = 10


def write_examples(task: str, count: int, data: Path, folder: Path) -> Path:
    """Copies of a corpus. Each has first words of its own, so the vocabulary keeps growing."""
    if task == "classifier":
        texts, _ = read_classified([data / "banking77" / "train.csv"])
        name, examples = "rows.tsv", [f"\0{text}\t{labels[0]}\n" for text, labels, _ in texts]
    elif task == "seq2seq":
        pairs = read_pairs([data / "cmudict" / "train.tsv"]).items
        name, examples = "pairs.tsv", [f"\0{pair.source}\t{pair.target}\n" for pair in pairs]
    else:
        sentences = read_tagged([data / "wnut17" / "wnut17train.conll"]).items
        columns = ("".join(map("{}\t{}\n".format, tokens, tags)) for tokens, tags, _ in sentences)
        name, examples = "sentences.conll", [f"\0{each}\n" for each in columns]
    with (folder / name).open("w", encoding="utf-8") as file:
        file.writelines(copies(examples, count))
    return folder / name


def _when_prepared(output: IO[str]) -> float:
    """Training describes its data as soon as that is encoded."""
    return min(time.perf_counter() for line in output if line.startswith("training on"))


def train(task: str, examples: Path, folder: Path) -> list[float]:
    """Seconds until the data is prepared and until the exit; peak resident and peak private megabytes."""
    flags = ["--out", str(folder / "run"), "--steps", str(_STEPS), "--device", "cpu"]
    environment = os.environ | {"SEQSMITH_CACHE": str(folder / "cache"), "PYTHONUNBUFFERED": "1"}
    began, resident, private = time.perf_counter(), 0.0, 0.0
    with (
        subprocess.Popen(
            [*SEQSMITH, "train", task, str(examples), *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=environment,
        ) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        prepared = pool.submit(_when_prepared, process.stdout)
        while process.poll() is None:
            resident = max(resident, status_megabytes("VmHWM", process.pid))
            private = max(private, status_megabytes("RssAnon", process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{process.args} ended with status {process.returncode}")
    return [prepared.result() - began, time.perf_counter() - began, resident, private]


def _rows(data: Path, tasks: Sequence[str], scales: Sequence[int]) -> Iterator[list[str]]:
    for task in tasks:
        for count in (_EXAMPLES[task] * scale for scale in scales):
            with tempfile.TemporaryDirectory() as name:
                examples = write_examples(task, count, data, Path(name))
                figures = [count, examples.stat().st_size / 1e6, *train(task, examples, Path(name))]
            yield [task, *(f"{figure:,.0f}" for figure in figures)]


def run(data: Path, tasks: Sequence[str] = tuple(_EXAMPLES), scales: Sequence[int] = (1, 10)) -> None:
    times = ["Start to prepared, s", "Start to exit, s"]
    header = ["Task", "Examples", "File, MB", *times, "Peak resident, MB", "Peak private, MB"]
    print_table(
        f"Many examples: {_STEPS} steps with the default settings", header, _rows(data, tasks, scales)
    )
