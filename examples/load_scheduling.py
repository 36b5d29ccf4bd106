"""Schedules tomorrow's generation under ramp limits, with a forecaster that is tuned on the realised cost.

The baseline is the same forecaster trained on squared error, and scheduled by the same optimisation.
After Donti, Amos and Kolter, 2017. See docs/custom-tasks.md.
"""

import argparse
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import common
import numpy as np
import torch
from hidden_layers import WIDTH, hidden_layers
from load_days import Array, Days, read_days
from numpy.typing import NDArray
from schedule_layer import Costs, best_schedule
from torch import Tensor, nn

from seqsmith import DataError
from seqsmith.custom import Batch, Batches, Loss, Settings, Task

HELD_OUT = 0.2  # the last days
VALIDATED = 5  # of the days before them, one week in so many
DROPOUT, RIDGE, BATCH = 0.2, 1e-4, 128


class Forecaster(nn.Module):
    """A linear map that starts at least squares, plus a network that starts at zero."""

    centre: Tensor
    scale: Tensor
    unit: Tensor

    def __init__(self, features: Tensor, load: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", features.mean(dim=0))
        self.register_buffer("scale", features.std(dim=0).where(features.std(dim=0) > 0, 1))
        self.register_buffer("unit", load.std())
        self.linear = nn.Linear(features.shape[1], 24)
        self.body = hidden_layers(features.shape[1], DROPOUT)
        self.head = nn.Linear(WIDTH, 48)
        # Neighbouring hours' temperatures are nearly collinear, hence float64 and a trace of ridge.
        x, y = ((features - self.centre) / self.scale).double(), (load / self.unit).double()
        gram = x.T @ x + RIDGE * len(x) * torch.eye(x.shape[1])
        with torch.no_grad():
            self.linear.weight.copy_(torch.linalg.solve(gram, x.T @ (y - y.mean(dim=0))).T)
            self.linear.bias.copy_(y.mean(dim=0))
            self.head.weight.zero_()
            self.head.bias.zero_()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each hour's mean, and a factor on its deviation. Squared error leaves that factor at 1."""
        x = (features - self.centre) / self.scale
        correction, widening = self.head(self.body(x)).chunk(2, dim=1)
        return (self.linear(x) + correction) * self.unit, (2 * widening.tanh()).exp()


class SquaredError(Task):
    counted = "hours"

    def __init__(self, settings: Settings, training: Batch, validation: Batch) -> None:
        self.network = Forecaster(training["features"], training["load"])
        self.training, self.validation = Batches(settings, **training), Batches(settings, **validation)
        self.steps_per_epoch = len(self.training)

    def batch(self, step: int) -> Batch:
        return self.training[step]

    def validation_batches(self) -> Batches:
        return self.validation

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        error = (self.network(batch["features"])[0] - batch["load"]) / self.network.unit
        return Loss((error**2 * batch["known"]).sum(), batch["known"].sum())


class RealisedCost(SquaredError):
    def __init__(self, settings: Settings, training: Batch, validation: Batch, **problem: Any) -> None:
        super().__init__(settings, training, validation)
        self.problem = problem

    def details(self) -> dict[str, Any]:
        return self.problem

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        cost = self.problem["costs"].of(schedule(self.network, batch, **self.problem), batch["load"])
        return Loss((cost * batch["known"]).sum().float(), batch["known"].sum())


def schedule(network: nn.Module, days: Batch, sigma: list[float], ramp: float, costs: Costs) -> Tensor:
    mean, widening = network(days["features"])
    # An hour that the clock skips is tied to the one before, so the limit holds between the real ones.
    limits = ramp * days["exists"][:, 1:].double()
    return best_schedule(mean, mean.new_tensor(sigma) * widening, limits, costs)


def deviations(network: nn.Module, days: Batch) -> list[float]:
    """Each hour's root mean squared error. Rounded, since a resumed run must find the same."""
    squares = (network(days["features"])[0] - days["load"]) ** 2 * days["known"]
    sigma = (squares.sum(dim=0) / days["known"].sum(dim=0)).sqrt()
    sigma = sigma.nan_to_num(float(sigma.nanmean())).clamp(min=1e-4 * network.unit)
    return [float(f"{value:.3g}") for value in sigma]


def split(days: Days) -> tuple[Batch, Batch, Batch]:
    """Training, validation and held-out days."""
    index = np.arange(len(days.dates))
    held_out = index >= round((1 - HELD_OUT) * len(index))
    validated = ~held_out & (index // 7 % VALIDATED == 1)
    if np.ptp(days.load[~held_out & ~validated]) == 0:
        raise DataError("the load never changes. Check that the columns are time, load and temperature")

    def part(rows: NDArray[np.bool_]) -> Batch:
        names = ("features", "load", "known", "exists")
        return {name: torch.tensor(getattr(days, name)[rows]).float() for name in names}

    return part(~held_out & ~validated), part(validated), part(held_out)


def draw(hours: Array, truth: Array, plans: dict[str, Array], costs: dict[str, Array]) -> common.Figure:
    figure, (week, by_hour) = common.new_figure(2)
    week.plot(truth[: 7 * 24], color="black", linewidth=1, label="load")
    for name, plan in plans.items():
        week.plot(plan[: 7 * 24], linewidth=1, label=name)
        known = np.unique(hours)
        by_hour.plot(known, [costs[name][hours == hour].mean() for hour in known], marker=".", label=name)
    week.set(title="The first held-out week", xlabel="hours", ylabel="load and schedule")
    by_hour.set(title="All held-out days", xlabel="hour of the day", ylabel="mean cost", ylim=0)
    figure.legend(handles=week.lines, loc="outside lower center", ncols=3)
    return figure


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise argparse.ArgumentTypeError(f"{name!r} is not a time zone like Europe/Berlin or UTC") from None


def arguments() -> argparse.Namespace:
    flags, number = common.parser(__doc__), common.positive(float)
    flags.add_argument("files", nargs="+", type=Path, metavar="FILE", help="rows of time, load, temperature")
    flags.add_argument("--timezone", type=time_zone, default="America/New_York", help="of the days")
    flags.add_argument("--holidays", type=Path, metavar="FILE", help="dates; by default the US federal ones")
    flags.add_argument("--ramp", type=number, default=0.4, help="the most that an hour differs from the last")
    for name, of in zip(Costs._fields, ("a unit too few", "a unit too many", "either, squared"), strict=True):
        flags.add_argument(f"--{name}-cost", type=number, default=getattr(Costs(), name), help=f"of {of}")
    return flags.parse_args()


def main() -> None:
    args = arguments()
    days = read_days(args.files, args.timezone, args.holidays)
    training, validation, held_out = split(days)
    first = len(days.dates) - len(held_out["load"])
    common.say(
        f"{len(days.dates):,} days in {args.timezone} from {days.dates[0]}; "
        f"those from {days.dates[first]} are held out"
    )
    if (steep := (training["load"].diff().abs() > args.ramp).float().mean()) > 0.1:
        common.say(f"warning: in {steep:.0%} of the hours the load outruns --ramp; is it in the load's unit?")

    baseline = common.train(
        lambda settings: SquaredError(settings, training, validation),
        args, "squared-error", steps=3000, batch=BATCH, rate=1e-3,
    ).network  # fmt: skip
    costs = Costs(args.shortage_cost, args.surplus_cost, args.mismatch_cost)
    with torch.no_grad():  # errors on unseen days: those on the training days would be too small
        problem: dict[str, Any] = {
            "sigma": deviations(baseline, validation),
            "ramp": args.ramp,
            "costs": costs,
        }
    tuned = common.train(
        lambda settings: RealisedCost(settings, training, validation, **problem),
        args, "realised-cost", steps=400, batch=BATCH, rate=3e-4, from_=str(args.out / "squared-error"),
        device="cpu",  # the search for a schedule takes many tiny steps, in float64
    ).network  # fmt: skip

    scored = days.readings >= 24 * first
    slots, truth = days.readings[scored] - 24 * first, days.truth[scored]
    with torch.no_grad():
        ours, theirs = (schedule(net, held_out, **problem).numpy().flat[slots] for net in (tuned, baseline))
    plans = {"tuned on cost": ours, "squared error": theirs}
    paid = {name: costs.of(torch.tensor(plan), torch.tensor(truth)).numpy() for name, plan in plans.items()}
    method, usual = (float(each.mean()) for each in paid.values())
    result = {"method": method, "baseline": usual, "saving": 1 - method / usual, "hours": len(truth)}
    figure = draw(slots % 24, truth, plans, paid)
    common.finish(args, figure, result, truth=truth, method=ours, baseline=theirs)


if __name__ == "__main__":
    common.run(main)
