"""Writes the files that the readers' tests read."""

import json

import pytest
from savings import SAVINGS
from savings import written as written

from seqsmith.data.records import Reading

every_saving = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


def write(folder, contents, suffix=".txt"):
    """As a.txt, b.txt and so on."""
    paths = [folder / f"{letter}{suffix}" for letter in "abc"[: len(contents)]]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def tsv(rows):
    return lines("\t".join(map(str, row)) for row in rows)


def jsonl(keys, rows, **options):
    return lines(json.dumps(dict(zip(keys, row, strict=True)), **options) for row in rows)


def conllu(*rows):
    """Each row is `ID FORM UPOS XPOS MISC`, or its beginning. Comments and empty lines stay as they are."""

    def full(row):
        number, form, upos, xpos, misc = (*row.split(" "), "_", "_", "_")[:5]
        return "\t".join([number, form, "_", upos, xpos, "_", "_", "_", "_", misc])

    return lines(full(row) if row[:1].isdigit() else row for row in rows)


def chosen(roles, *columns):
    return Reading.of(**{f"{role}_column": own for role, own in zip(roles.split(), columns, strict=False)})
