"""Phonetisaurus and Yoyodyne, through their own commands. `python` is that of an environment with both."""

import json
import os
import subprocess
import time
from pathlib import Path

_ENCODER = {"class_path": "yoyodyne.models.modules.LSTMEncoder", "init_args": {"hidden_size": 128}}
# Those that its manual advises where the two sides share symbols, or align. At its default of 512 units, a
# CPU would give them few epochs.
YOYODYNE_NETWORKS = {
    "TransducerLSTMModel": {},
    "PointerGeneratorLSTMModel": {},
    "HardAttentionLSTMModel": {"enforce_monotonic": True},
}
_VALIDATED, _STEPS_BETWEEN = 200, 100  # so that validation takes little of its time


def _run(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


class Phonetisaurus:
    def __init__(self, python: Path, lexicon: Path, folder: Path) -> None:
        self.model = folder / "phonetisaurus.fst"
        began = time.perf_counter()
        _run(python, "-m", "phonetisaurus", "train", "--model", self.model, lexicon)
        self.seconds = time.perf_counter() - began
        script = "import json, phonetisaurus; print(json.dumps(phonetisaurus.guess_environment()))"
        self._environment = json.loads(_run(python, "-c", script))

    def predict(self, words: Path) -> dict[str, str]:
        """By its C++ program, with no Python around it."""
        lines = _run(
            "phonetisaurus-g2pfst", f"--model={self.model}", f"--wordlist={words}", env=self._environment
        )
        return {word: phones for word, _, phones in (line.split("\t") for line in lines.splitlines())}


def yoyodyne(
    python: Path, network: str, train: Path, dev: Path, test: Path, folder: Path, seconds: int
) -> list[float]:
    """Right forms in per cent, on `dev` and `test`. Aligning for its transducer is not counted as time."""
    folder.mkdir(parents=True)
    valid, config, found = folder / "valid.tsv", folder / "config.json", folder / "found.txt"
    valid.write_text("".join(dev.read_text().splitlines(keepends=True)[:_VALIDATED]))
    model = {"source_encoder": _ENCODER, "features_encoder": _ENCODER}
    model |= {"decoder_hidden_size": 256, "decoder_dropout": 0.3, **YOYODYNE_NETWORKS[network]}
    if network.startswith("Transducer"):
        model["sed_path"] = str(folder / "sed.pkl")
        _run(python.with_name("maxwell-train"), "--train", train, "--output", model["sed_path"])
    trainer = {"max_time": {"seconds": seconds}, "max_epochs": -1, "enable_progress_bar": False}
    trainer |= {"val_check_interval": _STEPS_BETWEEN, "check_val_every_n_epoch": None}
    data = {"model_dir": folder, "train": train, "val": valid, "features_col": 3, "batch_size": 16}
    settings = {
        "seed_everything": 0,
        "model": {"class_path": f"yoyodyne.models.{network}", "init_args": model},
        "data": data,
        "trainer": trainer | {"default_root_dir": folder, "accelerator": "cpu"},
        "checkpoint": {"monitor": "val_accuracy", "mode": "max", "dirpath": folder, "filename": "best"},
    }
    config.write_text(json.dumps(settings, default=str))
    program, environment = python.with_name("yoyodyne"), os.environ | {"WANDB_MODE": "disabled"}
    _run(program, "fit", "--config", config, env=environment)

    both = folder / "both.tsv"
    both.write_text(dev.read_text() + test.read_text())
    flags = ["--ckpt_path", folder / "best.ckpt", "--data.predict", both, "--prediction.path", found]
    _run(program, "predict", "--config", config, *flags, env=environment)
    forms = (line.split("\t")[1] for line in both.read_text().splitlines())
    right = [form == own for form, own in zip(forms, found.read_text().splitlines(), strict=True)]
    middle = len(dev.read_text().splitlines())
    return [100 * sum(part) / len(part) for part in (right[:middle], right[middle:])]
