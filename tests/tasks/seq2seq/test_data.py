import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import savings
from savings import written

from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.seq2seq.corpus import read_pairs

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = [
    ("Ein Mann läuft, sehr schnell.", "A man runs, very fast."),
    ('"Grüß dich", sagt sie.', '"Hello", she says.'),
    ("Das Café öffnet", "The café opens"),
    ("Zwei Hunde; ein Ball", "Two dogs; a ball"),
    ("Größe zählt", "Size counts"),
]
RECORDS = [{"source": source, "target": target} for source, target in PAIRS]
HEADER = ("source", "target")


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix=".txt", **options):
        paths = [tmp_path / f"{letter}{suffix}" for letter in "abc"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [pair[:2] for pair in read_pairs(paths, Reading.of(**options)).items]

    return read


FORMS = {
    "tsv": [tsv(PAIRS)],
    "csv": [written([HEADER, *PAIRS])],
    "jsonl": [jsonl(RECORDS)],
    "aligned": ["".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True)],
}
SAVINGS = savings.SAVINGS | {"cp1252": lambda text: text.encode("cp1252")}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_pairs(read, form, saving):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*read as cp1252|dropped 2 pairs with an empty side")
        assert read(*map(SAVINGS[saving], FORMS[form])) == PAIRS


LAYOUTS = {
    "csv without a header": written(PAIRS),
    "semicolons": written(PAIRS, delimiter=";"),
    "bars": written(PAIRS, delimiter="|"),
    "declared separator": "sep=;\n" + written(PAIRS, delimiter=";"),
    "tsv from a spreadsheet": written(PAIRS, delimiter="\t"),
    "all quoted": written([HEADER, *PAIRS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "all but numbers quoted": written(
        [("id", *HEADER), *((7, *pair) for pair in PAIRS)], delimiter="\t", quoting=csv.QUOTE_NONNUMERIC
    ),
    "trailing separators": tsv((*pair, "", "") for pair in PAIRS),
    "empty first column": tsv(("", *pair) for pair in PAIRS),
    "empty rows": tsv([PAIRS[0], ("", ""), (), *PAIRS[1:]]),
    "padding": tsv((f" {source} ", f"{target} ") for source, target in PAIRS).replace(" \n", "\0\n", 1),
    "header in capitals": tsv([("Source Text", "TARGET"), *PAIRS]),
    "target first": tsv(row[::-1] for row in [HEADER, *PAIRS]),
    "more columns": tsv([("note", "src", "by", "tgt"), *(("x", a, "y", b) for a, b in PAIRS)]),
    "languages": tsv([("de-DE", "en-GB"), *PAIRS]),
    "a language and a role": tsv([("German", "Translation"), *PAIRS]),
    "index of pandas": written([("", "de", "en"), *(("1", *pair) for pair in PAIRS)]),
    "ids": written([("id", "de", "en"), *(("1", *pair) for pair in PAIRS)]),
    "json lists": jsonl(PAIRS),
    "json array": json.dumps(RECORDS),
    "json array with indents": json.dumps(RECORDS, indent="\t"),
    "json array in an object": json.dumps({"version": 1, "data": RECORDS}, indent=1),
    "json keys in any order": jsonl([RECORDS[0], *(dict(reversed(item.items())) for item in RECORDS[1:])]),
    "json translations": jsonl({"id": 1, "translation": {"de": a, "en": b}} for a, b in PAIRS),
    "json metadata with the same key": jsonl(item | {"meta": {"source": "web"}} for item in RECORDS),
    "json sides with the same key": jsonl({"a": {"text": a}, "b": {"text": b}} for a, b in PAIRS),
    "json tokens": jsonl({"source": a.split(), "target": b.split()} for a, b in PAIRS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_clean_pairs(read, layout):
    assert read(LAYOUTS[layout]) == PAIRS


def test_three_bars_are_a_separator(read):
    assert read("ein Hund ||| a dog\nja ||| yes\n") == [("ein Hund", "a dog"), ("ja", "yes")]


@pytest.mark.parametrize("header", [[HEADER], [("de", "en")], []])
def test_a_title_is_skipped_and_counted(read, header):
    with pytest.warns(SeqsmithWarning, match="skipped 2 rows above"):
        assert read(tsv([("My corpus",), ("May 2020", ""), (), *header, *PAIRS])) == PAIRS


def test_a_repeated_header_is_skipped_and_counted(read):
    with pytest.warns(SeqsmithWarning, match="1 repeat of the header"):
        assert read(tsv([HEADER, *PAIRS]) * 2) == PAIRS * 2


def test_a_word_that_is_also_a_column_name_is_data(read):
    pairs = [("test", "t e s t"), ("text", "t e k s t"), ("the", "D @")]
    assert read(tsv(pairs)) == pairs


def test_a_doubtful_header_is_refused(read):
    text = tsv([("word", "Wort"), *PAIRS])
    with pytest.raises(DataError, match=r"line 1 may be a header.*--source-column"):
        read(text)
    assert read(text, source_column="word") == PAIRS


def test_columns_are_chosen_by_name_or_number(read):
    rows = [(b, "x", a) for a, b in PAIRS]
    assert read(tsv(rows), source_column="3", target_column="1") == PAIRS
    assert read(tsv([("Out", "by", "In"), *rows]), source_column="in", target_column="OUT") == PAIRS


def test_a_last_column_may_be_mostly_empty(read):
    rows = [(*pair, "checked" * (pair == PAIRS[2])) for pair in PAIRS]
    assert read(tsv(rows), source_column="1", target_column="2") == PAIRS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ("source,target\n", {}, "no rows of data"),
        ("one\ntwo\n", {}, "has no columns"),
        ("a\tb\tc\n", {}, "3 columns and no header.*--source-column and --target-column"),
        ("a\tb\nc\td\te\nf\tg\n", {}, "line 2: 3 cells where the other rows have 2"),
        ('a,b\nc,d\n"e,f\ng,h\n', {}, "line 3: a quoted cell"),
        ("source,target\na,b\n", {"target_column": "de"}, "no column 'de'.*'source', 'target'"),
        ("a,b\n", {"source_column": "1", "target_column": "1"}, "chosen twice"),
        ("source,target\na,\n", {}, "no pairs are left"),
        (jsonl(RECORDS) + "{oops}\n", {}, "line 6: not valid JSON"),
        ('[\n{"a": "b"},\n{"a" "b"}\n]', {}, "line 3: not valid JSON"),
        (jsonl([*RECORDS, ["a", "b"]]), {}, "line 6: this is not a JSON object"),
        (jsonl([{"source": "a", "target": ["A dog.", "One dog."]}]), {}, "line 1: .* neither a text"),
        ('{"source": "a", "target": "\\ud800"}', {}, "line 1 holds the lone surrogate"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(read, text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


def test_a_file_named_jsonl_is_never_read_as_csv(read):
    with pytest.raises(DataError, match="line 1: not valid JSON"):
        read("// pairs\n" + jsonl(RECORDS), suffix=".jsonl")


def test_json_numbers_keep_their_spelling_and_missing_values_are_empty(read):
    with pytest.warns(SeqsmithWarning, match="dropped 3 pairs"):
        assert read('{"a": 1.50, "b": 7}\n{"a": "x", "b": NaN}\n{"a": null, "b": "x"}\n{"a": "x"}') == [
            ("1.50", "7")
        ]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Come in', "Herein"), ("now", 'jetzt"'), ("a", "b")],
        [("about", '@ "b aU t'), ("able", '"eI b l')],
        [('"Yes"', '"Ja"'), ("No", "Nein")],
        [('{"a": 1}', "one"), ('{"a": 2}', "two")],
    ],
)
def test_quotes_and_braces_in_tsv_are_text(read, pairs):
    assert read(tsv(pairs)) == pairs


def test_rows_that_quotes_join_are_counted(read):
    with pytest.warns(SeqsmithWarning, match="1 row with a line break inside quotes.*line 2"):
        assert read('a,b\n"c, d\ne",f\ng,h\ni,j\n')[1] == ("c, d e", "f")


def test_a_doubtful_separator_is_refused_and_can_be_declared(read):
    text = "walk V;PST,walked\nsee V;PST,saw\n"
    with pytest.raises(DataError, match=r"--format csv.*sep=,"):
        read(text)
    assert read(text, format="csv")[1] == ("see V", "PST,saw")
    assert read("one, two;eins\n1,5;anderthalb\n") == [("one, two", "eins"), ("1,5", "anderthalb")]
    assert read("sep=,\n" + text) == read("source,target\n" + text)
    assert read("sep=,\n" + text)[1] == ("see V;PST", "saw")


def test_several_tables_are_joined_and_not_aligned(read):
    assert read(tsv(PAIRS[:2]), tsv(PAIRS[2:4])) == PAIRS[:4]
    assert read(written(PAIRS), jsonl(RECORDS), tsv(PAIRS), suffix=".csv") == PAIRS * 3


def test_unequal_line_counts_are_both_named(read):
    with pytest.raises(DataError, match=r"a\.txt has 3 lines and .*b\.txt has 2\."):
        read("a\nb\nc\n", "x\ny\n")


@pytest.mark.parametrize("odd", ["\r", "\0", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1c"])
@pytest.mark.parametrize("form", ["aligned", "tsv", "csv", "jsonl"])
def test_no_character_inside_a_line_shifts_the_pairs(read, form, odd):
    pairs = [*PAIRS, (f"one{odd}two", "eins"), ("last", "letzte")]
    files = {
        "aligned": ["\n".join(side) for side in zip(*pairs, strict=True)],
        "tsv": [tsv(pairs)],
        "csv": [written(pairs)],
        "jsonl": [jsonl(pairs)],
    }
    assert read(*files[form]) == [(source.replace("\r", " "), target) for source, target in pairs]


def test_pairs_with_an_empty_side_are_dropped_together(read):
    with pytest.warns(SeqsmithWarning, match=r"dropped 2 pairs with an empty side.*a\.txt, line 2"):
        assert read("a\n\nc\nd\n", "w\nx\n \nz\n") == [("a", "w"), ("d", "z")]


def in_memory(data):
    return [pair[:2] for pair in read_pairs(as_source(data)).items]


@pytest.mark.parametrize("holder", [list, tuple, iter, np.array, lambda pairs: dict(pairs).items()])
def test_pairs_in_memory(holder):
    assert in_memory(holder(PAIRS)) == PAIRS


def test_pairs_in_memory_are_cleaned_like_those_of_files():
    assert in_memory([(Path("a.png"), " cafe\u0301\r\nnoir\n")]) == [("a.png", "café noir")]


def test_a_set_has_the_same_order_in_every_run():
    pairs = [(letter, letter.upper()) for letter in "abcdefghijkl"]
    assert in_memory(set(pairs)) == pairs


class Frame(list):
    columns = HEADER


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([("a", "b"), ("a", "b", "c")], "example 2"),
        ([("a", "b"), ("a", None)], "example 2"),
        (["some text", "more text"], r"give \(source, target\) pairs"),
        ([("a", "b"), "c"], "only pairs"),
        (dict(PAIRS), "cannot be a dict"),
        (Frame(HEADER), "cannot be a Frame"),
    ],
)
def test_other_things_in_memory_are_refused(data, message):
    with pytest.raises(DataError, match=message):
        in_memory(data)
