"""Files that could be misread without a word: each gives the clean data, or a message."""

import re

import pytest
from labelling_files import chosen, lines, tsv, write, written
from workbooks import workbook

from seqsmith.data.word_lists import read_word_list
from seqsmith.errors import DataError, collect_warnings
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.lm.data import load_corpus
from seqsmith.tasks.ranker.corpus import read_judgements
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.tagger.corpus import read_tagged

PAIRS = [("a house", "une maison"), ("a cat, at last", "un chat"), ('a 5" nail', "un clou")]
LABELLED = [("so good", "a"), ("bad, very bad", "b"), ("just fine", "a")]
SENTENCES = ["we came , we saw", "it was late", 'a 5" nail , bent']


def pairs(paths, *columns):
    return [each[:2] for each in read_pairs(paths, chosen("source target", *columns)).items]


def labelled(paths, *columns):
    return [(each.text, *each.labels) for each in read_classified(paths, chosen("label", *columns))[0]]


def segmented(paths):
    return [
        "".join(token + " " * (tag in "ES") for token, tag in zip(*each[:2], strict=True)).strip()
        for each in read_segmented(paths).items
    ]


def items(paths):
    corpus = load_corpus(paths, lines=True, holdout=0)
    return corpus.vocabulary.decode(corpus.train.ids).strip("\n").split("\n")


@pytest.fixture
def read(tmp_path):
    """Also checks that the warnings are those that `says` matches, and no others."""

    def read(reader, *contents, suffix=".csv", says=None):
        with collect_warnings(notes := []):
            found = reader(write(tmp_path, contents, suffix))
        assert [bool(says and re.search(says, note)) for note in notes] == [True] * len(notes), notes
        assert bool(notes) == bool(says)
        return found

    return read


@pytest.mark.parametrize("separator", ",;\t")
def test_rows_end_at_cr_where_cells_break_at_lf(read, separator):
    text = written(LABELLED, delimiter=separator).replace("\n", "\r").replace("just fine", '"just\nfine"')
    assert read(labelled, text, says="end at CR|line break inside quotes") == LABELLED


def test_items_end_at_cr_where_cells_break_at_lf(read):
    assert read(items, 'ann\r"bo\nlee"\rcy\r', says="end at CR|line break") == ["ann", "bo lee", "cy"]


def test_an_editor_adds_lf_to_a_file_of_cr(read):
    assert read(segmented, "\r".join(SENTENCES) + "\n", suffix=".txt", says="end at CR") == SENTENCES
    found = read(lambda paths: read_tagged(paths).items, "a\tX\rb\tY\r\rc\tX\n", suffix=".txt", says="at CR")
    assert [each[:2] for each in found] == [(["a", "b"], ["X", "Y"]), (["c"], ["X"])]


def test_mixed_line_ends_are_named(read):
    assert len(read(segmented, "a b\nc d\re f\rg h\ri j\n", suffix=".txt", says="line 2 holds carriage")) == 2
    assert read(items, "ann\rbo\rcy\n", suffix=".txt", says="kept 2 carriage returns") == ["ann\rbo\rcy"]


@pytest.mark.parametrize(
    "header",
    [("Target (fr)", "Source (en)"), ("target:", "source:"), ("TargetText", "SourceText"), ("#tgt", "src*")],
)
def test_usual_names_with_ornaments(read, header):
    assert read(pairs, written([header, *(pair[::-1] for pair in PAIRS)])) == PAIRS


def test_names_that_differ_only_in_their_ornaments_can_be_chosen(read):
    text = written([("Text (fr)", "Text (en)"), *(pair[::-1] for pair in PAIRS)])
    found = read(
        lambda paths: read_pairs(paths, chosen("source target", "text (en)", "text (fr)")).items, text
    )
    assert [each[:2] for each in found] == PAIRS


@pytest.mark.parametrize("header", [(0, 1), ("Column1", "Column2"), ("V1", "V2")])
def test_a_header_that_numbers_the_columns(read, header):
    assert read(pairs, written([header, *PAIRS])) == PAIRS


def test_numbers_that_are_data_stay(read):
    assert read(pairs, "0,1\n1,2\n") == [("0", "1"), ("1", "2")]


def test_an_unknown_header_is_doubted(read):
    rows = [(word, " ".join(word)) for word in (f"ha{letter}" for letter in "bcdfgklmnprst")]
    assert read(pairs, written(rows)) == rows
    text = written([("Wort", "Laute"), *rows])
    with pytest.raises(DataError, match=r"line 1 may be a header.*--source-column and --target-column"):
        read(pairs, text)
    assert read(lambda paths: pairs(paths, "Wort", "Laute"), text) == rows
    assert read(lambda paths: pairs(paths, "1", "2"), text, says="read as data") == [("Wort", "Laute"), *rows]


def test_a_long_title(read):
    rows = [*(["Note"] for _ in range(7)), ("target", "source"), *(pair[::-1] for pair in PAIRS * 3)]
    assert read(pairs, written(rows), says="skipped 7 rows above") == PAIRS * 3


