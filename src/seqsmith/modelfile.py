"""The model file: one safetensors file whose metadata holds a JSON header. See docs/formats.md."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.errors import ModelError, NewerFormatError, warn
from seqsmith.files import replacing

MODEL_NAME, PREVIOUS_NAME, RECORD_NAME = "model.safetensors", "previous.safetensors", "run.json"  # of a run
# A checkpoint is a model file with more: this key in the header, and tensors named "training/...".
TRAINING = "training"
UNFINISHED = "unfinished"  # in the header of a run's model, until the run has ended
SCALE_SUFFIX = ".scale"
CUSTOM_TASK = "custom"  # the task of every model that `seqsmith.custom.fit` trains

_METADATA_KEY = "seqsmith"
_LARGEST_INT8 = 127
_LARGEST_WHOLE = 2**63
_LARGEST_HEADER = 100_000_000  # bytes; no reader of safetensors takes more
# Far from Python's recursion limit, so that whatever was read can also be compared and written again.
_DEEPEST = 100

Arrays = Mapping[str, NDArray[Any]]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class ModelFile:
    header: Mapping[str, Any]
    tensors: Arrays

    def to_bytes(self) -> bytes:
        return b"".join(self._parts())

    def write(self, path: Path, source: Path | None = None) -> None:
        """A new file is as private as its `source`."""
        parts = self._parts()
        with replacing(path, source) as file:
            file.writelines(parts)

    def _parts(self) -> list[bytes | memoryview]:
        """The index, and views of the tensors: the library would make two copies of them all."""
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in self.tensors.items()}
        header = sealed(self.header, self.header.get("format_version", 1), tensor_bytes(tensors))
        # One key only: safetensors writes several in a random order, and equal models must be equal files.
        metadata = {_METADATA_KEY: json.dumps(header, sort_keys=True)}
        # The index of the tensors shares the limit.
        if (size := len(json.dumps(metadata)) + sum(len(name) + 200 for name in tensors)) > _LARGEST_HEADER:
            raise ModelError(
                f"the model's header would take {size / 1e6:,.0f} MB, and a safetensors file allows "
                "100 MB; use fewer words or vectors, a smaller unit or, in a custom task, smaller details"
            )
        # From empty stand-ins, it still gives the tensors' order and the names of their types.
        empty = safetensors.numpy.save(
            {name: np.empty(0, own.dtype) for name, own in tensors.items()}, metadata
        )
        index, end = json.loads(empty[8:]), 0
        names = [name for name in index if name in tensors]
        for name in names:
            start, end = end, end + tensors[name].nbytes
            index[name] |= {"shape": tensors[name].shape, "data_offsets": [start, end]}
        text = json.dumps(index, separators=(",", ":"), ensure_ascii=False).encode()
        text += b" " * (-len(text) % 8)
        return [len(text).to_bytes(8, "little"), text, *(tensors[name].data for name in names)]

    @classmethod
    def from_bytes(cls, content: bytes) -> "ModelFile":
        """Raises ModelError unless the content is whole and of a known version."""
        try:
            header, parts = _core.parse_file(content)
            return cls(
                header, {name: np.ndarray(shape, kind, own) for name, (own, kind, shape) in parts.items()}
            )
        except ValueError as error:
            raise ModelError(f"it holds a number or a shape that is too large ({error!s:.80})") from error

    def model_only(self) -> "ModelFile":
        """Without a checkpoint's training state."""
        return ModelFile(
            {key: value for key, value in self.header.items() if key != TRAINING},
            {name: array for name, array in self.tensors.items() if not name.startswith(f"{TRAINING}/")},
        )

    def as_finished(self) -> "ModelFile":
        return ModelFile(
            {key: value for key, value in self.header.items() if key != UNFINISHED}, self.tensors
        )

    @property
    def is_int8(self) -> bool:
        return any(array.dtype == np.int8 for array in self.tensors.values())

    def to_int8(self) -> "ModelFile":
        """Each row of each matrix as whole numbers from -127 to 127, with its scale."""
        tensors = dict(self.tensors)
        for name, weight in self.tensors.items():
            if weight.ndim == 2 and weight.dtype == np.float32:
                scale = np.maximum(np.abs(weight).max(axis=1) / _LARGEST_INT8, np.finfo(np.float32).tiny)
                tensors[name] = np.rint(weight / scale[:, None]).astype(np.int8)
                tensors[name + SCALE_SUFFIX] = scale
        return ModelFile(self.header, tensors)

    def in_fp32(self, name: str) -> NDArray[np.float32]:
        weight = self.tensors[name]
        return weight * self.tensors[name + SCALE_SUFFIX][:, None] if weight.dtype == np.int8 else weight

    def check_finite(self) -> None:
        for name, array in self.tensors.items():
            if not np.isfinite(array).all():
                raise ModelError(f"its tensor {name!r} holds numbers that are not finite")


