"""The loss that the defaults reach in a given time, through the real command line."""

import itertools
import math
import random
import statistics
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

import seqsmith
from benchmarks import stock
from benchmarks.harness import print_table, records, run_command, settings_of, shakespeare
from benchmarks.stock_gpt import loss_curve
from benchmarks.stock_ngrams import kneser_ney_loss
from seqsmith.modelfile import MODEL_NAME

EXAMPLES = Path(__file__).parent.parent / "examples"
_MOST_COUNTED = 10**7  # characters, for the Kneser-Ney model
Curve = list[tuple[float, float]]  # seconds and loss


def last_tenth(text: str) -> str:
    return text[int(0.9 * len(text)) :]


def train_for(text: Path, run: Path, seconds: float, *flags: object) -> tuple[float, float]:
    """The command's seconds from start to exit, and its loss on the last tenth at context 256."""
    wall = run_command("train", "lm", text, "--out", run, "--time", f"{seconds}s", "--quiet", *flags)
    return wall, seqsmith.load(run).evaluate([last_tenth(text.read_text())], context=256)["loss"]


def _shape(run: Path) -> str:
    return "{layers}×{hidden}/{window}/{batch}, {ngrams} orders, {precision}".format(**settings_of(run))


def loss_against_time(data: Path, budgets: Sequence[float], device: str = "cpu") -> Curve:
    curve = []

    def rows() -> Iterator[list[object]]:
        for seconds in budgets:
            with tempfile.TemporaryDirectory() as name:
                run = Path(name)
                wall, loss = train_for(shakespeare(data), run, seconds, "--device", device)
                curve.append((wall, loss))
                steps, size = records(run, "loss")[-1]["step"], (run / MODEL_NAME).stat().st_size / 1e6
                yield [
                    f"{seconds:g}s",
                    f"{wall:.1f}",
                    _shape(run),
                    f"{steps:,}",
                    f"{size:.1f}",
                    f"{loss:.4f}",
                ]

    header = ["`--time`", "Start to exit, s", "Chosen", "Steps", "File, MB", "Loss at context 256"]
    print_table("Tiny Shakespeare, defaults", header, rows())
    return curve


def _split(ids: torch.Tensor) -> Sequence[torch.Tensor]:
    return ids.tensor_split([int(0.9 * len(ids))])


def _best_kneser_ney(ids: torch.Tensor) -> tuple[float, float, int]:
    """Its loss, seconds and order. Like Seqsmith's best model, the order is picked on the held-out tenth."""
    (train, valid), results = _split(ids), []
    for order in range(2, min(11, int(63 / math.log2(ids.max() + 1)) + 1)):
        began = time.perf_counter()
        loss = kneser_ney_loss(train.numpy(), valid.numpy(), order, 256)
        results.append((loss, time.perf_counter() - began, order))
    return min(results)


def beside_peers(data: Path, budgets: Sequence[float], plot: Path | None) -> None:
    ours, ids = loss_against_time(data, budgets), stock.encode(shakespeare(data).read_text())
    loss, seconds, order = _best_kneser_ney(ids)
    peers = {
        f"Kneser-Ney, {order}-grams": [(seconds, loss)],
        "nanoGPT's CPU recipe": loss_curve(*_split(ids)),
    }
    rows = (
        [label, f"{seconds:.1f}", f"{loss:.4f}"] for label, curve in peers.items() for seconds, loss in curve
    )
    print_table("Peers, with start-up left out", ["Model", "Seconds", "Loss"], rows)
    if plot:
        draw({"Seqsmith, a run a point": ours, **peers}, plot)


