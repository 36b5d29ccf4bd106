"""Pronunciation and inflection with the default settings, beside Phonetisaurus and Yoyodyne."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import seqsmith
from benchmarks.harness import (
    TRAINED,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    run_command,
    train_timed,
)
from benchmarks.seq2seq_quality import g2p_files
from benchmarks.stock_transducers import YOYODYNE_NETWORKS, Phonetisaurus, yoyodyne

_SCORED = ["Wrong, %", "Wrong symbols, %", "Mean probability", "Wrong in int8, %", "Int8 file, MB"]
_train = partial(train_timed, "seq2seq", "{members} of {encoder_layers}+{layers}×{hidden}")


def _small(run: Path) -> Path:
    seqsmith.export(run, small := run.with_name(f"{run.name}-int8.safetensors"), int8=True)
    return small


def _scored(run: Path, test: Path) -> list[str]:
    small = _small(run)
    full, rounded = (seqsmith.load(own).evaluate(test, n_best=1) for own in (run, small))
    errors = [
        full["sequence_error"],
        full["token_error"],
        full["mean_probability"],
        rounded["sequence_error"],
    ]
    return [
        f"{own:.{3 if place == 2 else 2}f}" for place, own in enumerate([*errors, small.stat().st_size / 1e6])
    ]


def _variants(path: Path) -> dict[str, set[str]]:
    found = defaultdict(set)
    for word, phones in (line.split("\t") for line in path.read_text().splitlines()):
        found[word].add(phones)
    return found


def _predictor(model: Path, words: list[str]) -> partial[object]:
    return partial(seqsmith.load(model, threads=1).predict, words)


def cmudict(data: Path, runs: Path, rounds: int, python: Path | None) -> None:
    train, dev, test = (data / "cmudict" / f"{split}.tsv" for split in ("train", "dev", "test"))
    folders = {budget: runs / f"cmudict-{budget}" for budget in ("2m", "10m")}
    rows = (
        [budget, *_train(run, budget, [train], [dev]), *_scored(run, test)] for budget, run in folders.items()
    )
    print_table("CMUdict", ["`--time`", *TRAINED, *_SCORED], rows)
    if not python:
        return
    wanted, peer = _variants(test), Phonetisaurus(python, train, runs)
    (words := runs / "words.txt").write_text("".join(f"{word}\n" for word in wanted))
    (first := runs / "word.txt").write_text(next(iter(wanted)))

    def seconds(path: Path) -> float:
        began = time.perf_counter()
        peer.predict(path)
        return time.perf_counter() - began

    # Its time to load, which is that for one word, is not counted.
    contenders = {"Phonetisaurus": lambda: len(wanted) / (seconds(words) - seconds(first))}
    contenders |= {
        budget: per_second(len(wanted), _predictor(_small(run), list(wanted)))
        for budget, run in folders.items()
    }
    speeds, found = interleave(contenders, rounds), peer.predict(words)
    wrong = statistics.mean(100 * (found.get(word) not in own) for word, own in wanted.items())
    size = peer.model.stat().st_size / 1e6
    title = f"One thread. Phonetisaurus: {peer.seconds:.0f} s of training, {size:.1f} MB, {wrong:.2f}% wrong"
    rows = ([name, median(own), ratio(own, speeds["Phonetisaurus"])] for name, own in speeds.items())
    print_table(title, ["", "Words/s", "Ratio"], rows)


def _languages(title: str, budget: str, files: dict[str, list[Path]], runs: Path) -> None:
    rows = (
        [name, *_train(runs / name, budget, [train], [dev]), *_scored(runs / name, test)]
        for name, (train, dev, test) in files.items()
    )
    print_table(f"{title}, `--time {budget}`", ["Language", *TRAINED, *_SCORED], rows)


def g2p(data: Path, runs: Path) -> None:
    _languages(
        "G2P from 3,600 words", "180s", {name: g2p_files(data, name) for name in ("kor", "fre", "hun")}, runs
    )


def g2p_low(data: Path, runs: Path) -> None:
    files = {
        name: [data / "g2p_low" / f"{name}_{split}.tsv" for split in ("train", "dev", "test")]
        for name in ("ady", "gre", "ice", "ita", "rum")
    }
    _languages("G2P from 800 words", "60s", files, runs)


def inflection(data: Path, runs: Path, python: Path | None) -> None:
    files = {
        f"{name}-{size}": [
            data / "inflection" / f"{name}-{split}.tsv" for split in (f"train-{size}", "dev", "test")
        ]
        for size in ("medium", "low")
        for name in ("spanish", "finnish", "arabic")
    }
    _languages("Inflection", "30s", files, runs)

    def peers(python: Path) -> Iterator[list[object]]:
        """The first set's development split chooses the network for the others."""
        networks = list(YOYODYNE_NETWORKS)
        for name, own in files.items():
            right = {each: yoyodyne(python, each, *own, runs / f"{each}-{name}", 300) for each in networks}
            networks = [max(right, key=lambda each: right[each][0])]
            yield from ([name, each, *(f"{100 - share:.1f}" for share in right[each])] for each in right)

    if python:
        print_table("Yoyodyne, 300 s", ["Set", "Network", "Wrong on dev, %", "Wrong, %"], peers(python))


def distillation(data: Path, runs: Path, rounds: int) -> None:
    """The teacher is the Korean model of the part `g2p`, and answers made-up words."""
    train, dev, test = g2p_files(data, "kor")
    small = [
        "--valid",
        dev,
        "--time",
        "60s",
        "--members",
        1,
        "--hidden",
        96,
        "--encoder-layers",
        1,
        "--ngrams",
        0,
    ]
    for name, flags in {"alone": [], "student": ["--teacher", runs / "kor"]}.items():
        run_command("train", "seq2seq", train, "--out", runs / f"kor-{name}", *small, *flags, "--quiet")
    words, folders = list(_variants(train)), [runs / name for name in ("kor", "kor-alone", "kor-student")]
    speeds = interleave(
        {own.name: per_second(len(words), _predictor(_small(own), words)) for own in folders}, rounds
    )
    rows = ([own.name, *_scored(own, test), ratio(speeds[own.name], speeds["kor"])] for own in folders)
    print_table("Distillation", ["Model", *_SCORED, "Speed in int8"], rows)
