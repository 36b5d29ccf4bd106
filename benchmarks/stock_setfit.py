"""Trains SetFit for some seconds, and prints its accuracy. It runs in SetFit's own interpreter."""

import csv
import sys
import tempfile
import time
from pathlib import Path

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def main(encoder: str, train: str, test: str, steps: str) -> None:
    def read(path: str) -> Dataset:
        with Path(path).open(newline="", encoding="utf-8") as file:
            texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
        return Dataset.from_dict({"text": texts, "label": labels})

    model, began = SetFitModel.from_pretrained(encoder), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder, max_steps=int(steps), save_strategy="no", report_to="none", show_progress_bar=False
        )
        Trainer(model, settings, read(train)).train()
    seconds, tested = time.monotonic() - began, read(test)
    found = model.predict(list(tested["text"]))
    print(100 * sum(map(str.__eq__, map(str, found), tested["label"])) / len(tested), seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
