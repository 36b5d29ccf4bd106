"""One table of each task, in each way that a spreadsheet or a person saves it."""

import csv
import re

import pytest
from labelling_files import chosen, conllu, lines, tsv, write, written
from workbooks import workbook

from seqsmith.data.records import Remembered
from seqsmith.data.word_lists import read_dictionary, read_word_list
from seqsmith.errors import DataError, SeqsmithWarning, collect_warnings
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.ranker.corpus import read_judgements
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.tagger.corpus import read_tagged

pytestmark = pytest.mark.filterwarnings("error")

TEXTS = [
    "Great café , really",
    '" Fresh " fish ; no',
    'a 5" nail',
    "we loved it",
    "never again now",
    "too loud",
]
LABELS = ["good", "bad"] * 3
TAGS = [" ".join(["B-X"] + ["O"] * text.count(" ")) for text in TEXTS]
TOKENS = [
    (number, *pair)
    for number, both in enumerate(zip(TEXTS, TAGS, strict=True))
    for pair in zip(*map(str.split, both), strict=True)
]
CLASSIFIED = [(text, (label,)) for text, label in zip(TEXTS, LABELS, strict=True)]
SENTENCES = [(text.split(), tags.split()) for text, tags in zip(TEXTS, TAGS, strict=True)]
PAIRS = [(text, text.upper()) for text in TEXTS]
JUDGED = [("why ?", text, place % 2) for place, text in enumerate(TEXTS)]


def pairs(paths, *columns):
    return [each[:2] for each in read_pairs(paths, chosen("source target", *columns)).items]


def classified(paths, *columns):
    return [each[:2] for each in read_classified(paths, chosen("text label", *columns))[0]]


def tagged(paths, *columns):
    return [each[:2] for each in read_tagged(paths, chosen("token tag", *columns)).items]


def judged(paths, *columns):
    return [each[:3] for each in read_judgements(paths, chosen("query candidate label", *columns))[0]]


