"""Parquet, Arrow, and the folder of a Hugging Face data set."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from seqsmith.data.folders import is_arrow_file, saved_splits
from seqsmith.data.inputs import File
from seqsmith.data.records import HEAD, Row, Rows
from seqsmith.errors import DataError

MOST_BYTES = 1 << 30  # of what is unpacked at once: a row group, or a batch of rows


def is_arrow(path: Path) -> bool:
    return bool(saved_splits(path)) if path.is_dir() else is_arrow_file(path)


def read(file: File) -> Rows:
    """Numbers that the metadata of `datasets` gives names for become those names."""
    import pyarrow as pa

    if not file.path:
        raise DataError(f"{file} cannot be Parquet, which is read only from a file. Name the file")
    splits = saved_splits(file.path) if file.path.is_dir() else {}
    paths = splits[file.choose_split(list(splits))] if splits else [file.path]
    file.numbered, parts = "row", _parts(file, paths)
    schema, labels = next(parts)

    def rows() -> Iterator[Row]:
        number = 0
        for columns in parts:
            named = [_named(own, labels.get(name)) for name, own in zip(schema.names, columns, strict=True)]
            for cells in zip(*named, strict=True):
                yield Row(number := number + 1, list(cells))

    named = {True: pa.string(), False: pa.list_(pa.string())}
    written = pa.schema(
        own.with_type(named[pa.types.is_integer(own.type)]) if own.name in labels else own for own in schema
    )
    form = "Arrow" if all(own.suffix != ".parquet" for own in paths) else "Parquet"
    return Rows(form, rows(), schema.names, written)


def _parts(file: File, paths: list[Path]) -> Iterator[Any]:
    """First the schema with the labels' names, and then each batch as lists of values."""
    import pyarrow as pa

    try:
        for number, path in enumerate(paths or [Path(str(file), "data.arrow")]):
            with pa.OSFile(str(path)) as source:
                schema, batches = _open(file, source)
                if not number:
                    first = schema
                    yield pa.schema(chain(*map(_fields, schema))), _label_names(schema, path)
                elif schema.names != first.names:
                    raise DataError(f"{path} has other columns than {paths[0]}. Give each file on its own")
                for batch in batches:
                    for start in range(0, len(batch), HEAD):
                        columns = batch.slice(start, HEAD).columns
                        flat = (
                            own.flatten() if _fields(field) != [field] else [own]
                            for field, own in zip(schema, columns, strict=True)
                        )
                        yield [_values(file, column) for column in chain(*flat)]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{file} is damaged Parquet or Arrow ({error!s:.100}). Save it again") from error


def _fields(field: Any) -> list[Any]:
    """An object of texts, such as a `translation`, gives a column for each."""
    from pyarrow import types

    inner = list(field.type) if types.is_struct(field.type) else []
    return inner if inner and all(str(own.type).endswith("string") for own in inner) else [field]


def _open(file: File, source: Any) -> tuple[Any, Iterator[Any]]:
    from pyarrow import ipc, parquet

    magic = source.read(4)
    source.seek(0)
    if magic == b"ARRO":
        whole = ipc.open_file(source)
        return whole.schema, map(whole.get_batch, range(whole.num_record_batches))
    if magic != b"PAR1":
        stream = ipc.open_stream(source)
        return stream.schema, iter(stream)
    plain = parquet.ParquetFile(source)
    for group in range(plain.num_row_groups):
        _check_size(file, plain.metadata.row_group(group).total_byte_size)
    # A long text that is stored once may stand in every row, so it is left in its dictionary.
    texts = [own.path for own in plain.schema if own.physical_type == "BYTE_ARRAY"]
    return plain.schema_arrow, parquet.ParquetFile(source, read_dictionary=texts).iter_batches(
        HEAD, use_threads=False
    )


def _values(file: File, column: Any) -> list[Any]:
    _check_size(file, _decoded_size(column))
    return list((column.dictionary_decode() if hasattr(column, "dictionary") else column).to_pylist())


def _decoded_size(column: Any) -> int:
    """Of the texts that stand in dictionaries, also inside lists and objects."""
    from pyarrow import compute, types

    if types.is_struct(column.type):
        return sum(map(_decoded_size, column.flatten()))
    if types.is_list(column.type) or types.is_large_list(column.type):
        return _decoded_size(column.flatten())
    if not types.is_dictionary(column.type) or types.is_primitive(column.type.value_type):
        return 0
    return compute.binary_length(column.dictionary).take(column.indices).sum().as_py() or 0


def _check_size(file: File, size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(
            f"{file} unpacks to more than {MOST_BYTES >> 30} GB at once. Save it in smaller row groups"
        )


def _label_names(schema: Any, path: Path) -> dict[str, list[str]]:
    beside = path.with_name("dataset_info.json")
    stored = (schema.metadata or {}).get(b"huggingface") or (beside.read_bytes() if beside.exists() else "{}")
    found = {}
    try:
        info = json.loads(stored)
        for name, feature in (info.get("info", info).get("features") or {}).items():
            feature = feature[0] if isinstance(feature, list) else feature
            if (inner := feature.get("feature", feature)).get("_type") == "ClassLabel":
                found[name] = list(inner["names"])
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("its features are malformed") from error
    return found


def _named(value: Any, names: list[str] | None) -> Any:
    """`datasets` writes -1 for a missing label."""
    if names and isinstance(value, list):
        return [_named(own, names) for own in value]
    if names and isinstance(value, int) and value < len(names):
        return names[value] if value >= 0 else None
    return value
