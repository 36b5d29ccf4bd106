"""Writes a trained model as one file, for use elsewhere."""

import os
from pathlib import Path

import numpy as np

from seqsmith.data import Location
from seqsmith.errors import ModelError, SettingError
from seqsmith.files import writing
from seqsmith.modelfile import ModelFile, find_model, is_model_file
from seqsmith.runtime import load_model
from seqsmith.settings.schema import whole_number


def export(model: Location, out: Location, *, int8: bool = False, average: int | None = None) -> None:
    """Write a model, or a checkpoint's weights, as one file; with `int8`, a quarter of the size.

    With `average`, `model` is a run folder, and the weights are the mean of that many newest checkpoints.
    """
    file, target = load_model(model).file, Path(out)
    if average is not None:
        file = _average_checkpoints(Path(model), whole_number("average", average, least=1))
    if target.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        raise SettingError(
            f"--out {target} is a folder; name the file to write, such as model-int8.safetensors"
        )
    if target.exists() and target.samefile(find_model(model)):
        raise SettingError(f"--out {target} is the model itself, which would be lost; name another file")
    if target.exists() and not is_model_file(target):
        raise SettingError(f"--out {target} exists and is not a model; remove it, or name another file")
    if target.suffix == ".onnx":
        raise SettingError(f"--out {target} would not be ONNX; name a .safetensors file")
    if int8 and file.is_int8:
        raise ModelError(f"{model} is already in int8")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    (file.to_int8() if int8 else file).write(target)


def _average_checkpoints(run: Path, count: int) -> ModelFile:
    # That of step 0 holds the weights from before training.
    paths = sorted((run / "checkpoints").glob("step-*[1-9]*.safetensors"))[-count:]
    if len(paths) < count:
        raise SettingError(
            f"--average {count} needs a run folder with that many trained checkpoints, and {run} holds "
            f"{len(paths)}; ask for fewer, or train with a larger --keep or a smaller --checkpoint-every"
        )
    files = [load_model(path).file for path in paths]
    tensors = {name: np.mean([file.tensors[name] for file in files], axis=0) for name in files[-1].tensors}
    return ModelFile(files[-1].header, tensors)
