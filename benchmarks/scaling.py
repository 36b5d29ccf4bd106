"""Time and peak memory of each command, at a usual size and at ten times that. Linux only."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import SEQSMITH, print_table, shakespeare
from benchmarks.labelling_sets import data_set

TASKS = ("lm", "seq2seq", "tagger", "segmenter", "classifier", "ranker")
_SCALES = (1, 10)
_EXAMPLES, _LM_LINES, _EVALUATED, _CANDIDATES = 3_000, 40_000, 2_000, 2_000
_INPUTS = 8_000  # about as many lines as are held at once
_SOURCES = 500  # in place of _EVALUATED and _INPUTS: a search is far more work
_LINE, _GENERATED, _STEPS, _HIDDEN = 100_000, 50_000, 10, 128
# A child's peak begins at its parent's, so each command is started from a small process.
_WATCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Material(NamedTuple):
    suffix: str
    examples: list[str]  # each with its line end, and a NUL where a copy's mark goes
    inputs: list[str]


def measure(*arguments: object) -> Cost:
    """Of the real command line, from start to exit."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _WATCHER, *SEQSMITH, *map(str, arguments)],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def _material(task: str, data: Path, scratch: Path) -> Material:
    def lines(path: Path) -> list[str]:
        return [" ".join(line.split()) for line in path.read_text("utf-8").splitlines()]

    if task == "lm":
        text = lines(shakespeare(data))
        return Material("txt", [f"{line}\n" for line in text], text)
    if task == "seq2seq":
        pairs = list(zip(*(lines(data / "multi30k" / f"train.{side}") for side in ("de", "en")), strict=True))
        pairs = [pair for pair in pairs if all(pair)]
        return Material("tsv", [f"\0{de}\t{en}\n" for de, en in pairs], [de for de, _ in pairs])
    name = {"tagger": "slots", "segmenter": "gsd", "classifier": "intents", "ranker": "trecqa"}[task]
    chosen = data_set(name, data, scratch)
    items = chosen.read(chosen.train)
    if task == "tagger":
        columns = ("".join(map("{}\t{}\n".format, item.tokens, item.tags)) for item in items)
        return Material(
            "conll", [f"\0{each}\n" for each in columns], [" ".join(each.tokens) for each in items]
        )
    if task == "segmenter":
        spaced = (
            "".join(token.strip() + " " * (tag in "ES") for token, tag in zip(*item[:2], strict=True)).strip()
            for item in items
        )
        examples = [f"\0{text}\n" for text in spaced]
        return Material("txt", examples, ["".join(text[1:].split()) for text in examples])
    if task == "classifier":
        return Material(
            "tsv", [f"\0{each.text}\t{each.labels[0]}\n" for each in items], [each.text for each in items]
        )
    inputs = [f"{each.query}\t{each.candidate}" for each in items]
    return Material(
        "tsv", [f"\0{pair}\t{each.relevant:d}\n" for pair, each in zip(inputs, items, strict=True)], inputs
    )


