"""What every stored format needs of its JSON: bounded parsing, plain numbers, a version and a checksum."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

# Far from Python's recursion limit, so that whatever was read can also be compared and written again.
_DEEPEST = 100
_LARGEST_WHOLE = 2**63


class NewerFormat(Exception):
    """Unlike a damaged file, one from a later release must never be passed over or replaced."""

    def __init__(self, version: int, known: int) -> None:
        super().__init__(
            f"its format version is {version}, and this Seqsmith reads version {known}; "
            "install a newer Seqsmith"
        )


def newer_format_behind(error: BaseException | None) -> NewerFormat | None:
    while error is not None and not isinstance(error, NewerFormat):
        error = error.__cause__
    return error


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


def unseal(header: dict[str, Any], version: int, contents: Iterable[memoryview] = ()) -> None:
    """Takes out the checksum, which is optional. Raises NewerFormat, or ValueError if the file is damaged."""
    found, checksum = header.get("format_version"), header.pop("checksum", None)
    if type(found) is not int or found < 1:
        raise ValueError("it has no valid format version")
    fits = checksum is not None and checksum == checksum_of(header | {"format_version": version}, contents)
    # If the checksum fits our version and the file names another, it is that number which is damaged.
    if found > version and not fits:
        raise NewerFormat(found, version)
    if found != version or (checksum is not None and not fits):
        raise ValueError("its checksum does not match")