def find_model(location: str | os.PathLike[str]) -> Path:
    """The model file that a path means. A run folder means its finished model until a later run ends."""
    latest, previous = latest_model(location), Path(location, PREVIOUS_NAME)
    if is_being_replaced(location):
        warn(
            f"the run in {location} has not finished, so the last finished model, {previous}, is used; "
            f"name {latest} for the unfinished one"
        )
        return previous
    return latest


def is_being_replaced(location: str | os.PathLike[str]) -> bool:
    """Whether it is a run folder in which an unfinished run follows a finished one."""
    latest = latest_model(location)
    is_unfinished = latest != Path(location) and UNFINISHED in (peek_at_header(latest) or {})
    return is_unfinished and _was_finished(Path(location, PREVIOUS_NAME))


def _was_finished(previous: Path) -> bool:
    """Whether a run of this folder finished it: the name is a common one, and the file may be the user's."""
    with suppress(OSError, ValueError):
        noted = parse_object(previous.with_name(RECORD_NAME).read_bytes()).get("previous")
        return zlib.crc32(previous.read_bytes()) == noted and UNFINISHED not in (
            peek_at_header(previous) or {}
        )
    return False


def latest_model(location: str | os.PathLike[str]) -> Path:
    """The path itself, or the file in which a run folder's training keeps its best model."""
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


def read_file(path: Path) -> ModelFile:
    try:
        with path.open("rb") as file:
            # Spares reading all of a large file that was named by mistake.
            if file.peek(9)[8:9] != b"{":
                raise ModelError("it is empty, damaged or not a safetensors file")
            found = ModelFile.from_bytes(file.read())
        # A checkpoint may have caught a run as it diverged, and resuming turns back from it.
        if found.header.get("task") == CUSTOM_TASK and TRAINING not in found.header:
            found.check_finite()
        return found
    except OSError as error:
        raise unusable(path, error.strerror) from error
    except ModelError as error:
        raise unusable(path, error) from error


def unusable(path: Path, cause: object) -> ModelError:
    message = f"cannot use {path} as a model: {cause}"
    if isinstance(cause, NewerFormatError):  # that names its own remedy
        return NewerFormatError(message)
    return ModelError(f"{message}. Check the order of the arguments, or try another copy")


def is_model_file(path: Path) -> bool:
    """By its first bytes alone, so a damaged model is one too."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(9)[8:] == b"{" and f'"{_METADATA_KEY}"'.encode() in file.read(64)
    return False


def peek_at_header(path: Path) -> dict[str, Any] | None:
    """Reads no tensor, and so checks nothing."""
    with suppress(OSError, ModelError), path.open("rb") as file:
        return _header_in(file.read(min(int.from_bytes(file.read(8), "little"), _LARGEST_HEADER)))
    return None


def tensor_bytes(tensors: Arrays) -> list[memoryview]:
    return [tensors[name].data for name in sorted(tensors)]


def _header_in(index: bytes) -> dict[str, Any]:
    try:
        return parse_object(json.loads(index)["__metadata__"][_METADATA_KEY])
    except (KeyError, ValueError, TypeError, RecursionError) as error:
        raise ModelError("it has no readable Seqsmith header") from error


def parse_object(text: str | bytes) -> dict[str, Any]:
    """Raises ValueError for anything else."""
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is no JSON object")
    level: list[Any] = [parsed]
    for _ in range(_DEEPEST):
        parts = (part.values() if isinstance(part, dict) else part for part in level)
        level = [inner for part in parts for inner in part if type(inner) in (dict, list)]
        if not level:
            return parsed
    raise ValueError("it is nested too deeply")


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _LARGEST_WHOLE


def is_number(value: object) -> bool:
    """One that fits a float. It need not be finite."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST_WHOLE)


def are_numbers(values: object) -> bool:
    return isinstance(values, dict) and all(map(is_number, values.values()))


def is_measurement(values: Any) -> bool:
    """Numbers by name, with the step at which they were taken."""
    return are_numbers(values) and is_count(values.get("step"))


def checksum_of(header: Mapping[str, Any], contents: Iterable[memoryview] = ()) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for content in contents:
        checksum = zlib.crc32(content, checksum)
    return checksum


def sealed(header: Mapping[str, Any], version: int, contents: Iterable[memoryview] = ()) -> dict[str, Any]:
    # The checksum is of the header as it will be read back: keys that are numbers sort otherwise.
    plain = json.loads(json.dumps({**header, "format_version": version}))
    return {**plain, "checksum": checksum_of(plain, contents)}


def unseal(record: dict[str, Any], version: int) -> None:
    """Takes out a record's checksum, which is optional. Raises ValueError if the record is damaged."""
    found, checksum = record.get("format_version"), record.pop("checksum", None)
    if type(found) is not int or found < 1:
        raise ValueError("it has no valid format version")
    # If the checksum fits one of our versions and the record names another, that number is damaged.
    fit = next(
        (own for own in range(1, version + 1) if checksum == checksum_of(record | {"format_version": own})),
        None,
    )
    if found > version and not fit:
        raise NewerFormatError(
            f"its format version is {found}, and this Seqsmith reads up to version {version}; "
            "install a newer Seqsmith"
        )
    if checksum is not None and fit != found:
        raise ValueError("its checksum does not match")
