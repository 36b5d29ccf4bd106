"""Learns classes from a few labelled rows of numbers and many without a label, with a ladder network.

The method is that of Rasmus et al., 2015. The baseline is the same encoder, trained on the labels alone.
"""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from class_labels import (
    Indices,
    add_flags,
    as_features,
    encode_labels,
    error,
    hold_out,
    ranks_within_class,
    read_labelled,
)
from ladder_network import Encoder, Ladder
from torch import Tensor, nn

from seqsmith import DataError
from seqsmith.custom import Batch, Batches, Loss, Settings, Task

Details = Mapping[str, Any]

BATCH = 100  # labelled rows in a step, and as many others
STEPS, RATE = 4000, 0.01
BASELINE_STEPS, BASELINE_RATE = 1000, 0.002  # it has learnt the labels by heart long before
COSTS = ("supervised", "unsupervised", "total")


class Supervised(Task):
    """Cross-entropy through the noisy encoder. Nothing is validated: that would take further labels."""

    network: Encoder

    def __init__(self, settings: Settings, x: Tensor, y: Tensor, encoder: Encoder, details: Details) -> None:
        self.network, self._details = encoder, details
        known = (y >= 0).nonzero()[:, 0]
        known = known.repeat(math.ceil(settings.batch / len(known)))  # to fill a batch
        self.labelled = Batches(settings, x=x[known], y=y[known])
        self.steps_per_epoch = len(self.labelled)

    def batch(self, step: int) -> Batch:
        return self.labelled[step]

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        with torch.no_grad():
            self.network(batch["x"])  # for the statistics that prediction uses
        return Loss(self.cross_entropy(batch), len(batch["y"]))

    def cross_entropy(self, batch: Batch) -> Tensor:
        scores = self.network.climb(batch["x"], noisy=True).scores
        return nn.functional.cross_entropy(scores, batch["y"], reduction="sum")

    def details(self) -> Details:
        return self._details


class SemiSupervised(Supervised):
    """Adds the cost of denoising every layer, on all rows. An epoch is a pass over those."""

    network: Ladder
    extras = COSTS

    def __init__(self, settings: Settings, x: Tensor, y: Tensor, ladder: Ladder, details: Details) -> None:
        super().__init__(settings, x, y, ladder, details)
        self.everything = Batches(settings, any_row=x)
        self.steps_per_epoch = len(self.everything)

    def batch(self, step: int) -> Batch:
        return {**self.labelled[step], **self.everything[step]}

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        supervised, unsupervised = self.cross_entropy(batch), self.network.denoising_cost(batch["any_row"])
        total = supervised + unsupervised
        return Loss(total, len(batch["y"]), extras=[supervised, unsupervised, total])

    def observe(self, record: Mapping[str, float]) -> None:
        if "total" in record and record["epoch"] % 1 == 0:
            costs = "  ".join(f"{name} {record[name]:.4f}" for name in COSTS)
            common.say(f"epoch {record['epoch']:.0f}  {costs}")


def read_rows(args: argparse.Namespace) -> tuple[Tensor, list[str], Indices, list[int]]:
    """The numbers, the classes, and each row's class (-1 for none) and line."""
    table, label = read_labelled(args.file, args.label_column)
    x = as_features(table.numbers([c for c in range(table.width) if c != label]), args.file)
    classes, y = encode_labels(table.texts(label), f"{args.file}, column {label + 1}")
    return x, classes, y, table.lines


def balanced(y: Indices, rows: Indices, count: int, seed: int) -> Indices:
    """`count` of `rows`, as evenly among the classes as their sizes allow."""
    if not (classes := len(set(y[rows]))) <= count <= len(rows):
        raise DataError(
            f"--labels must be from {classes:,}, one for each class, to {len(rows):,}, the labelled rows "
            "that are not held out"
        )
    rows = np.random.default_rng(seed).permutation(rows)
    return rows[np.argsort(ranks_within_class(y[rows]), kind="stable")[:count]]


