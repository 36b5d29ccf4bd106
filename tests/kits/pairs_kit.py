"""What the tests of sequence-to-sequence training share: toy data, tiny settings and tasks."""

import random
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from training_kit import Crash, after_each_step

import seqsmith
from seqsmith.data.sources import as_source
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.settings import build
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.training import Seq2SeqDataset
from seqsmith.training.job import Job

# Everything that a recipe would choose, so that tuning one changes no test.
TINY = {
    "source_unit": "char", "target_unit": "char", "decompose": False, "holdout": 0.1, "arch": "lstm",
    "hidden": 12, "embedding": 8, "layers": 1, "encoder_layers": 1, "input_feeding": False, "dropout": 0.0,
    "weight_dropout": 0.0, "label_smoothing": 0.0, "batch": 8, "best_by": "loss", "optimizer": "adam",
    "rate": 0.01, "adam_rate": 0.005, "momentum": 0.9, "beta2": 0.99, "weight_decay": 0.0, "average": 0.0,
    "accumulate": 1, "schedule": "linear", "warmup": 2, "decay": 0.5, "steps": 20, "valid_every": 10,
    "log_every": 5, "checkpoint_every": 5, "device": "cpu", "threads": 1, "precision": "fp32", "quiet": True,
}  # fmt: skip
TRANSFORMER = {"arch": "transformer", "embedding": 12, "heads": 2, "feed_forward": 20}
IMAGES = {"source_unit": "image", "image_height": 32, "channels": 2, "augment": 0.0, "ctc": 0.0}
ALL_SMOOTHING = {
    "label_smoothing": 0.1, "token_smoothing": 0.4, "token_temperature": 0.2, "rare_promotion": 1.0,
    "sequence_smoothing": 0.5, "sequence_temperature": 0.3, "sequence_samples": 2, "reward": "bleu",
    "smoothing_schedule": "sigmoid", "smoothing_ramp": 4.0, "scheduled_sampling": 0.5, "sampling_ramp": 3.0,
}  # fmt: skip
NETWORKS = {
    "lstm": {"layers": 2, "encoder_layers": 2},
    "gru": {"arch": "gru", "hidden": 14, "embedding": 5},
    "input feeding": {"input_feeding": True, "layers": 2},
    "transformer": TRANSFORMER | {"layers": 2, "encoder_layers": 2},
    "one band": IMAGES | {"ctc": 0.3},
    "two bands": IMAGES | {"image_height": 64, "arch": "gru"},
    "two bands, transformer": IMAGES | TRANSFORMER | {"image_height": 64},
}


def words(count: int, seed: int = 0, letters: str = "abcdef", longest: int = 6) -> list[str]:
    """No two are the same."""
    generator, found = random.Random(seed), {}
    while len(found) < count:
        found["".join(generator.choices(letters, k=generator.randint(1, longest)))] = None
    return list(found)


def reversals(count: int = 80, **how) -> list[tuple[str, str]]:
    return [(word, word[::-1].upper()) for word in words(count, **how)]


def write_table(path: Path, pairs) -> Path:
    path.write_text("source\ttarget\n" + "".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def write_images(folder: Path, count: int, longest: int = 4) -> Path:
    """Renders words at varying sizes, and returns the table that lists them."""
    generator, pairs = random.Random(0), []
    for number, word in enumerate(words(count, letters="ox4T", longest=longest)):
        font = ImageFont.load_default(generator.randint(19, 22))
        image = Image.new("L", (int(font.getlength(word)) + 8, 32), "white")
        ImageDraw.Draw(image).text((generator.randint(2, 5), generator.randint(2, 5)), word, "black", font)
        image.save(folder / f"{number}.png")
        pairs.append((f"{number}.png", word))
    return write_table(folder / "images.tsv", pairs)


def data_for(settings: dict, images: Path):
    return images if "image_height" in settings else reversals()


def tiny(**changes) -> dict:
    """A change to None leaves the setting out."""
    return {name: value for name, value in (TINY | changes).items() if value is not None}


def train(data, out: Path, **changes):
    return seqsmith.train("seq2seq", data, out=out, **tiny(**changes))


def crash_at(last: int, data, out: Path, **changes) -> None:
    def crash(stepper, step):
        if step == last:
            raise Crash

    with after_each_step(crash), pytest.raises(Crash):
        train(data, out, **changes)


def read_data(data, given: dict, valid=None) -> tuple[Seq2SeqDataset, Seq2SeqSettings]:
    settings = build(Seq2SeqSettings, given)
    job = Job("seq2seq", as_source(data), valid and as_source(valid), Path("unused"), given, False, 0.0)
    return Seq2SeqDataset(job, settings, lambda done, total: None), settings


def make_task(data, target: str = "cpu", valid=None, **changes):
    """With no recipe: the settings are exactly those that are given."""
    dataset, settings = read_data(data, tiny(**changes), valid)
    torch.manual_seed(0)
    return dataset.task(settings, torch.device(target)), settings


def loss_and_gradients(task, batch) -> dict[str, torch.Tensor]:
    """For each symbol, in float64 on the CPU."""
    loss, parameters = task.loss(batch, {}), dict(task.network.named_parameters())
    mean = loss.total / loss.count
    gradients = torch.autograd.grad(mean, list(parameters.values()))
    found = dict(zip(parameters, gradients, strict=True)) | {"loss": mean}
    found |= {name: total / loss.count for name, total in zip(task.extras, loss.extras, strict=True)}
    return {name: value.detach().cpu().double() for name, value in found.items()}


def unseen_in(side, texts):
    """The pieces that a side reads as the unknown symbol, each once."""
    pairs = (zip(side.native.pieces(text), side.encode([text]).values[:-1], strict=True) for text in texts)
    return list(dict.fromkeys(piece.strip() for own in pairs for piece, symbol in own if symbol == UNKNOWN))