# The reader, the header, the rows, and what they must give.
TABLES = {
    "pairs": (pairs, ("source", "target"), PAIRS, PAIRS),
    "classifier": (classified, ("text", "label"), list(zip(TEXTS, LABELS, strict=True)), CLASSIFIED),
    "sentences": (tagged, ("tokens", "tags"), list(zip(TEXTS, TAGS, strict=True)), SENTENCES),
    "tokens": (tagged, ("sentence_id", "token", "tag"), TOKENS, SENTENCES),
    "ranker": (judged, ("query", "candidate", "label"), JUDGED, JUDGED),
}
# The suffix, and the content.
WAYS = {
    "semicolons": (".csv", lambda rows: written(rows, delimiter=";").encode("cp1252")),
    "sep=": (".txt", lambda rows: "sep=;\n" + written(rows, delimiter=";")),
    "sep=, saved again": (".csv", lambda rows: "sep=;;;\r\n" + written(rows, delimiter=";")),
    "sep=tab": (".csv", lambda rows: "sep=\t\n" + tsv(rows)),
    "Excel's Unicode text": (".txt", lambda rows: written(rows, delimiter="\t").encode("utf-16")),
    "stray quotes": (".tsv", tsv),
    "trailing separators": (".csv", lambda rows: written([*((*row, "", "") for row in rows), ("",) * 4])),
    "trailing tabs": (".tsv", lambda rows: tsv((*row, "") for row in rows)),
    "blank-looking lines": (
        ".tsv",
        lambda rows: tsv([*rows[:2], ["\u200b"], ["\xa0", "\u3000"], *rows[2:], "\x1a"]),
    ),
    "spaces around quotes": (
        ".csv",
        lambda rows: written(rows, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    ),
    "code fence": (".csv", lambda rows: f"```csv\n{written(rows)}```\n"),
    "xlsx": (".xlsx", workbook),
    "xlsx with a title and gaps": (
        ".XLSX",
        lambda rows: workbook([["Export"], [], *((None, *row) for row in [*rows[:3], (), *rows[3:]])]),
    ),
    "xlsx with all in one column": (
        ".xlsx",
        lambda rows: workbook([line] for line in written(rows).split("\n")),
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("table", TABLES)
def test_a_saved_table_gives_the_clean_data(tmp_path, table, way):
    (read, header, rows, expected), (suffix, save), notes = TABLES[table], WAYS[way], []
    with collect_warnings(notes):
        assert read(write(tmp_path, [save([header, *rows])], suffix)) == expected
    assert all(re.search("read as cp1252|skipped 1 row above", note) for note in notes)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("table", ["pairs", "classifier", "sentences", "ranker"])
def test_line_breaks_in_quoted_cells(tmp_path, table, separator):
    read, header, rows, expected = TABLES[table]
    text = written([header, *rows], delimiter=separator).replace("we loved it", '"we\r\nloved\nit"')
    with pytest.warns(SeqsmithWarning, match="1 row with a line break inside quotes"):
        assert read(write(tmp_path, [text], ".csv")) == expected


@pytest.mark.parametrize("save", [(".csv", written), (".xlsx", workbook)], ids=["csv", "xlsx"])
@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("table", ["pairs", "classifier", "sentences"])
def test_aligned_files_from_a_spreadsheet(tmp_path, table, has_header, save):
    (read, header, rows, expected), (suffix, content) = TABLES[table], save
    sides = [content([cell] for cell in side) for side in zip(*[header] * has_header, *rows, strict=True)]
    assert read(write(tmp_path, sides, suffix)) == expected


def test_quotes_around_a_comma_in_tsv(tmp_path):
    def read(*texts):
        return [source for source, _ in pairs(write(tmp_path, [tsv((text, "x") for text in texts)]))]

    quoted = ['"a, b"', '"c, d"', '"e, f"']
    assert read(*quoted, "g") == ["a, b", "c, d", "e, f", "g"]  # as Excel writes it
    assert read(*quoted, "g, h") == [*quoted, "g, h"]  # Excel would have quoted that too
    with pytest.warns(
        SeqsmithWarning, match="line 2: the quotes around 'a, b' are taken for a spreadsheet's"
    ):
        assert read("g", quoted[0]) == ["g", "a, b"]


def test_quotes_that_enclose_a_tab_or_a_line_break(tmp_path):
    assert pairs(write(tmp_path, ['"a\tb"\tx\nc\ty\nd\tz\n']))[0] == ("a\tb", "x")
    assert pairs(write(tmp_path, ['a\t"x\n5"\ty\nd\tz\n']))[:2] == [("a", '"x'), ('5"', "y")]


def test_a_typed_cell_may_begin_with_a_quotation(tmp_path):
    assert pairs(write(tmp_path, ['a,b\n"Fresh" fish,"x, y"\nc,d\n']))[1] == ('"Fresh" fish', "x, y")


def test_a_row_of_totals_is_no_example(tmp_path):
    with pytest.warns(SeqsmithWarning, match="line 5 is taken for a row of totals"):
        assert len(classified(write(tmp_path, ["text,label\nhot,1\ncold,0\nwarm,1\nTotal,2\n"]))) == 3


def test_labels_with_spaces_in_a_json_list(tmp_path):
    text = '{"text": "a", "labels": ["very good", "new"]}\n'
    assert classified(write(tmp_path, [text])) == [("a", ("very good", "new"))]


@pytest.mark.parametrize(
    "text",
    [
        ';;; CMUdict; a comment\n"QUOTE  K W OW1 T\nREAD  R IY1 D\nREAD(2)  R EH1 D\n',
        '"QUOTE K W OW1 T\nREAD R IY1 D\nREAD(2) R EH1 D # old\n',
    ],
)
def test_a_lexicon_with_spaces(tmp_path, text):
    assert pairs(write(tmp_path, [text])) == [
        ('"QUOTE', "K W OW1 T"),
        ("READ", "R IY1 D"),
        ("READ", "R EH1 D"),
    ]


@pytest.mark.parametrize(
    "text", ["we saw the soup\nit is a dog\nthey ran to us\n", "我们 喜欢 北京\n天气 很 好\n"]
)
def test_sentences_are_no_lexicon(tmp_path, text):
    with pytest.raises(DataError, match="has no columns"):
        pairs(write(tmp_path, [text]))


CONLL = [row for tokens, tags in SENTENCES for row in [*zip(tokens, tags, strict=True), ()]]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".xlsx", workbook(CONLL)),
        (".txt", written(CONLL, delimiter=";")),
        (".conll", tsv(row or ["\u200b"] for row in CONLL)),
    ],
    ids=["xlsx", "semicolons", "blank-looking breaks"],
)
def test_a_token_a_row_without_a_header(tmp_path, suffix, content):
    assert tagged(write(tmp_path, [content], suffix)) == SENTENCES