def test_a_markdown_table(read):
    text = lines(f"| {text} | {label} |" for text, label in [("text", "label"), (":---", "---"), *LABELLED])
    assert read(labelled, text, suffix=".md") == LABELLED


def test_two_columns_of_one_name(read):
    text = written([("text", "label", "label"), *((*row, "other") for row in LABELLED)])
    with pytest.raises(DataError, match=r"several columns 'label'.* --label-column 2"):
        read(labelled, text)
    assert read(lambda paths: labelled(paths, "2"), text) == LABELLED


def test_rows_whose_cells_only_look_filled(read):
    found = read(lambda paths: read_judgements(paths)[0], 'why,so,1\n\u200b, ,\n"\u200b"\nwhy,no,0\n')
    assert [each[:3] for each in found] == [("why", "so", True), ("why", "no", False)]


def test_quotes_after_a_backslash(read):
    assert read(pairs, 'a,b\n"a \\"big, bad\\" one",c\nd,e\n')[1] == ('a "big, bad" one', "c")
    text = tsv([('"a"', '"b"'), ('"c \\"d\\""', '"e"'), ('"f"', '"g"')])
    assert read(pairs, text, suffix=".tsv") == [("a", "b"), ('c "d"', "e"), ("f", "g")]


def test_a_quoted_empty_row_in_tsv(read):
    assert read(pairs, written([PAIRS[0], [""], *PAIRS[1:]], delimiter="\t"), suffix=".tsv") == PAIRS


def test_two_tables_are_not_aligned_whatever_their_names(read):
    text = written([("text", "label"), *LABELLED])
    assert read(labelled, text, text, suffix=".txt") == LABELLED * 2


@pytest.mark.parametrize(("suffix", "separator"), [(".txt", "\t"), (".csv", ";"), (".csv", ",")])
def test_aligned_columns_with_a_spreadsheets_quotes(read, suffix, separator):
    sides = [written(([cell] for cell in side), delimiter=separator) for side in zip(*PAIRS, strict=True)]
    assert read(pairs, *sides, suffix=suffix) == PAIRS


@pytest.mark.parametrize("spoken", [['"Go on"', '"No"', '"Why"'], ['"Go, now"', '"No," he said', "Why"]])
def test_lines_of_speech_keep_their_quotes(read, spoken):
    assert read(pairs, lines(spoken), lines("abc"), suffix=".txt") == list(zip(spoken, "abc", strict=True))


def test_aligned_sheets_with_titles(read):
    sides = zip(("Export", "Export"), ("", ""), ("Text", "Label"), *LABELLED, strict=True)
    sheets = [workbook([cell] for cell in side) for side in sides]
    assert read(labelled, *sheets, suffix=".xlsx", says="skipped 1 row above") == LABELLED


def test_fasttext_from_a_spreadsheet(read):
    assert read(labelled, written([f"__label__{label} {text}", ""] for text, label in LABELLED)) == LABELLED


def test_the_plain_spelling_of_a_label_wins_a_tie(read):
    found = read(labelled, "text,label\nx,so\xa0so\ny,so so\nz,bad\n", says="respelt 1 label")
    assert [label for _, label in found] == ["so so", "so so", "bad"]


@pytest.mark.parametrize("reader", [segmented, items])
@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("top", [[], [["Text"]], [["Export of March"], [], ["Text"]]])
def test_one_column_keeps_its_commas(read, reader, separator, top):
    text = written([*top, *([line] for line in SENTENCES)], delimiter=separator)
    assert read(reader, text, says=top and "taken for a header|skipped 1 row") == SENTENCES


def test_one_column_beside_empty_ones(read):
    text = "sep=;\n" + written((["", line, ""] for line in SENTENCES), delimiter=";")
    assert read(segmented, text) == read(items, text) == SENTENCES


def test_a_listed_word_is_no_header(read):
    assert read(lambda paths: read_word_list(*paths, None), "the\nword\nof\n") == ["the", "word", "of"]


def test_a_bare_separator_does_not_cut_a_sentence_short(read):
    with pytest.raises(DataError, match="line 3: 3 cells where the other rows have 2"):
        read(segmented, "id,text\n1,it was late\n2,we came , we saw\n")


@pytest.mark.parametrize(("suffix", "save"), [(".csv", written), (".txt", tsv)])
def test_a_segmenter_refuses_columns_that_it_cannot_name(read, suffix, save):
    with pytest.raises(DataError, match="--text-column"):
        read(segmented, save(enumerate(SENTENCES)), suffix=suffix)


def test_a_segmenter_reads_characters_from_csv(read):
    rows = [("char", "tag"), ("我", "B"), ("们", "E"), (",", "S"), (), ("好", "S")]
    assert read(segmented, written(rows)) == ["我们 ,", "好"]


def test_text_that_was_never_cut_into_words(read):
    assert read(segmented, "a/b\nc/1\n我们\n", suffix=".txt", says="no sentence has more than one word")


def test_items_are_one_column_of_a_table(read):
    text = written([("name", "place"), *PAIRS])
    assert read(items, text, says="the column 'name' is read") == [name for name, _ in PAIRS]
    with pytest.raises(DataError, match="--text-column"):
        read(items, written(PAIRS))
