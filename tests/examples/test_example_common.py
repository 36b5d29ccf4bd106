"""What the worked methods share: reading tables, labels, and the held-out rows."""

import example_kit  # noqa: F401  # isort: skip
import numpy as np
import pytest
from class_labels import encode_labels, hold_out, read_labelled
from common import read_table
from savings import SAVINGS

from seqsmith import DataError, SeqsmithWarning

CLEAN = "size,weight,label\n1.5,-2,café\n3,0.25,\n5,6e2,tea\n7,8,tea\n"
NUMBERS = [[1.5, -2], [3, 0.25], [5, 600], [7, 8]]
FORMS = SAVINGS | {
    "cp1252": lambda text: text.encode("cp1252"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "no header": lambda text: text.split("\n", 1)[1],
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: text.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "declared separator": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title": lambda text: "Samples,,\n\n" + text,
    "padded": lambda text: text.replace(",", " , "),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "no separator before an empty label": lambda text: text.replace(",\n", "\n"),
    "NA": lambda text: text.replace(",\n", ",NA\n"),
    "empty rows": lambda text: text.replace("\n", "\n,,\n"),
    "question mark": lambda text: text.replace(",\n", ",?\n"),
    "R's row names": lambda text: "".join(
        f'"{i}",' * bool(i) + f"{row}\n" for i, row in enumerate(text.splitlines())
    ),
    "row numbers": lambda text: "".join(f"{i or ''},{row}\n" for i, row in enumerate(text.splitlines())),
}


def saved(folder, content):
    path = folder / "rows.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    table, label = read_labelled(saved(tmp_path, FORMS[form](CLEAN)), None)
    assert (table.width, label) == (3, 2)
    assert table.numbers([0, 1]).tolist() == NUMBERS
    assert table.texts(label) == ["café", "", "tea", "tea"]


def test_numbers_may_have_spaces_between_them(tmp_path):
    assert read_table(saved(tmp_path, " 1e9  2\n 3 4.5\n")).numbers().tolist() == [[1e9, 2], [3, 4.5]]


def test_a_header_of_column_numbers_is_no_row(tmp_path):
    assert read_table(saved(tmp_path, "0,1,2,kind\n5,6,7,a\n8,9,0,b\n")).lines == [2, 3]
    assert read_table(saved(tmp_path, "0,1,2,a\n5,6,7,a\n8,9,0,b\n")).lines == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*as the rows' numbers")
@pytest.mark.parametrize(
    "content",
    ["0,1,2,3\n5,6,7,3\n8,9,0,1\n", ",0,1,2,3\n0,5,6,7,3\n1,8,9,0,1\n", ",0,1,2,y\n0,5,6,7,3\n1,8,9,0,1\n"],
)
def test_a_frame_as_pandas_saves_it(tmp_path, content):
    assert read_table(saved(tmp_path, content)).numbers().tolist() == [[5, 6, 7, 3], [8, 9, 0, 1]]


def test_a_row_that_lacks_a_cell_is_pointed_out(tmp_path):
    with pytest.warns(SeqsmithWarning, match="1 row.s. lack a cell, first on line 2"):
        assert read_table(saved(tmp_path, "1,2,3\n4,6\n7,8,9\n")).texts(2) == ["3", "", "9"]


def test_stray_quotes_between_tabs_are_text(tmp_path):
    table = read_table(saved(tmp_path, '"Oh\ta\nwell" he said\tb\n'))
    assert table.rows == [['"Oh', "a"], ['well" he said', "b"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,x4\n5,6\n", r"rows.csv, line 4, column 2 \(b\): 'x4' is not a number"),
        ("1,x2\n3,4\n5,6\n", "line 1, column 2: 'x2' is not a number"),
        ("1,2\n,4\n", "line 2, column 1: the cell is empty"),
        ("1,2\n3,inf\n", "'inf' is not a number"),
        ("1;2.5\n3;1,234\n", "'1,234' is not a number"),
        ("1;900\n3;1,234\n", "'1,234' is not a number"),
        ("1\t2\n3\t1,234\n", "'1,234' is not a number"),
        ("1,2\n3,4,5\n6,7\n", "line 2: 3 cells where the other rows have 2"),
        ('1,2\n"3,4\n', "Mend the quotes"),
        ("\n", "is empty"),
        (b"\x93NUMPY\x01\x00v\x00", "is not text"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_table(saved(tmp_path, content)).numbers()


def test_whole_numbers_are_one_label_however_they_are_written():
    classes, y = encode_labels(["10", "2.0", "", "2", "1.000000000000000000e+01"], "labels")
    assert (classes, y.tolist()) == (["2", "10"], [1, 0, -1, 0, 1])


@pytest.mark.parametrize("size", [0.2, 20])
def test_held_out_rows_have_labels_in_proportion_though_the_file_is_sorted(size):
    y = np.repeat([-1, 0, 1, 2], [50, 69, 30, 1])
    assert np.bincount(y[hold_out(y, size)], minlength=3).tolist() == [14, 6, 0]


@pytest.mark.parametrize("cell", ["1,234,567.5", "1.234.567,5", "1\xa0234\xa0567,5", "1'234'567.5"])
def test_marks_of_thousands_that_have_one_reading(tmp_path, cell):
    (tmp_path / "a.tsv").write_text(f"x\ty\n{cell}\t1\n-{cell}\t2\n", "utf-8")
    table = read_table(tmp_path / "a.tsv")
    assert table.is_numeric(0)
    assert table.numbers([0]).tolist() == [[1234567.5], [-1234567.5]]


def test_a_row_of_totals_is_no_data(tmp_path):
    (tmp_path / "a.csv").write_text("day,sold\nMon,3\nTue,4\nTotal,7\n")
    with pytest.warns(SeqsmithWarning, match="skipped line 4, a row of totals"):
        assert read_table(tmp_path / "a.csv").numbers([1]).tolist() == [[3], [4]]
    (tmp_path / "b.csv").write_text("kind,sold\ntotal,3\npartial,4\ntotal,7\n")
    assert read_table(tmp_path / "b.csv").numbers([1]).tolist() == [[3], [4], [7]]
