"""Decides whether the quotes of tab-separated text are text, or were added by a spreadsheet."""

import re
from collections import Counter
from pathlib import Path

from seqsmith.errors import warn
from seqsmith.text.streams import suffix

QUOTED_CELL = r'"(?:[^"]|"")*+"'
_AMONG_TABS = re.compile(rf"(?<![^\t\n]){QUOTED_CELL}(?![^\t\n])")
_FEWEST_TO_BE_A_HABIT = 3


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED_CELL, cell) else cell


def has_added_quotes(path: Path, text: str) -> bool:
    """A program quotes every cell, or all those with a quote, a tab, a line break or, in Excel, a comma."""
    if '"' not in text or suffix(path) == ".xlsx":
        return False
    rest = _AMONG_TABS.sub("0", text)
    insides = [cell[1:-1] for cell in _AMONG_TABS.findall(text)]
    if '"' in rest:
        if len(insides) >= max(text.count("\t"), _FEWEST_TO_BE_A_HABIT) and "\t" in text:
            line = rest.count("\n", 0, rest.index('"')) + 1
            warn(
                f"{path}: the quotes around its cells are read as text, as near line {line:,} there is one "
                "that no spreadsheet writes. If they are not text, save the table as .xlsx or CSV"
            )
        return False
    # Two stray quotes also enclose the tabs and line breaks between them, but then rows lose their shape.
    if any("\t" in inside for inside in insides):
        return _odd_rows(rest) < _odd_rows(text)
    if _odd_rows(rest) > _odd_rows(text):
        return False
    if re.fullmatch(r"[\s\d.-]*", rest):
        return True
    insides = list(filter(None, insides)) or insides  # a row of one empty cell is quoted too
    if not all(re.search('[",\n]', inside) for inside in insides):
        return False
    if any(inside == "," or re.search('["\n]', inside) for inside in insides):
        return True
    if "," in rest:
        return False
    if len(insides) < _FEWEST_TO_BE_A_HABIT:
        line = text.count("\n", 0, text.index('"')) + 1
        warn(
            f"{path}, line {line:,}: the quotes around {insides[0]!r:.40} are read as text. If a "
            "spreadsheet added them, save the table as .xlsx or CSV"
        )
    return len(insides) >= _FEWEST_TO_BE_A_HABIT


def without_added_quotes(path: Path, text: str) -> str:
    """For formats whose cells never hold a tab or a line break."""
    if not has_added_quotes(path, text):
        return text
    return _AMONG_TABS.sub(lambda cell: cell[0] if re.search("[\t\n]", cell[0]) else unquoted(cell[0]), text)


def without_quoted_lines(path: Path, text: str) -> str:
    """Of one column, saved as text. Lines of speech may all be quoted, but not only where they need it."""
    quoted = (line for line in text.split("\n") if '"' in line and line != '""')
    if all(re.fullmatch(QUOTED_CELL, line) and re.search('[",]', line[1:-1]) for line in quoted):
        return without_added_quotes(path, text)
    return text


def _odd_rows(text: str) -> int:
    widths = Counter(line.count("\t") for line in text.split("\n") if line.strip())
    return widths.total() - max((count for tabs, count in widths.items() if tabs), default=0)
