"""A SMILES file: on each line a molecule and, after white space, its name or anything else."""

from seqsmith.data.records import File, Row, Rows


def read(file: File) -> Rows:
    split = (
        (number, [*line.split(maxsplit=1), "", ""][:2]) for number, line in enumerate(file.lines, start=1)
    )
    # No molecule is spelt like RDKit's header, or begins with a bond.
    rows = (
        Row(number, cells) for number, cells in split if cells[0].lower() != "smiles" and cells[0][:1] != "#"
    )
    return Rows("SMILES", rows, ["smiles", "id"])
