import torch

from seqsmith.custom import Batches, Loss, Outcome, Task
from seqsmith.tasks.training import TaskDataset
from seqsmith.training.recipe import complete, with_defaults
from toy_task.interface import Adder, byte_counts


class AdderDataset(TaskDataset):
    def __init__(self, job, settings, progress):
        super().__init__(job, settings)
        text = job.data[0].read_text()
        self.pairs = [line.split(settings.separator) for line in text.splitlines()]
        self._identify(text, "sum", len(self.pairs), 0)

    def describe(self):
        return [f"{len(self.pairs)} sums"]

    def recipe(self, settings, resources):
        return complete(with_defaults(settings, batch=4, optimizer="adam", rate=0.3), 200, 100)

    def task(self, settings, device):
        return AdderTask(self.pairs, settings)


class AdderTask(Task):
    def __init__(self, pairs, settings):
        self.texts, numbers = zip(*pairs, strict=True)
        sums = torch.tensor(list(map(float, numbers)))
        self.rows = Batches(settings, counts=torch.from_numpy(byte_counts(self.texts)), sums=sums)
        self.network, self.steps_per_epoch = torch.nn.Linear(256, 1, bias=False), len(self.rows)

    def batch(self, step):
        return self.rows[step]

    def loss(self, batch, carry):
        return Loss((self.network(batch["counts"])[:, 0] - batch["sums"]).square().sum(), len(batch["sums"]))

    def validation_batches(self):
        return self.rows

    def header(self):
        return {"task": "adder"}

    def outcomes(self, model):
        return [Outcome("the worst sum", "0", str(Adder(model).predict(["abb"])[0].output), 1)]
