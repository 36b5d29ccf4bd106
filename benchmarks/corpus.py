"""Preparing large corpora: time against size, and private memory. Linux only; needs 4 GB of disk."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import SEQSMITH, print_table, records, shakespeare, status_megabytes

_STEPS = 50


def _train(text: Path, folder: Path) -> tuple[float, float]:
    """Seconds from start to exit, and peak private memory. The memory-mapped cache is not private."""
    shape = ["--hidden", "64", "--batch", "32", "--window", "32", "--valid-symbols", "20000"]
    command = [
        *SEQSMITH,
        "train",
        "lm",
        str(text),
        "--out",
        str(folder / "run"),
        "--steps",
        str(_STEPS),
        *shape,
    ]
    began, peak = time.perf_counter(), 0.0
    environment = os.environ | {"SEQSMITH_CACHE": str(folder / "cache")}
    with subprocess.Popen([*command, "--restart", "--quiet"], env=environment) as process:
        while process.poll() is None:
            peak = max(peak, status_megabytes("RssAnon", process.pid))
            time.sleep(0.02)
    assert process.returncode == 0
    assert records(folder / "run", "valid_loss")[-1]["step"] == _STEPS
    return time.perf_counter() - began, peak


def _rows(piece: bytes) -> Iterator[list[str]]:
    for megabytes in (100, 300, 1000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with (folder / "text.txt").open("wb") as file:
                file.writelines(piece for _ in range(round(megabytes * 1e6 / len(piece))))
            (first, peak), (again, _) = (_train(folder / "text.txt", folder) for _ in range(2))
        yield [
            f"{megabytes:,}",
            f"{first - again:.1f}",
            f"{megabytes / (first - again):.0f}",
            f"{again:.1f}",
            f"{peak:.0f}",
        ]


def run(data: Path) -> None:
    header = [
        "Corpus, MB",
        "Preparation, s",
        "MB/s",
        f"{_STEPS} steps from the cache, s",
        "Peak private memory, MB",
    ]
    print_table("Large corpora", header, _rows(shakespeare(data).read_bytes()))
