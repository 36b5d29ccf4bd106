"""fastText's format: on each line a text and, anywhere in it, labels that begin with __label__."""

import re

from seqsmith.data.formats import delimited, quoting
from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows

PREFIX = "__label__"
_LABEL = re.compile(rf"(?<!\S){PREFIX}(\S*?),?(?!\S)(?: ,(?= ))?")  # converters leave commas after labels


def is_fasttext(file: File) -> bool:
    """Rather than a table whose labels have the prefix."""
    lines = file.sample[:100]
    if file.suffix == ".csv":  # of one column, which is quoted where it has a comma
        lines = [quoting.unquoted(line.rstrip(",;")) for line in lines]
    labels = [_LABEL.findall(line) for line in lines]
    marked = sum(any(not re.search("[,;|]", label) for label in own) for own in labels)
    has_columns = file.share_with("\t") > 0.9 or file.suffix in delimited.SUFFIXES
    return 2 * marked > len(labels) and not (has_columns and (not labels[0] or file.reading.chosen))


def read(file: File) -> Rows:
    lines = ((row.line, row.cells[0]) for row in delimited.one_column(file) if row.cells[0].strip())
    rows = (Row(number, [_LABEL.sub("", line).strip(), _LABEL.findall(line)]) for number, line in lines)
    return Rows("fastText's format", rows, ["text", "label"])