def copies(examples: Sequence[str], count: int) -> Iterator[str]:
    """Each later copy has its number in its first word, so that no reader can merge it with the original."""
    for number, example in enumerate(islice(cycle(examples), count)):
        yield example.replace("\0", str(number // len(examples) or ""))


def _rows(task: str, data: Path, scratch: Path) -> Iterator[list[str]]:
    suffix, examples, inputs = _material(task, data, scratch)

    def file(text: str, ending: str = "txt") -> Path:
        path = scratch / f"input.{ending}"
        path.write_text(text, "utf-8")
        return path

    def row(command: str, usual: str, arguments: Callable[[int], Sequence[object]]) -> list[str]:
        small, large = (measure(*arguments(scale)) for scale in _SCALES)
        figures = [
            f"{small.seconds:.1f}",
            f"{large.seconds:.1f}",
            f"{small.megabytes:.0f}",
            f"{large.megabytes:.0f}",
        ]
        return [task, f"`{command}`", usual, *figures]

    def examples_of(count: int) -> Path:
        return file("".join(copies(examples, count)), suffix)

    def lines_of(texts: Sequence[str], count: int) -> Path:
        return file("".join(f"{text}\n" for text in islice(cycle(texts), count)))

    def long_line(scale: int) -> Path:
        query = inputs[0].split("\t")[0] + "\t" if task == "ranker" else ""
        text = " ".join(line.split("\t")[-1] for line in inputs)
        return file(query + "".join(islice(cycle(text), _LINE * scale)) + "\n")

    # The same layers and validation at both sizes, so that only the data and its vocabulary grow.
    valid = scratch / f"valid.{suffix}"
    valid.write_text("".join(copies(examples, 100)), "utf-8")
    training = ["--valid", valid, "--steps", _STEPS, "--hidden", _HIDDEN, "--device", "cpu", "--quiet"]
    training += ["--batch", 32, "--embedding", _HIDDEN, *["--arch", "transformer"] * (task == "seq2seq")]
    size = _LM_LINES if task == "lm" else _EXAMPLES
    amount = f"{size:,} {'lines' if task == 'lm' else 'examples'}"
    yield row("check", amount, lambda scale: ["check", task, examples_of(size * scale)])
    yield row(
        f"train --steps {_STEPS}",
        amount,
        lambda scale: ["train", task, examples_of(size * scale), "--out", scratch / f"run{scale}", *training],
    )
    model = scratch / "run1"
    # Ten steps teach no model when to stop, so each search runs to its limit.
    search = ["--max-length", 15] * (task == "seq2seq")
    tested, count = (_SOURCES, _SOURCES) if task == "seq2seq" else (_EVALUATED, _INPUTS)
    use = "score" if task == "lm" else "predict"
    yield row(
        "eval", f"{tested:,} examples", lambda scale: ["eval", model, examples_of(tested * scale), *search]
    )
    yield row(use, f"{count:,} lines", lambda scale: [use, model, lines_of(inputs, count * scale), *search])
    yield row(use, f"a line of {_LINE:,} characters", lambda scale: [use, model, long_line(scale), *search])
    few = scratch / "few.txt"
    few.write_text("".join(line.split("\t")[0] + "\n" for line in inputs[:16]), "utf-8")
    if task == "ranker":
        answers = [line.split("\t")[1] for line in inputs]
        yield row(
            "predict",
            f"{_CANDIDATES:,} `--candidates`",
            lambda scale: [use, model, few, "--candidates", lines_of(answers, _CANDIDATES * scale)],
        )
    if task == "seq2seq":
        yield row("score", f"{count:,} lines", lambda scale: ["score", model, examples_of(count * scale)])
        yield row("predict", "`--beam 10`", lambda scale: [use, model, few, "--beam", 10 * scale, *search])
        yield row("predict", "`--max-length 50`", lambda scale: [use, model, few, "--max-length", 50 * scale])
    if task == "lm":
        yield row(
            "embed", f"{tested:,} lines", lambda scale: ["embed", model, lines_of(inputs, tested * scale)]
        )
        yield row(
            "generate",
            f"`--length {_GENERATED}`",
            lambda scale: ["generate", model, "--length", _GENERATED * scale],
        )
        yield row("generate", "`--count 200`", lambda scale: ["generate", model, "--count", 200 * scale])
        yield from _model_rows(scratch, examples_of(1000), row)


def _model_rows(scratch: Path, text: Path, row: Callable[..., list[str]]) -> Iterator[list[str]]:
    """These work on tensors, alike in every task."""
    for scale, hidden in zip(_SCALES, (500, 1580), strict=True):
        shape = ["--layers", 1, "--hidden", hidden, "--embedding", 8, "--holdout", 0, "--device", "cpu"]
        measure("train", "lm", text, "--out", scratch / f"wide{scale}", "--steps", 0, *shape)
    usual = "1 million weights"
    yield row("info", usual, lambda scale: ["info", scratch / f"wide{scale}"])
    for form in ("int8", "onnx"):
        yield row(
            f"export --{form}",
            usual,
            lambda scale, form=form: [
                "export",
                scratch / f"wide{scale}",
                f"--{form}",
                "--out",
                scratch / f"{scale}.{form}",
            ],
        )


def run(data: Path, tasks: Sequence[str] = TASKS) -> None:
    def rows() -> Iterator[list[str]]:
        for task in tasks:
            with tempfile.TemporaryDirectory() as scratch:
                yield from _rows(task, data, Path(scratch))

    print_table(
        "Start to exit, and peak resident memory, at a usual size and at ten times that",
        ["Task", "Command", "Usual size", "s", "s at 10×", "MB", "MB at 10×"],
        rows(),
    )
