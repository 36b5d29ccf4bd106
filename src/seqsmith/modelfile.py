"""The model file: one safetensors file whose metadata holds a JSON header. See docs/formats.md."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from seqsmith.errors import ModelError
from seqsmith.files import write_atomically

FORMAT_VERSION = 1
MODEL_NAME = "model.safetensors"
# A checkpoint is a model file with more: this key in the header, and tensors named "training/...".
TRAINING = "training"
SCALE_SUFFIX = ".scale"
CUSTOM_TASK = "custom"  # the task of every model that `seqsmith.custom.fit` trains
_METADATA_KEY = "seqsmith"

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class ModelFile:
    header: Mapping[str, Any]
    tensors: Arrays

    def to_bytes(self) -> bytes:
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in self.tensors.items()}
        # The checksum is of the header as it will be read back: keys that are numbers sort otherwise.
        header = json.loads(json.dumps({**self.header, "format_version": FORMAT_VERSION}))
        header["checksum"] = _checksum(header, tensors)
        # One key only: safetensors writes several in a random order, and equal models must be equal files.
        return safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(header, sort_keys=True)})

    def write(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def from_bytes(cls, content: bytes) -> "ModelFile":
        """Raises ModelError unless the content is whole and of a known version."""
        try:
            tensors = safetensors.numpy.load(content)
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
            raise ModelError(f"it is cut short, damaged or not a safetensors file ({error})") from error
        index_end = 8 + int.from_bytes(content[:8], "little")
        try:
            header = json.loads(json.loads(content[8:index_end])["__metadata__"][_METADATA_KEY])
            version = header["format_version"]
        except (KeyError, ValueError, TypeError, RecursionError) as error:
            raise ModelError("it has no readable Seqsmith header") from error
        if version != FORMAT_VERSION:
            raise ModelError(
                f"its format version is {version!r}, and this Seqsmith reads version {FORMAT_VERSION}; "
                "install a newer Seqsmith"
            )
        checksum = header.pop("checksum", None)
        if checksum is not None and checksum != _checksum(header, tensors):
            raise ModelError("it is damaged (its checksum does not match)")
        return cls(header, tensors)

    def model_only(self) -> "ModelFile":
        """Without a checkpoint's training state."""
        return ModelFile(
            {key: value for key, value in self.header.items() if key != TRAINING},
            {name: array for name, array in self.tensors.items() if not name.startswith(f"{TRAINING}/")},
        )

    @property
    def is_int8(self) -> bool:
        return any(array.dtype == np.int8 for array in self.tensors.values())

    def to_int8(self) -> "ModelFile":
        """Each row of each matrix as whole numbers from -127 to 127, with its scale."""
        tensors = dict(self.tensors)
        for name, weight in self.tensors.items():
            if weight.ndim == 2 and weight.dtype == np.float32:
                scale = np.maximum(np.abs(weight).max(axis=1) / 127, np.finfo(np.float32).tiny)
                tensors[name] = np.rint(weight / scale[:, None]).astype(np.int8)
                tensors[name + SCALE_SUFFIX] = scale
        return ModelFile(self.header, tensors)

    def in_fp32(self, name: str) -> NDArray[np.float32]:
        weight = self.tensors[name]
        return weight * self.tensors[name + SCALE_SUFFIX][:, None] if weight.dtype == np.int8 else weight

    def check_tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Raises ModelError unless the tensors are exactly these, in fp32 or int8, and finite."""
        expected: dict[str, tuple[type, tuple[int, ...]]] = {}
        for name, shape in shapes.items():
            if len(shape) == 2 and name + SCALE_SUFFIX in self.tensors:
                expected |= {name: (np.int8, shape), name + SCALE_SUFFIX: (np.float32, shape[:1])}
            else:
                expected[name] = (np.float32, shape)
        if odd := sorted(expected.keys() ^ self.tensors.keys()):
            raise ModelError(f"its tensor {odd[0]!r} is {'missing' if odd[0] in expected else 'unexpected'}")
        for name, (dtype, shape) in expected.items():
            array = self.tensors[name]
            if array.dtype != dtype or array.shape != shape:
                raise ModelError(
                    f"its tensor {name!r} is {array.dtype} {list(array.shape)}, "
                    f"where its architecture needs {np.dtype(dtype)} {list(shape)}"
                )
            if not np.isfinite(array).all():
                raise ModelError(f"its tensor {name!r} holds numbers that are not finite")


def _checksum(header: Mapping[str, Any], tensors: Arrays) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return checksum


def find_model(location: str | os.PathLike[str]) -> Path:
    """The model file that a path means: itself, or a run folder's best model."""
    path = Path(location)
    try:
        if not path.exists():
            raise ModelError(f"there is no model at {path}; give a model file or a run folder")
        if not path.is_dir():
            return path
        if (path / MODEL_NAME).exists():
            return path / MODEL_NAME
    except OSError as error:
        raise unusable(path, error.strerror) from error
    raise ModelError(
        f"{path} holds no {MODEL_NAME}; give a model file, or a run folder after its first validation"
    )


def unusable(path: Path, cause: object) -> ModelError:
    return ModelError(
        f"cannot use {path} as a model: {cause}. Check the order of the arguments, or try another copy"
    )


def is_model_file(path: Path) -> bool:
    """By its first bytes alone, so a damaged model is one too."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(9)[8:] == b"{" and f'"{_METADATA_KEY}"'.encode() in file.read(64)
    return False


def read_file(path: Path) -> ModelFile:
    try:
        with path.open("rb") as file:
            # Spares reading all of a large file that was named by mistake.
            if file.peek(9)[8:9] != b"{":
                raise ModelError("it is empty, damaged or not a safetensors file")
            return ModelFile.from_bytes(file.read())
    except OSError as error:
        raise unusable(path, error.strerror) from error
    except ModelError as error:
        raise unusable(path, error) from error
