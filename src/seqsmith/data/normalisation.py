"""The one form in which models see text: NFC, lines that end in LF, no byte order marks."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

from seqsmith import _core

BYTE_ORDER_MARK = "\ufeff"

# These two keep memory level on any input. Real text comes nowhere near either.
_LF_SEARCH_CHARACTERS = 1 << 22
_LONGEST_RUN_OF_MARKS = 1024

# NUL, DOS's end of file, the soft hyphen, and marks of no width. str.strip knows none of them.
INVISIBLE = "\0\x1a\xad\u200b\u200c\u200d\u200e\u200f\u2060"
_BLANK = re.compile(rf"[\s{INVISIBLE}]*+")


to_nfc, to_nfd = _core.to_nfc, _core.to_nfd
normalise = (
    _core.normalise
)  # text given in memory: in NFC, with CRLF turned to LF and byte order marks dropped


def normalise_chunks(chunks: Iterable[str], *, exact: bool = False) -> Iterator[str]:
    """A file's text, normalised but, if `exact`, for accents and CRLF. Its cuts make no difference."""
    # Marks are dropped wherever they are, because files get concatenated.
    unmarked = (chunk.replace(BYTE_ORDER_MARK, "") for chunk in chunks)
    lines = _unify_line_ends(unmarked, exact)
    return filter(None, lines if exact else _compose(lines))


def _unify_line_ends(chunks: Iterator[str], keeps_crlf: bool) -> Iterator[str]:
    # What a CR means depends on whether the file has any LF, so text waits from the first CR on.
    waiting: list[str] = []
    waited = 0
    has_lf = False
    for chunk in chunks:
        has_lf = "\n" in chunk
        if not (has_lf or waiting or "\r" in chunk):
            yield chunk
            continue
        waiting.append(chunk)
        waited += len(chunk)
        if has_lf or waited > _LF_SEARCH_CHARACTERS:
            break

    open_cr = ""
    for chunk in chain(waiting, chunks):
        text = open_cr + chunk
        whole = text.rstrip("\r")
        if len(text) - len(whole) > _LF_SEARCH_CHARACTERS:
            whole = text
        open_cr = text[len(whole) :]
        whole = whole if keeps_crlf and has_lf else _crlf_to_lf(whole)
        yield whole if has_lf else whole.replace("\r", "\n")
    if open_cr:
        yield "\n" if has_lf else "\n" * len(open_cr)


def _crlf_to_lf(text: str) -> str:
    if "\r" not in text:
        return text
    text = text.replace("\r\n", "\n")
    if "\r\n" in text:  # CR CR LF: a file that was converted for Windows twice
        *lines, rest = text.split("\n")
        text = "\n".join([*(line.rstrip("\r") for line in lines), rest])
    return text


def _compose(chunks: Iterable[str]) -> Iterator[str]:
    unfinished = ""
    for chunk in chunks:
        text = to_nfc(unfinished + chunk)
        settled = _settled_length(text)
        unfinished = text[settled:]
        yield text[:settled]
    yield unfinished


def _settled_length(text: str) -> int:
    """How much of NFC text stays as it is, whatever follows: all before the last base character."""
    if not text.endswith("\n"):
        for index in reversed(range(max(len(text) - _LONGEST_RUN_OF_MARKS, 0), len(text))):
            if not unicodedata.combining(text[index]):
                return index
        if len(text) < _LONGEST_RUN_OF_MARKS:
            return 0
    return len(text)


def looks_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))
