"""The programs that trained the runs in tests/fixtures. Like those, their custom task must never change."""

import torch
from torch import nn

import seqsmith
from seqsmith.custom import Batches, Loss, Task, fit

BITS = torch.tensor([[number >> place & 1 for place in range(4)] for number in range(16)]).float()


class Parity(Task):
    def __init__(self, settings):
        self.network = self.new_network()
        self.rows = Batches(settings, bits=BITS, odd=BITS.sum(dim=1, keepdim=True) % 2)
        self.steps_per_epoch = len(self.rows)

    @staticmethod
    def new_network():
        """Batch normalisation brings buffers, one of them a whole number."""
        return nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))

    def batch(self, step):
        return self.rows[step]

    def loss(self, batch, carry):
        errors = self.network(batch["bits"]) - batch["odd"]
        return Loss(errors.square().sum(), len(errors))

    def validation_batches(self):
        return self.rows

    def details(self):
        return {"bits": 4}


def data_in(folder):
    return next(path for path in folder.iterdir() if path.suffix in (".txt", ".tsv"))


def resume(task, folder, **changes):
    """`folder` holds the data, settings.toml and the run."""
    given = {"out": folder / "run", "config": folder / "settings.toml"} | changes
    return fit(Parity, **given) if task == "custom" else seqsmith.train(task, data_in(folder), **given)
