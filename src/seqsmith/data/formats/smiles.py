"""A SMILES file: on each line a molecule and, after white space, its name or anything else."""

import re
from collections.abc import Iterator

from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows

SUFFIXES = (".smi", ".smiles")
NAMES = "smiles canonical_smiles isomeric_smiles"  # of a column
_GAP = re.compile(r"\s*+,\s*+|\s+")


def read(file: File) -> Rows:
    return Rows("SMILES", _rows(file), ["smiles", "id"])


def _rows(file: File) -> Iterator[Row]:
    """No molecule holds a comma, is spelt like a header, or begins with a bond."""
    place = 0
    for number, line in file.lines():
        cells = line.split("\t") if place and "\t" in line else _GAP.split(line.strip())
        names = cells if number == 1 else cells[place : place + 1]  # files get concatenated
        if any(own.lower() in NAMES.split() for own in names):
            place = next(at for at, own in enumerate(cells) if own.lower() in NAMES.split())
        elif not line.lstrip().startswith("#"):
            yield Row(number, [cells.pop(place) if cells[place:] else "", " ".join(cells)])
