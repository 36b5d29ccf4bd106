"""Which files the paths of a command stand for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from seqsmith.data.encodings import is_text
from seqsmith.data.sources import counted
from seqsmith.data.streams import as_argument, open_file, read_bytes, reading, suffix
from seqsmith.errors import DataError, warn

_SHARDS = "*-?????-of-?????*.parquet"


def find_files(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The files that `paths` name. A folder stands for the text files under it, sorted by path.

    A folder that is one data set, of Hugging Face or BEIR, counts as a file.
    """
    files: list[Path] = []
    skipped: list[Path] = []
    for path in (Path(as_argument(os.fspath(path))) for path in paths):
        with reading(path):
            if not path.exists():
                raise DataError(f"{path} does not exist. Check the path")
            if not path.is_dir() or saved_splits(path) or is_beir_folder(path):
                files.append(path)
                continue
            found_before = len(files)
            for file in _walk(path, set()):
                (files if is_arrow_file(file) or _holds_text(file) else skipped).append(file)
        if len(files) == found_before:
            raise DataError(
                f"the folder {path} holds no text files (hidden, empty and binary files do not count). "
                "Give a folder with text in it, or name the files"
            )
    if skipped:
        names = ", ".join(map(str, skipped[:3])) + (", ..." if len(skipped) > 3 else "")
        warn(f"skipped {counted(len(skipped), 'binary or empty file')}: {names}")
    return files


def is_arrow_file(path: Path) -> bool:
    """Parquet or Arrow, by its first bytes."""
    if not path.is_file():
        return False
    with open_file(path) as file, reading(path):
        head = file.read(6)
    return head.startswith((b"PAR1\x15", b"ARROW1")) or (
        head[:4] in (b"PAR1", b"\xff" * 4) and suffix(path) in (".parquet", ".arrow")
    )


def saved_splits(folder: Path) -> dict[str, list[Path]]:
    """The files of a Hugging Face data set, from `save_to_disk` or as the hub has it. None of another."""
    if (folder / "dataset_dict.json").exists():
        parts = sorted(own.parent for own in folder.glob("*/state.json"))
    else:
        parts = [folder] * all((folder / name).exists() for name in ("state.json", "dataset_info.json"))
    splits = {own.name: sorted(own.glob("data*.arrow")) or sorted(own.glob("*.arrow")) for own in parts}
    for path in sorted([*folder.glob(_SHARDS), *folder.glob(f"data/{_SHARDS}")]) if not splits else ():
        splits.setdefault(path.name.partition("-")[0], []).append(path)
    return splits


def is_beir_folder(path: Path) -> bool:
    return all((path / name).exists() for name in ("corpus.jsonl", "queries.jsonl", "qrels"))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # links may form a loop
    with reading(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in visited and not _is_run_folder(entry):
            yield from _walk(entry, visited)


def _is_run_folder(folder: Path) -> bool:
    """A run kept among the data must not become part of it."""
    return (folder / "run.json").exists() and any(
        (folder / name).exists() for name in (".lock", "checkpoints")
    )


def _holds_text(path: Path) -> bool:
    return path.is_file() and is_text(next(read_bytes(path), b""))
