import datetime
import gzip
import io
import re

import pytest
from workbooks import members_of, workbook, zipped

from seqsmith.data.decoding import read_lines
from seqsmith.data.formats import workbook as workbooks
from seqsmith.data.inputs import File
from seqsmith.data.records import Reading
from seqsmith.errors import DataError, SeqsmithWarning

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [("text", "label"), *((f"café {number}", "good") for number in range(6))]
LINES = ["\t".join(row) for row in ROWS]
NOTES = [("Exported", "Monday"), ("By", "Zoë")]
SHEET = "xl/worksheets/sheet1.xml"


def read(data):
    return list(read_lines(io.BytesIO(data)))


def edited(book, old, new):
    members = members_of(book)
    sheet, count = re.subn(old, new, members[SHEET])
    assert count
    return zipped(members | {SHEET: sheet})


def test_each_row_is_a_line_wherever_the_table_lies():
    assert read(workbook(ROWS)) == read(gzip.compress(workbook(ROWS))) == LINES
    rows = [(), (None, "a", "b", " "), (), (None, "c\r\nd_x000D_\ne\tf"), (None, None, "g"), (None, "")]
    assert read(workbook(rows)) == ["", "a\tb", "", "c d e f\t", "\tg"]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (1.0, "General", "1"),
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (7, "000", "007"),
        (-1.5, "0.00", "-1.50"),
        (0.25, "0%", "25%"),
        (1234.5, "#,##0", "1234.5"),
        (True, "General", "TRUE"),
        ("007", "@", "007"),
    ],
)
def test_numbers(value, number_format, text):
    assert read(workbook([[value]], formats={"A1": number_format})) == [text]


def test_dates_and_errors_are_counted():
    row = [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 9, 30), datetime.time(9, 30)]
    with pytest.warns(SeqsmithWarning, match="ISO 8601 in 3 of its cells; the first is A1, 2024-03-01"):
        assert read(workbook([row])) == ["2024-03-01\t2024-03-01 09:30:00\t09:30:00"]
    with pytest.warns(SeqsmithWarning, match="errors as empty in 1 of its cells; the first is A1, #N/A"):
        assert read(workbook([["#N/A", "x"], ["y", "z"]])) == ["\tx", "y\tz"]


def test_a_formula_gives_its_value():
    assert read(edited(workbook([["=1+1", "x"]]), rb"<v ?/>|<v></v>", b"<v>2</v>")) == ["2\tx"]


def test_a_wrong_declared_size_cuts_nothing():
    assert read(edited(workbook(ROWS), rb'dimension ref="[^"]*"', b'dimension ref="A1:A1"')) == LINES


@pytest.mark.parametrize("sheets", [{"notes": NOTES, "data": ROWS}, {"data": ROWS, "notes": NOTES}])
def test_the_table_is_found_among_notes(sheets):
    with pytest.warns(SeqsmithWarning, match="read the sheet 'data', and not 'notes'"):
        assert read(workbook(**sheets)) == LINES


def test_two_tables_are_refused_unless_one_is_hidden():
    with pytest.raises(DataError, match=r"sheet 'train' and another on 'test'. Hide"):
        read(workbook(train=ROWS, test=ROWS[:2]))
    assert read(workbook(test=ROWS[:2], empty=[], train=ROWS, hidden=["train"])) == LINES[:2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), r"old Office file \(.xls or .doc\)"),
        ("a.xls", b"<html><table><tr><td>a,b</td></tr></table>", "is HTML or XML"),
        ("a.ods", zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}), "OpenDocument"),
        ("a.docx", zipped({"[Content_Types].xml": "", "word/document.xml": ""}), "no .xlsx workbook"),
        ("a.pdf", b"%PDF-1.7\ntext,label\n", "a PDF document"),
        ("a.txt", b"{\\rtf1\\ansi text,label}", "is rich text"),
        ("a.xlsx", workbook(ROWS)[:-200], "damaged workbook"),
        ("a.xlsx", edited(workbook(ROWS), b"</sheetData>", b""), "damaged workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_documents_are_refused_with_the_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=rf"{name}.*{message}.*[Ss]ave it.*CSV"):
        list(File(tmp_path / name, Reading()).lines())


def test_a_workbook_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(workbooks, "_MOST_BYTES", 100_000)
    with pytest.raises(DataError, match="unpacks to more than"):
        read(workbook([["a" * 30_000 + str(number)] for number in range(4)]))