def test_a_title_above_conll_columns(tmp_path):
    with pytest.warns(SeqsmithWarning, match="skipped 1 row above"):
        assert tagged(write(tmp_path, ["My corpus\n\n" + tsv(CONLL)])) == SENTENCES


def test_conllu_that_went_through_a_spreadsheet(tmp_path):
    rows = [line.split("\t") for line in conllu('# text = " a', '1 " PUNCT', "2 a DET").split("\n")]
    text = written((row + [""] * (10 - len(row)) for row in rows), delimiter="\t")
    assert tagged(write(tmp_path, [text])) == [(['"', "a"], ["PUNCT", "DET"])]


@pytest.mark.parametrize("table", ["pairs", "classifier", "sentences"])
def test_a_column_cannot_be_chosen_in_aligned_files(tmp_path, table):
    read, _, rows, expected = TABLES[table]
    paths = write(tmp_path, [lines(side) for side in zip(*rows, strict=True)])
    with pytest.raises(DataError, match=r"--(target|label|tag)-column cannot apply.* aligned files"):
        read(paths, None, "1")
    assert read(paths, None, Remembered("1")) == expected


def test_two_files_that_have_a_chosen_column_are_tables(tmp_path):
    text = written([("Satz", "Urteil"), *TABLES["classifier"][2]])
    assert classified(write(tmp_path, [text, text]), "satz", "urteil") == CLASSIFIED * 2


@pytest.mark.parametrize("then", [("Satz", "gold"), ("3", "1"), ("2", "1")])
def test_the_columns_of_training_yield_to_another_layout(tmp_path, then):
    _, header, rows, _ = TABLES["classifier"]
    assert classified(write(tmp_path, [tsv([header, *rows])]), *map(Remembered, then)) == CLASSIFIED


WORDS = ["北京", "1,000", "café"]
COLUMNS = {
    "one column": (".csv", lambda cells, _: written([cell] for cell in cells)),
    "trailing separators": (".csv", lambda cells, _: written([cell, "", ""] for cell in cells)),
    "sep=": (".csv", lambda cells, _: "sep=;\n" + written(([cell] for cell in cells), delimiter=";")),
    "header": (".csv", lambda cells, name: written([["Export"], ["id", name], *enumerate(cells)])),
    "xlsx": (".xlsx", lambda cells, name: workbook([cell] for cell in [name, *cells])),
    "blank-looking lines": (".txt", lambda cells, _: lines([*cells, "\u200b", "\x1a"])),
}


@pytest.mark.parametrize("way", COLUMNS)
def test_files_of_one_column(tmp_path, way):
    suffix, save = COLUMNS[way]
    notes = []
    with collect_warnings(notes):
        for read in (read_dictionary, read_word_list):
            assert read(*write(tmp_path, [save(WORDS, "Word")], suffix), None) == WORDS
        found = read_segmented(write(tmp_path, [save(['我们 , " 好', "北京 大"], "Text")], suffix)).items
        assert [each[:2] for each in found] == [
            (list('我们,"好'), list("BESSS")),
            (list("北京大"), list("BES")),
        ]
    assert any("is taken for a header" in note for note in notes) == (way in ("header", "xlsx"))