def draw(curves: Mapping[str, Curve], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    for label, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), "o-", label=label)
    # From nanoGPT's README.
    axes.axhline(1.4697, color="grey", linestyle="--", label="nanoGPT, 3 min on an A100 (published)")
    axes.set(
        xscale="log",
        xlabel="seconds on two CPU cores",
        ylabel="held-out loss, nats a character",
        title="Tiny Shakespeare",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def names(
    data: Path, budgets: Sequence[str] = ("--time 10s", "--time 120s", "--time 30s --ngrams 0")
) -> None:
    items = (data / "names" / "names.txt").read_text().split()
    random.Random(2026).shuffle(items)

    def row(flags: str) -> list[object]:
        with tempfile.TemporaryDirectory() as name:
            train, run = Path(name) / "train.txt", Path(name) / "run"
            # The 1,000 are never seen, not even to pick the best model: training holds out its own share.
            train.write_text("\n".join(items[1000:]))
            run_command(
                "train", "lm", train, "--lines", "--out", run, "--device", "cpu", "--quiet", *flags.split()
            )
            model, shape = seqsmith.load(run), _shape(run)
        copied = 100 * statistics.fmean(
            map(set(items[1000:]).__contains__, model.generate(count=20_000, seed=0))
        )
        return [f"`{flags}`", shape, f"{model.evaluate(items[:1000])['loss']:.4f}", f"{copied:.1f}"]

    header = ["Flags", "Chosen", "Loss on 1,000 held-out names", "Samples that are training names, %"]
    print_table("Names, `--lines`", header, map(row, budgets))


def _untuned_texts(data: Path) -> dict[str, str]:
    """None of these had a part in choosing the recipe."""
    library = Path(sysconfig.get_path("stdlib"))
    chinese = (data / "ud_zh_gsd" / "zh-ud-train.conllu").read_text().split("\n")
    return {
        "German captions (Multi30k)": (data / "multi30k" / "train.de").read_text(),
        "Python source (`asyncio`)": "".join(
            path.read_text() for path in sorted(library.glob("asyncio/*.py"))
        ),
        "Chinese prose (UD GSD)": "".join(
            line.split("\t")[1] if line else "\n" for line in chinese if not line.startswith("#")
        ),
        "Voice commands (SNIPS, validation)": (data / "snips" / "valid" / "seq.in").read_text(),
        "Questions (TREC, test)": (data / "trec" / "TREC.test").read_text("cp1252")[:10_000],
        "Python source (PyTorch)": "".join(
            path.read_text() for path in sorted(Path(torch.__file__).parent.rglob("*.py"))
        ),
    }


def untuned(data: Path) -> None:
    def row(label: str, text: str) -> list[object]:
        with tempfile.TemporaryDirectory() as name:
            # As two files: from a text that repeats itself, training would hold out other passages.
            train, valid, losses = Path(name, "train.txt"), Path(name, "valid.txt"), []
            train.write_text(text[: -len(last_tenth(text))])
            valid.write_text(last_tenth(text))
            for run, own in ((Path(name, "default"), []), (Path(name, "plain"), ["--ngrams", 0])):
                flags = ["--out", run, "--time", "30s", "--device", "cpu", "--quiet", *own]
                run_command("train", "lm", train, "--valid", valid, *flags)
                losses.append(seqsmith.load(run).evaluate(valid, context=256)["loss"])
            shape = _shape(Path(name) / "default")
        if len(text) < _MOST_COUNTED:
            losses.append(_best_kneser_ney(stock.encode(text))[0])
        return [label, f"{len(text):,}", f"{len(set(text)):,}", shape, *(f"{loss:.4f}" for loss in losses)]

    header = ["Text", "Characters", "Symbols", "Chosen", "Defaults", "`--ngrams 0`", "Kneser-Ney"]
    rows = itertools.starmap(row, _untuned_texts(data).items())
    print_table("Texts that the recipe was not tuned on, 30 s, loss at context 256", header, rows)


def copying(data: Path) -> None:
    text, spans = shakespeare(data).read_text(), (12, 20, 30)
    originals = seqsmith.Originals([text[: -len(last_tenth(text))]])

    def rows() -> Iterator[list[object]]:
        yield [
            "The held-out text",
            "",
            *(f"{originals.copied([last_tenth(text)], span):.2f}" for span in spans),
        ]
        for flags in ("--ngrams 0 --time 120s", "--steps 300", "--steps 600", "--time 20s"):
            with tempfile.TemporaryDirectory() as run:
                run_command(
                    "train",
                    "lm",
                    shakespeare(data),
                    "--out",
                    run,
                    "--device",
                    "cpu",
                    "--quiet",
                    *flags.split(),
                )
                model = seqsmith.load(run)
            loss, texts = (
                model.evaluate([last_tenth(text)], context=256)["loss"],
                model.generate(count=2000, length=1000, seed=0),
            )
            yield [f"`{flags}`", f"{loss:.4f}", *(f"{originals.copied(texts, span):.2f}" for span in spans)]

    header = ["Model", "Loss", *(f"Over {span}, %" for span in spans)]
    print_table("Characters of samples that lie in copies from Tiny Shakespeare", header, rows())


def gotch(data: Path, precision: str) -> None:
    """The first epoch of examples/gotch.toml, but with the last tenth held out."""
    with tempfile.TemporaryDirectory() as name:
        run = Path(name)
        settings = [
            "--config",
            EXAMPLES / "gotch.toml",
            "--epochs",
            1,
            "--holdout",
            0.1,
            "--precision",
            precision,
            "--quiet",
        ]
        run_command("train", "lm", shakespeare(data), "--out", run, "--device", "cpu", *settings)
        logged = records(run, "loss")
        steps = [
            now["step"] - before["step"] for before, now in zip([{"step": 0}, *logged], logged, strict=False)
        ]
        mean = statistics.fmean([record["loss"] for record in logged], steps)
        held_out = [last_tenth(shakespeare(data).read_text())]
        last = max((run / "checkpoints").glob("step-*"))
        losses = [
            f"{seqsmith.load(model).evaluate(held_out, context=256)['loss']:.4f}" for model in (last, run)
        ]
        row = [_shape(run), f"{sum(steps):,}", f"{mean:.4f}", *losses]
    header = [
        "Shape",
        "Steps",
        "Mean training loss",
        "Held-out loss at the end",
        "Held-out loss, best model",
    ]
    print_table("gotch's recipe, first epoch", header, [row])