def plot(epochs: list[dict[str, float]], classes: list[str], y: Indices, found: dict[str, Indices]) -> Any:
    figure, (costs, errors) = common.new_figure(2)
    for name, style in zip(COSTS, ("-", "-", "k:"), strict=True):
        costs.semilogy([each["epoch"] for each in epochs], [each[name] for each in epochs], style, label=name)
    costs.set(title="The ladder's training cost", xlabel="epoch", ylabel="cost of a row")
    present = np.unique(y)
    for offset, (name, guesses) in zip((-0.2, 0.2), found.items(), strict=True):
        rates = [error(guesses[y == label], label) for label in present]
        errors.bar(np.arange(len(present)) + offset, rates, 0.4, label=f"{name}: {error(guesses, y):.1f}%")
    names = [classes[label][:16] for label in present]
    errors.set_xticks(range(len(names)), names, parse_math=False, rotation=90 * (len("".join(names)) > 40))
    errors.set(title="Held-out error", xlabel="class", ylabel="error (%)")
    errors.margins(y=0.2)
    costs.legend()
    errors.legend(ncols=2)
    return figure


def arguments() -> argparse.Namespace:
    flags, count = common.parser(__doc__), common.positive(int)
    flags.add_argument(
        "file", type=Path, metavar="CSV", help="rows of numbers, with a label that may be empty"
    )
    flags.add_argument("--labels", type=count, help="keep only this many labels, evenly among the classes")
    add_flags(flags)
    flags.add_argument("--hidden", type=count, nargs="+", default=[256, 128, 64], help="the layers' widths")
    flags.add_argument("--noise", type=common.positive(float), default=0.3, help="its standard deviation")
    return flags.parse_args()


def main() -> None:
    args = arguments()
    x, classes, truth, lines = read_rows(args)
    held = hold_out(truth, args.holdout)
    kept = np.flatnonzero((truth >= 0) & ~held)
    kept = balanced(truth, kept, args.labels, args.seed) if args.labels else kept
    shown = np.full_like(truth, -1)
    shown[kept] = truth[kept]
    rows, y = x[torch.from_numpy(~held)], torch.from_numpy(shown[~held])
    if (rows == rows[0]).all():
        raise DataError(f"{args.file}: the rows to learn from are all the same. Give numbers that differ")
    common.say(
        f"{x.shape[1]:,} columns of numbers and {len(classes):,} classes; training on {len(rows):,} rows, "
        f"{len(kept):,} of them labelled; {held.sum():,} held out"
    )

    widths, batch = [x.shape[1], *args.hidden, len(classes)], min(BATCH, len(rows))
    details = {"widths": widths, "noise": args.noise, "classes": classes}
    epoch = math.ceil(len(rows) / batch)
    ladder = common.train(
        lambda settings: SemiSupervised(settings, rows, y, Ladder(widths, args.noise, rows), details),
        args, "ladder", epochs=STEPS / epoch, rate=RATE, batch=batch, clip=0,
        log_every=epoch, valid_every=epoch * math.ceil(200 / epoch),  # so that each record is a whole epoch
    )  # fmt: skip
    baseline = common.train(
        lambda settings: Supervised(settings, rows, y, Encoder(widths, args.noise, rows), details),
        args, "baseline", steps=BASELINE_STEPS, rate=BASELINE_RATE, batch=batch, clip=0,
    )  # fmt: skip
    if not ladder.leads:
        return

    with torch.no_grad():
        confidence, guesses = (part.numpy() for part in ladder.network(x).softmax(dim=1).max(dim=1))
        found = {"ladder": guesses[held], "labels alone": baseline.network(x).argmax(dim=1).numpy()[held]}
    common.write_csv(
        args.out / "unlabelled.csv",
        ["line", "label", "probability"],
        ([lines[row], classes[guesses[row]], f"{confidence[row]:.4f}"] for row in np.flatnonzero(truth < 0)),
    )
    epochs = [record for record in ladder.records if "total" in record and record["epoch"] % 1 == 0]
    method, alone = found.values()
    result = {"method": error(method, truth[held]), "baseline": error(alone, truth[held])}
    result |= {"labels": len(kept), "unlabelled": len(rows) - len(kept), "held_out": int(held.sum())}
    names = np.array(classes)
    figure = plot(epochs, classes, truth[held], found)
    common.finish(args, figure, result, truth=names[truth[held]], method=names[method], baseline=names[alone])


if __name__ == "__main__":
    common.run(main)
