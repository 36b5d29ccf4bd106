"""CoNLL columns: a token and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from seqsmith.data.cells import as_string, width_of
from seqsmith.data.formats.conllu import WORD_NUMBER
from seqsmith.data.formats.quoting import unquoted_lines
from seqsmith.data.headers import Column
from seqsmith.data.inputs import LONGEST_TITLE, File
from seqsmith.data.records import Ahead, Row, Rows, Tally
from seqsmith.data.sources import counted
from seqsmith.data.tables import Table
from seqsmith.data.tags import OUTSIDE, is_marked, tags_come_first
from seqsmith.errors import DataError

SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_DOCUMENT_START = "-DOCSTART-"
_PHRASES = {"NP", "VP", "PP", "NC", "VC", "PC"}  # of the chunks that CoNLL-2003 has before its entities


def has_columns(file: File) -> bool:
    """Rather than a sentence on each line."""
    tabs, lines = _has_tabs(file), "\n".join(file.head).strip().split("\n")
    widths = Counter(
        len(_split(line, tabs)) for line in lines if not line.startswith(("# ", _DOCUMENT_START))
    )
    breaks = widths.pop(0, 0)
    width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
    is_regular = width > 1 and count > 0.8 * widths.total()
    return file.suffix.startswith(".conll") or (is_regular and (breaks > 0 or tabs))


def read(file: File) -> Rows:
    """Without comments. A row with no cells ends a sentence."""
    tabs = _has_tabs(file)
    rows = Ahead(Row(at, _split(line, tabs)) for at, line in (unquoted_lines(file) if tabs else file.lines()))
    filled = [row for row in rows.head if row.cells]
    plain = [row for row in filled if not row.cells[0].startswith("#")] or filled
    widths = Counter(len(row.cells) for row in plain)
    width = max(widths, key=lambda width: (widths[width], width), default=2)
    if width < 2 or 2 * widths[width] < widths.total():
        raise DataError(
            f"{file} has {'one column' if width < 2 else 'no regular columns'}. Give a token and its tag on "
            "each line, or two aligned files of tokens and tags; if it is CSV, give --format csv"
        )
    tags = {row.cells[-1] for row in plain if len(row.cells) == width}
    above, first = next(((at, row.line) for at, row in enumerate(plain) if len(row.cells) == width), (0, 0))
    # Only an empty line tells a title from a broken row.
    has_title = 0 < above <= LONGEST_TITLE and not rows.head[first - 2].cells
    file.skipped_title(above * has_title)
    below = (row for row in rows if row.line >= first or not has_title)
    return Rows("CoNLL columns", _token_rows(file, below, width, tags, tabs))


def find_sentences(table: Table) -> tuple[Iterator[list[Row]], int, int]:
    """With the places of their tokens and tags."""
    table.require_rows()
    width, named, firsts = table.width, table.named(table.columns), table.side(0)
    is_numbered = width > 2 and named.get("token") != 0 and all(map(WORD_NUMBER.fullmatch, firsts))
    numbers = list(map(_number, firsts))
    if is_numbered and "token" not in named and any(b > a + 1 for a, b in pairwise(numbers)):
        raise table.file.fault(
            table.head[0].line,
            "the first column may number the rows, or hold the tokens. Give --token-column 2 or 1",
        )
    if not named and width - is_numbered == 2:
        named["tag"] = width - 1 - tags_come_first(table.side(width - 2), table.side(width - 1))
    # As the names of sentences or documents do: each stands on several rows in a run, and never again.
    runs = 1 + sum(above != below for above, below in pairwise(firsts))
    is_named = width > 2 and len(set(firsts)) == runs <= len(firsts) / 2 and not is_marked(firsts[0])
    if is_named and not is_numbered and "token" not in named:
        raise table.file.fault(
            table.head[0].line,
            f"{firsts[0]!r:.40} may name a sentence, or be a token. Give the tokens' --token-column, from 1",
        )
    free = [place for place in range(is_numbered, width) if place not in named.values()]
    tag = named["tag"] if "tag" in named else _entity_column(table, free)
    token = named["token"] if "token" in named else next(place for place in free if place != tag)
    if has_gaps(table) or not (is_numbered or (is_named and token)):
        return sentences(table), token, tag
    # Without empty lines, a sentence begins where its own number changes or that of the words falls.
    counts_sentences = len(set(firsts)) < len(numbers) and numbers == sorted(numbers)
    return sentences(table, 0, counts_words=not counts_sentences), token, tag


def tokens_of(file: File, columns: Sequence[Column]) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's line and tokens, whether or not they have tags."""
    if any(_split(line, tabs=False)[1:] for line in file.sample if not line.startswith("# ")):
        groups, token, _ = find_sentences(Table(file, read(file), columns))
    else:
        file.refuse_chosen("a token a line")
        lines = (Row(at, _split(line, tabs=True)) for at, line in file.lines() if not line.startswith("# "))
        groups, token = sentences(lines), 0
    return ((rows[0].line, [row.cells[token] for row in rows]) for rows in groups if rows)


