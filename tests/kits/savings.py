"""The ways in which people's tools save one text. Every reader must see through them."""

import csv
import gzip
import io
import unicodedata

SAVINGS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank lines at the end": lambda text: text + "\n\n",
    "gzip": lambda text: gzip.compress(text.encode()),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()
