"""A SMILES file: on each line a molecule and, after white space, its name or anything else."""

from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows

SUFFIXES = (".smi", ".smiles")


def read(file: File) -> Rows:
    rows = (Row(number, [*line.split(maxsplit=1), "", ""][:2]) for number, line in file.lines())
    # No molecule is spelt like RDKit's header, or begins with a bond.
    molecules = (row for row in rows if row.cells[0].lower() != "smiles" and row.cells[0][:1] != "#")
    return Rows("SMILES", molecules, ["smiles", "id"])