def has_gaps(table: Table) -> bool:
    return any(below.line > above.line + 1 for above, below in pairwise(table.head))


def sentences(
    rows: Iterable[Row], place: int | None = None, *, counts_words: bool = False
) -> Iterator[list[Row]]:
    """They end at an empty row or, if the column `place` names them, where it says so.

    It may be empty after a sentence's first row.
    """
    sentence: list[Row] = []
    last = ""
    for row in rows:
        is_gap = not width_of(row.cells) or _DOCUMENT_START in row.cells
        name = "" if is_gap or place is None else as_string(row.cells[place]).strip()
        is_new = (name == last or _number(name) < _number(last)) if counts_words else name != last
        if (name and last and is_new) or (is_gap and place is None):
            yield sentence
            sentence = []
        sentence += [] if is_gap else [row]
        last = name or last
    yield sentence


def _number(cell: str) -> int:
    return int(re.split("[-.]", cell)[0]) if WORD_NUMBER.fullmatch(cell) else 0


def _entity_column(table: Table, places: Sequence[int]) -> int:
    """The first column of entities, or else the last column."""

    def are_entities(tags: list[str]) -> bool:
        kinds = [tag[2:] for tag in tags if tag != OUTSIDE]
        are_phrases = 2 * sum(kind in _PHRASES for kind in kinds) > len(kinds)
        return set(tags) == set("BIO") or (sum(map(is_marked, tags)) > 0.9 * len(tags) and not are_phrases)

    marked = [place for place in places if are_entities(table.side(place))]
    return min(marked, key=lambda place: set(table.side(place)) == {OUTSIDE}, default=places[-1])


def _has_tabs(file: File) -> bool:
    rows = [line.rstrip() for line in file.sample if not line.startswith(("# ", _DOCUMENT_START))]
    return 2 * sum("\t" in row for row in rows) > len(rows)


def _split(line: str, tabs: bool) -> list[str]:
    if not (filled := line.rstrip()) or line.startswith(_DOCUMENT_START):
        return []
    if tabs:
        return filled.split("\t")
    token, mark, tag = line.partition(" -X- _ ")  # Label Studio's, whose labels may hold spaces
    # Not split(): a token may be a no-break or an ideographic space.
    return [token, "-X-", "_", tag.strip()] if mark else re.findall("[^ \t]+", line)


def _token_rows(file: File, rows: Iterator[Row], width: int, tags: set[str], tabs: bool) -> Iterator[Row]:
    is_inside, doubtful = False, Tally()
    for row in rows:
        cells = row.cells
        if cells and cells[0].startswith("#") and _is_comment(cells, width, tags, tabs, is_inside):
            is_plain = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
            if is_inside or len(cells) == width or not is_plain:
                doubtful.add(file.place(row.line))
            continue
        if cells and len(cells) != width:
            raise file.fault(
                row.line,
                f"{counted(len(cells), 'column')} where the other rows have {width}. Mend the row; an empty "
                "line ends a sentence",
            )
        if is_inside := bool(cells):
            tags.add(cells[-1])
        yield row
    doubtful.warn("took {} with # for a comment", "line")


def _is_comment(cells: Sequence[str], width: int, tags: set[str], tabs: bool, is_inside: bool) -> bool:
    """Of a line that begins with #. A token's row is none, even with too few or too many columns."""
    if len(cells) == width:
        # `# a` may be a comment or the token # with its tag. Inside a sentence it can only be the token.
        is_tag = cells[-1] in tags or cells[-1] == "#" or is_marked(cells[-1])
        return not (is_inside or is_tag) and (cells[0].startswith("# ") if tabs else cells[0] == "#")
    words = " ".join(cells).split()
    if is_inside:
        return words[0] == "#" and len(words) > 1 and tags.isdisjoint(words[1:width])
    return words[0] == "#" or tags.isdisjoint(words[1:width])
