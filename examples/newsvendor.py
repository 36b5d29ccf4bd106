"""Learns order quantities end to end, through the decision that minimises the expected cost.

Beside it: the same model trained on likelihood (the baseline), a policy that outputs the order itself and,
with no files, the true distribution. After Donti, Amos and Kolter, 2017. See docs/custom-tasks.md.
"""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from demands import LEVELS, Array, Demands, draw_demands, read_demands
from hidden_layers import WIDTH, hidden_layers
from order_layer import Costs, OrderLayer, Price
from torch import Tensor, nn

from seqsmith.custom import Batch, Batches, Loss, Settings, Task

MOST_FREE_LEVELS, MOST_LEVELS = 10, 24
BATCH, EPOCHS, MOST_STEPS, RATES = 150, 100, 2000, {"linear": 0.03, "network": 0.003}
PRIOR = 10  # the precision of a Gaussian prior on the weights, which more rows outweigh
VALIDATED = 5  # one known row in so many
LIKELIHOOD_WEIGHT = 0.03  # beside a cost that is 1 for the best constant order


def predictor(model: str, inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    if model == "linear":
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(hidden_layers(inputs, dropout), nn.Linear(WIDTH, outputs))


class Forecaster(nn.Module):
    """A distribution over levels of demand, and the best order under it."""

    basis: Tensor
    bounds: Tensor

    def __init__(self, model: str, inputs: int, demand: Tensor, costs: Costs) -> None:
        super().__init__()
        low = high = demand.unique()
        if len(low) > MOST_LEVELS:  # bins of equal frequency; a common value, such as 0, gets one of no width
            low, high = quantiles(demand, MOST_LEVELS + 1).unfold(0, 2, 1).unique(dim=0).T
        basis = torch.eye(len(low))
        if len(low) > MOST_FREE_LEVELS:
            # Too many for each to have its own weights: the features shift the distribution, and widen it.
            place = torch.linspace(-1, 1, len(low))
            basis = torch.stack([place, place**2])
        self.register_buffer("basis", basis)
        self.register_buffer("bounds", high.contiguous())
        self.scores = predictor(model, inputs, len(basis), dropout=0.5)
        self.prior = nn.Parameter((torch.bincount(self.level(demand), minlength=len(low)) + 1.0).log())
        self.decide = OrderLayer(low, high, costs)

    def level(self, demand: Tensor) -> Tensor:
        """Of three levels that meet at a demand, the middle one has no width, and takes it."""
        return (torch.bucketize(demand, self.bounds) + torch.bucketize(demand, self.bounds, right=True)) // 2

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Orders [rows] and log-probabilities [rows, levels]."""
        chances = (self.scores(features) @ self.basis + self.prior).log_softmax(dim=1)
        return self.decide(chances.exp()), chances


class Policy(nn.Module):
    """The order itself, with no distribution behind it."""

    def __init__(self, model: str, inputs: int, usual: float, spread: float) -> None:
        super().__init__()
        self.change, self.usual, self.spread = predictor(model, inputs, 1, dropout=0.2), usual, spread

    def forward(self, features: Tensor) -> tuple[Tensor, None]:
        order = self.usual + self.spread * self.change(features)[:, 0]
        return order if self.training else order.relu(), None  # a floor would stop the gradient


class Ordering(Task):
    extras = ("cost",)

    def __init__(self, settings: Settings, way: str, model: str, costs: Costs, x: Tensor, y: Tensor) -> None:
        self.way, self.model, self.costs = way, model, costs
        validated = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)) < len(x) // VALIDATED
        self.training = Batches(settings, features=x[~validated], demand=y[~validated])
        self.validation = Batches(settings, features=x[validated], demand=y[validated])
        self.steps_per_epoch = len(self.training)
        usual, self.unit = best_constant(y, costs)
        self.network = (
            Policy(model, x.shape[1], usual, float(y.std()))
            if way == "policy"
            else Forecaster(model, x.shape[1], y, costs)
        )

    def details(self) -> dict[str, Any]:
        return {"model": self.model, "costs": self.costs}

    def batch(self, step: int) -> Batch:
        return self.training[step]

    def validation_batches(self) -> Batches:
        return self.validation

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        order, chances = self.network(batch["features"])
        cost = self.costs.of(order, batch["demand"]).sum()
        total = cost / self.unit
        if chances is not None:
            surprise = nn.functional.nll_loss(chances, self.network.level(batch["demand"]), reduction="sum")
            # An order that sticks at a level has no gradient, so task training keeps some likelihood.
            total = surprise if self.way == "likelihood" else total + LIKELIHOOD_WEIGHT * surprise
        return Loss(total, len(order), extras=[cost])

    def metrics(self, sums: Any) -> dict[str, float]:
        """Each way, the baseline too, keeps the weights that cost least on validation."""
        metrics = super().metrics(sums)
        return metrics | {"criterion": metrics["cost"]}


def quantiles(values: Tensor, count: int) -> Tensor:
    """Evenly spaced, from the least to the greatest."""
    return values.sort().values[torch.arange(count) * (len(values) - 1) // (count - 1)]


def best_constant(demand: Tensor, costs: Costs) -> tuple[float, float]:
    """The best order that ignores the features, and its mean cost, or 1 for none."""
    levels = quantiles(demand.double(), min(len(demand), 1000))  # the layer's size is their square
    order = OrderLayer(levels, levels, costs)(torch.full_like(levels, 1 / len(levels))[None])
    return float(order), float(costs.of(order, demand).mean()) or 1.0


def orders(args: argparse.Namespace, data: Demands, item: str, costs: Costs) -> dict[str, Array]:
    """For one item's held-out rows, by each way of learning."""
    demand, folder = data.items[item], f"item-{[*data.items].index(item) + 1}/" * (len(data.items) > 1)
    features, known = torch.tensor(data.features).float(), torch.tensor(demand[: data.known]).float()
    found, steps = {}, min(EPOCHS * math.ceil(data.known / BATCH), MOST_STEPS)
    for way in ("task", "likelihood", "policy"):
        make = partial(Ordering, way=way, model=args.model, costs=costs, x=features[: data.known], y=known)
        fitted = common.train(
            make, args, folder + way, steps=steps, batch=BATCH, rate=RATES[args.model], quiet=True,
            optimizer="adam", weight_decay=PRIOR / data.known,
        )  # fmt: skip
        common.say(f"{item}, {way}: a cost of {fitted.metrics['cost']:.4g} on validation")
        with torch.no_grad():
            found[way] = fitted.network(features[data.known :])[0].double().numpy()
    found["constant"] = np.full(len(demand) - data.known, best_constant(known, costs)[0])
    if data.truth is not None:
        levels = torch.tensor(LEVELS)
        found["true"] = OrderLayer(levels, levels, costs)(torch.tensor(data.truth[data.known :])).numpy()
    return found


def draw(paid: dict[str, Array]) -> common.Figure:
    figure, (axes,) = common.new_figure()
    means = [cost.mean() for cost in paid.values()]
    bars = axes.barh(list(paid), means, color=["C0" if way == "task" else "0.7" for way in paid])
    axes.bar_label(bars, fmt="%.4g", padding=3)
    axes.set(title="Orders for the held-out rows", xlabel="mean cost")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    return figure


def price(text: str) -> Price:
    try:
        parts = [float(part) for part in text.split(",")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 2 or not all(0 <= part < math.inf for part in parts):
        raise argparse.ArgumentTypeError(f"give one or two numbers from 0, like 30 or 30,7; not {text}")
    return Price(*parts)


def arguments() -> argparse.Namespace:
    flags = common.parser(__doc__)
    flags.add_argument(
        "files", nargs="*", type=Path, metavar="CSV", help="features, then demands; or one table"
    )
    flags.add_argument(
        "--demand", action="append", default=[], metavar="COLUMN", help="name or number; repeats"
    )
    flags.add_argument("--truth", choices=["linear", "nonlinear"], help="of drawn data; nonlinear by default")
    flags.add_argument("--rows", type=common.positive(int), help="to draw and learn from; 5000 by default")
    flags.add_argument("--model", choices=["linear", "network"], default="linear")
    for name, default in Costs()._asdict().items():
        meaning = f"x units cost Ax + Bx²; {default.linear},{default.quadratic} by default"
        flags.add_argument(f"--{name}-cost", type=price, default=default, metavar="A[,B]", help=meaning)
    args = flags.parse_intermixed_args()
    if len(args.files) > 2 or (args.demand and not args.files):
        flags.error("give a file of features and a file of demands, or one file that has both")
    if args.files and (args.truth or args.rows):
        flags.error("--truth and --rows are for drawn data; drop them, or the files")
    if args.rows and args.rows < 2 * VALIDATED:
        flags.error(f"--rows must be at least {2 * VALIDATED}")
    return args


def main() -> None:
    args = arguments()
    costs = Costs(args.order_cost, args.shortage_cost, args.surplus_cost)
    if args.files:
        data = read_demands(args.files, args.demand)
    else:
        data = draw_demands(args.truth or "nonlinear", args.rows or 5000, args.seed)
    items = [orders(args, data, item, costs) for item in data.items]
    truth = np.column_stack(list(data.items.values()))[data.known :]  # [rows, items]
    ordered = {way: np.column_stack([item[way] for item in items]) for way in items[0]}
    paid = {way: costs.of(torch.tensor(order), torch.tensor(truth)).numpy() for way, order in ordered.items()}
    names = {"task": "method", "likelihood": "baseline", "true": "true_distribution"}
    result = {names.get(way, way): float(cost.mean()) for way, cost in paid.items()}
    method, baseline = ordered["task"].ravel(), ordered["likelihood"].ravel()
    common.finish(args, draw(paid), result, truth=truth.ravel(), method=method, baseline=baseline)


if __name__ == "__main__":
    common.run(main)
