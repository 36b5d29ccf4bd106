from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqsmith.settings import option, setting
from seqsmith.tasks.interface import Interface
from seqsmith.tasks.model import Model
from seqsmith.training.settings import TrainingSettings


def byte_counts(texts):
    return np.array([np.bincount(list(text.encode()), minlength=256) for text in texts], np.float32)


class Sum(NamedTuple):
    output: float

    def to_json(self):
        return self._asdict()


class Adder(Model):
    """It computes in Python, so it opens no native model."""

    def __init__(self, file, *, threads=None, is_trusted=True):
        self.file, self.threads = file, threads

    def info(self):
        return {
            "task": "adder",
            "parameters": 256,
            "weights": "fp32",
            "metrics": self.file.header.get("metrics", {}),
        }

    def predict(self, texts, digits=0):
        return [Sum(round(float(own), digits)) for own in byte_counts(texts) @ self.file.tensors["weight"][0]]


@dataclass(frozen=True, kw_only=True)
class AdderSettings(TrainingSettings):
    separator: str = setting("=", "What stands between a text and its number.")


_DIGITS = option("digits", int, "Round to this many digits.", least=0)


class AdderInterface(Interface):
    model_type, settings = Adder, AdderSettings
    dataset = "toy_task.training:AdderDataset"
    summary, example = "Train a model that adds up letters.", "sums.txt --out runs/sums"
    commands, request_options = {"predict": (_DIGITS,)}, (_DIGITS,)
