"""A small task with dropout and batch normalisation, and a program that trains it twice."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn

from seqsmith.custom import Batches, Loss, Task, fit

X = torch.randn(100, 3, generator=torch.Generator().manual_seed(0))
Y = X.sin().sum(dim=1, keepdim=True)
SETTINGS = {"steps": 30, "batch": 16, "valid_every": 10, "log_every": 5, "device": "cpu", "threads": 1}
SETTINGS |= {"quiet": True}


class Curve(Task):
    extras = ("distance",)

    def __init__(self, settings, *, plain=False, stop_at=None, y=Y):
        middle = [] if plain else [nn.BatchNorm1d(8), nn.Dropout(0.2)]
        self.network = nn.Sequential(nn.Linear(3, 8), *middle, nn.Tanh(), nn.Linear(8, 1))
        self.training, self.held_out = (
            Batches(settings, x=X[part], y=y[part]) for part in (slice(80), slice(80, None))
        )
        self.steps_per_epoch, self.stop_at = len(self.training), stop_at

    def batch(self, step):
        if step == self.stop_at:
            os.kill(os.getpid(), signal.SIGINT)
        return self.training[step]

    def loss(self, batch, carry):
        errors = self.network(batch["x"]) - batch["y"]
        return Loss(errors.square().sum(), len(errors), extras=[errors.abs().sum()])

    def validation_batches(self):
        return self.held_out


class Stacked(Curve):
    def __init__(self, settings, **options):
        super().__init__(settings, **options)
        self.network = nn.LSTM(1, 4, num_layers=2, dropout=0.3, batch_first=True)

    def loss(self, batch, carry):
        errors = self.network(batch["x"][..., None])[0][:, -1, :1] - batch["y"]
        return Loss(errors.square().sum(), len(errors), extras=[errors.abs().sum()])


def train(out, kind=Curve, options=None, **changes):
    return fit(lambda settings: kind(settings, **options or {}), out=out, **SETTINGS | changes)


def weights(fitted):
    return {name: tensor.tolist() for name, tensor in fitted.network.state_dict().items()}


if __name__ == "__main__":
    folder, orders = Path(sys.argv[1]), json.loads(sys.argv[2])
    print("before")
    for name, changes in orders.items():
        fitted = train(folder / name, **changes)
        if fitted.leads:
            print(json.dumps(weights(fitted)))
