"""Measures what frozen features know: fits logistic regression or a small MLP to predict labels from them.

Weight decay is chosen by cross-validation. The baseline gives each row the class whose mean is nearest.
"""

import argparse
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from class_labels import Indices, add_flags, as_features, encode_labels, error, hold_out, read_labelled
from numpy.typing import NDArray
from torch import Tensor, nn

import seqsmith
from seqsmith import DataError, ModelError, SettingError
from seqsmith.custom import Batch, Batches, Loss, Settings, Task

DECAYS = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0]
BATCH, LEAST_STEPS, LEAST_EPOCHS = 256, 1500, 20
TEXT_NAMES = ("text", "sentence", "question", "utterance")


class Probes(nn.Module):
    """One classifier for each weight decay. They share nothing, but one fit trains them all at once."""

    centre: Tensor
    scale: Tensor
    decays: Tensor

    def __init__(
        self, x: Tensor, classes: list[str], decays: list[float], hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.register_buffer("centre", x.mean(dim=0))
        self.register_buffer("scale", torch.where((x != x[0]).any(dim=0), 1 / x.std(dim=0, correction=0), 0))
        self.register_buffer("decays", torch.tensor(decays))
        shapes = list(pairwise([x.shape[1], *[hidden] * bool(hidden), len(classes)]))
        # All start alike. Only hidden units need a random start, to tell them apart.
        starts = [torch.randn(shape) * shape[0] ** -0.5 * bool(hidden) for shape in shapes]
        self.weights = nn.ParameterList(start.repeat(len(decays), 1, 1) for start in starts)
        self.biases = nn.ParameterList(torch.zeros(len(decays), 1, outputs) for _, outputs in shapes)
        self.between = nn.Sequential(nn.Dropout(dropout), nn.Sigmoid())

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.scale

    def forward(self, x: Tensor) -> Tensor:
        """[rows, features] to [decays, rows, classes]."""
        scores: Tensor = self.standardise(x) @ self.weights[0] + self.biases[0]
        if len(self.weights) > 1:
            scores = self.between(scores) @ self.weights[1] + self.biases[1]
        return scores


class Probing(Task):
    network: Probes

    def __init__(self, settings: Settings, x: Tensor, y: Indices, details: dict[str, Any]) -> None:
        self.network = Probes(x, **details)
        self.rows, self._details = Batches(settings, x=x, y=y), details
        self.steps_per_epoch = len(self.rows)

    def batch(self, step: int) -> Batch:
        return self.rows[step]

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        scores, y = self.network(batch["x"]).transpose(1, 2), batch["y"]
        misfit = nn.functional.cross_entropy(scores, y.expand(len(scores), -1), reduction="sum")
        squares = sum(weight.square().sum(dim=(1, 2)) for weight in self.network.weights)
        return Loss(misfit + len(y) / 2 * (self.network.decays * squares).sum(), len(y) * len(scores))

    def details(self) -> Mapping[str, Any]:
        return self._details


def load_array(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as problem:
        raise DataError(f"cannot read {path}: {problem.strerror}. Check the path") from problem
    except (ValueError, EOFError) as problem:
        raise DataError(
            f"{path} is not a plain .npy array ({problem}). Write it with numpy.save, without objects; "
            "for texts, give --model"
        ) from problem


def read_examples(files: list[Path], args: argparse.Namespace) -> tuple[Tensor, list[str]]:
    """Features and labels, from an array and a file of labels, or from a table of texts and labels."""
    if len(files) != (1 if args.model else 2):
        raise SettingError("give FEATURES.npy and LABELS, or one table of texts and labels with --model")
    if args.model:
        table, label = read_labelled(files[0], args.label_column, TEXT_NAMES)
        others = [column for column in range(table.width) if column != label]
        text = others[0] if len(others) == 1 else table.find(TEXT_NAMES)
        if text is None:
            raise DataError(f"{files[0]} needs two columns, text and label, or a header with those names")
        if not isinstance(model := seqsmith.load(args.model), seqsmith.LanguageModel):
            raise ModelError(f"{args.model} is not a language model. Train one with `seqsmith train lm`")
        return as_features(model.embed([row[text] for row in table.rows]), files[0]), table.texts(label)
    x = as_features(load_array(files[0]), files[0])
    if files[1].suffix.lower() == ".npy":
        labels = ["" if label != label else str(label) for label in load_array(files[1]).ravel().tolist()]
    else:
        table, label = read_labelled(files[1], args.label_column)
        labels = table.texts(label)
    if len(labels) != len(x):
        raise DataError(
            f"{files[0]} has {len(x):,} rows, but {files[1]} has {len(labels):,} labels. Give one for each "
            "row: NA if there is none, and no header but `label`"
        )
    return x, labels


def arguments() -> argparse.Namespace:
    flags = common.parser(__doc__)
    flags.add_argument("data", type=Path, nargs="+", help="FEATURES.npy LABELS or, with --model, TEXTS.tsv")
    flags.add_argument("--model", help="a language model, whose `embed` makes the features")
    flags.add_argument(
        "--test", type=Path, nargs="+", help="held-out files like those, in place of --holdout"
    )
    add_flags(flags)
    flags.add_argument("--hidden", type=common.positive(int), default=0, help="an MLP with this many units")
    flags.add_argument("--dropout", type=float, default=0.0, help="of the MLP")
    flags.add_argument("--decays", type=common.positive(float), nargs="+", default=DECAYS, help="to try")
    flags.add_argument("--folds", type=int, default=5, help="of the cross-validation")
    args = flags.parse_args()
    if args.folds < 2:
        flags.error("--folds must be at least 2")
    if args.dropout and not (args.hidden and 0 < args.dropout < 1):
        flags.error("--dropout must be from 0 to below 1, and needs --hidden")
    return args


def plot(decays: list[float], errors: NDArray[np.float64], result: dict[str, Any]) -> Any:
    figure, (axes,) = common.new_figure()
    axes.errorbar(decays, errors.mean(axis=0), errors.std(axis=0, ddof=1), fmt="o-", label="folds: mean ± SD")
    axes.plot(result["weight_decay"], result["method"], "*", markersize=14, label="held out, at the choice")
    axes.axhline(result["baseline"], color="grey", linestyle="--", label="held out, nearest class mean")
    axes.set(title="Choosing the weight decay", xscale="log", xlabel="weight decay", ylabel="error (%)")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def main() -> None:
    args = arguments()
    parts = [read_examples(files, args) for files in (args.data, args.test) if files]
    if len(widths := {features.shape[1] for features, _ in parts}) > 1:
        raise DataError(f"the data and --test have {' and '.join(map(str, widths))} features; give the same")
    x = torch.cat([features for features, _ in parts])
    classes, y = encode_labels([label for _, labels in parts for label in labels], str(args.data[-1]))
    if (y < 0).any():
        common.say(f"warning: left out {(y < 0).sum():,} row(s) with no label")
    held = (np.arange(len(y)) >= len(parts[0][1])) & (y >= 0) if args.test else hold_out(y, args.holdout)
    rows = np.random.default_rng(args.seed).permutation(np.flatnonzero(~held & (y >= 0)))
    rows = rows[np.argsort(y[rows], kind="stable")]  # so that every fold gets its share of each class
    if len(rows) < args.folds or not held.any():
        raise DataError(f"{len(rows):,} labelled rows to learn from and {held.sum():,} to test are too few")
    common.say(
        f"{x.shape[1]:,} features, {len(classes):,} classes, {len(rows):,} rows, {held.sum():,} held out"
    )

    def train(name: str, chosen: Indices, decays: list[float]) -> Probes:
        details = {"classes": classes, "decays": decays, "hidden": args.hidden, "dropout": args.dropout}
        return common.train(
            lambda settings: Probing(settings, x[chosen], y[chosen], details),
            args, name, steps=max(LEAST_STEPS, LEAST_EPOCHS * len(chosen) / BATCH), batch=BATCH,
            rate=0.3 * x.shape[1] ** -0.5, decay=1.0, clip=0, valid_every=500, quiet=True,
        ).task.network  # fmt: skip

    decays, folds = sorted(set(args.decays)), []
    for fold in range(args.folds):
        inside = rows[fold :: args.folds]
        probes = train(f"fold-{fold + 1}", np.setdiff1d(rows, inside), decays)
        with torch.no_grad():
            folds.append([error(guesses, y[inside]) for guesses in probes(x[inside]).argmax(dim=2).numpy()])
        common.say(f"fold {fold + 1}: " + "  ".join(map("{1:.1f}% at {0:g}".format, decays, folds[-1])))
    errors = np.array(folds)  # [folds, decays]
    best = max(
        np.flatnonzero(np.isclose(errors.mean(axis=0), errors.mean(axis=0).min()))
    )  # ties: the stronger
    probe = train("probe", rows, [decays[best]])

    tested = x[torch.from_numpy(held)]
    with torch.no_grad():
        method = probe(tested)[0].argmax(dim=1).numpy()
    seen = np.unique(y[rows])
    means = torch.stack([x[rows[y[rows] == label]].mean(dim=0) for label in seen])
    nearest = seen[torch.cdist(probe.standardise(tested), probe.standardise(means)).argmin(dim=1).numpy()]
    result = {
        "method": error(method, y[held]),
        "baseline": error(nearest, y[held]),
        "commonest_class": error(y[held], np.bincount(y[rows]).argmax()),
        "cross_validation": float(errors[:, best].mean()),
        "weight_decay": decays[best],
        "held_out": int(held.sum()),
    }
    names, figure = np.array(classes), plot(decays, errors, result)
    common.finish(args, figure, result, truth=names[y[held]], method=names[method], baseline=names[nearest])


if __name__ == "__main__":
    common.run(main)
