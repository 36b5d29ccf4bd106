import unicodedata

import numpy as np
import pytest
from labelling_files import chosen, conllu, every_saving, jsonl, lines, tsv, write, written

from seqsmith.data.formats.conllu import conllu_row
from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.data.tags import Sentence
from seqsmith.errors import DataError, SeqsmithWarning, SettingError
from seqsmith.tasks.tagger.corpus import are_characters, as_characters, read_tagged

pytestmark = pytest.mark.filterwarnings("error")

SENTENCES = [
    (["#", "1", "café", "in", "New", "York"], ["O", "O", "O", "O", "B-LOC", "I-LOC"]),
    (['"', "Zoë", ",", "it's", '"', "#fun"], ["O", "B-PER", "O", "O", "O", "O"]),
    (["#Oslo", "is", "#", "2"], ["B-LOC", "O", "O", "O"]),
]
SPACED = [[" ".join(side) for side in sentence] for sentence in SENTENCES]
PAIRS = [list(zip(*sentence, strict=True)) for sentence in SENTENCES]
ROWS = [row for pairs in PAIRS for row in [*pairs, ()]]


def columns(layout, end=""):
    """`layout` takes the token, the tag, and the numbers of the word and of the sentence."""
    return "".join(
        lines([*(layout.format(*pair, word, sentence) for word, pair in enumerate(pairs, start=1))])
        + ("" if end is None else f"{end}\n")
        for sentence, pairs in enumerate(PAIRS, start=1)
    )


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix=".txt", **options):
        return [
            each[:2] for each in read_tagged(write(tmp_path, contents, suffix), Reading.of(**options)).items
        ]

    return read


def in_memory(items):
    return [sentence[:2] for sentence in read_tagged(as_source(items)).items]


FORMS = {
    "tabs": [columns("{0}\t{1}")],
    "spaces": [columns("{0} NN I-NP {1}")],
    "conllu": [conllu(*columns("{2} {0} {1}").split("\n"))],
    "aligned": [lines(side) for side in zip(*SPACED, strict=True)],
    "jsonl": [jsonl(["tokens", "ner_tags"], SENTENCES, ensure_ascii=False)],
    "sentences in tsv": [tsv(SPACED)],
}
LAYOUTS = {
    "breaks of one tab": columns("{0}\t{1}", "\t"),
    "breaks of spaces": columns("{0} {1}", "  "),
    "several breaks": columns("{0}\t{1}", "\n\n"),
    "trailing tabs": columns("{0}\t{1}\t"),
    "padded": columns("  {0:<9} {1:<7}"),
    "padded cells": columns("{0} \t {1}"),
    "numbered": columns("{2}\t{0}\t{1}"),
    "numbered without breaks": columns("{2}\t{0}\t{1}", None),
    "numbered sentences without breaks": columns("{3}\t{0}\t{1}", None),
    "tags first": columns("{1}\t{0}"),
    "header": "Tag\tWord\n" + columns("{1}\t{0}"),
    "header over more columns": "pos ner token\n" + columns("NN {1} {0}"),
    "documents": "-DOCSTART- -X- O O\n\n" + columns("{0} NN I-NP {1}", "-DOCSTART- -X- O O"),
    "documents with spaces among tabs": "-DOCSTART- -X- O O\n" + columns("{0}\t{1}"),
    "comments": "# id = 1 2\n" + columns("{0} {1}", "\n# text = a # b"),
    "more comments than rows": lines(["# a b"] * 30) + columns("{0}\t{1}"),
    "saved by a spreadsheet": written(ROWS, delimiter="\t"),
    "padded with NUL": columns("{0}\t{1}").replace("York", "York\0"),
    "all quoted, with empty cells": written([row or ("", "") for row in ROWS], delimiter="\t", quoting=1),
    "all quoted": written(ROWS, delimiter="\t", quoting=1),
    "csv by content": written([("token", "tag"), *ROWS]),
    "semicolons": written([("token", "tag"), *ROWS], delimiter=";"),
    "sentence ids": "sentence_id\tword\ttag\n" + columns("s{3}\t{0}\t{1}", None),
    "sentences named on their first row": written(
        [("Sentence #", "Word", "POS", "Tag")]
        + [
            ("" if place else f"Sentence: {number}", token, "NN", tag)
            for number, pairs in enumerate(PAIRS)
            for place, (token, tag) in enumerate(pairs)
        ]
    ),
    "sentences in csv": written([("sentence", "labels"), *SPACED]),
    "lists from pandas": written([("tokens", "tags"), *SENTENCES]),
    "arrays from pandas": written([("tokens", "tags"), *(map(np.array, each) for each in SENTENCES)]),
    "json with spaces between": jsonl(["text", "tags"], SPACED),
    "json with decomposed escapes": jsonl(
        ["tokens", "tags"], [([unicodedata.normalize("NFD", each) for each in a], b) for a, b in SENTENCES]
    ),
}


@every_saving
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form, save):
    assert read(*map(save, FORMS[form])) == SENTENCES


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    assert read(LAYOUTS[layout]) == SENTENCES


def test_a_title_and_a_repeated_header_are_skipped_aloud(read):
    part = "token\ttag\n" + columns("{0}\t{1}")
    with pytest.warns(SeqsmithWarning, match="skipped 1 row above"):
        assert read("Exported on Monday\n\n" + part) == SENTENCES
    with pytest.warns(SeqsmithWarning, match="skipped 1 repeat"):
        assert read(part * 2) == SENTENCES * 2


@pytest.mark.parametrize("layout", ["sentence ids", "sentences named on their first row", "semicolons"])
def test_a_title_above_a_table(read, layout):
    with pytest.warns(SeqsmithWarning, match="skipped 1 row above"):
        assert read("Exported on Monday\n\n" + LAYOUTS[layout]) == SENTENCES


def test_columns_are_chosen_by_name_or_number(read):
    text = "a\tDT\tO\nb\tNN\tB-X\n"
    assert read(text, tag_column="2") == [(["a", "b"], ["DT", "NN"])]
    assert read("Wort\tArt\tName\n" + text, tag_column="art") == [(["a", "b"], ["DT", "NN"])]
    assert read("DT a\nNN b\n", tag_column="1") == [(["a", "b"], ["DT", "NN"])]
    assert read("DT a\nNN b\n", token_column="2") == [(["a", "b"], ["DT", "NN"])]
    with pytest.raises(DataError, match="no column '4' for --tag-column: it has 3 columns"):
        read(text, tag_column="4")
    with pytest.raises(DataError, match="chosen twice"):
        read(text, token_column="2", tag_column="2")


def test_digits_that_do_not_count_are_asked_about(read):
    text = "7 odd X\n4 even Y\n9 odd X\n"
    with pytest.raises(DataError, match="--token-column 2 or 1"):
        read(text)
    assert read(text, token_column="1") == [(["7", "4", "9"], ["X", "Y", "X"])]


def test_a_wider_treebank_is_read_as_columns(read):
    text = tsv([[number, word, *"_" * 2, tag, *"_" * 9] for number, word, tag in ["1aX", "2bY"]])
    assert read(text, tag_column="5") == [(["a", "b"], ["X", "Y"])]


def test_tokens_and_tags_may_hold_spaces(read):
    expected = [(["Hà Nội", "\u3000", "chef"], ["B-LOC", "O", "B-Job Title"])]
    assert read(tsv(zip(*expected[0], strict=True))) == expected
    assert read(jsonl(["tokens", "tags"], expected)) == expected
    assert read("a O\n\u3000 O\n10\xa0000 B-N\n") == [(["a", "\u3000", "10\xa0000"], ["O", "O", "B-N"])]


def test_quotes_that_no_spreadsheet_wrote_are_text(read):
    assert read('"a"\tX\n""\tY\nb\tX\n') == [(['"a"', '""', "b"], ["X", "Y", "X"])]
    assert read('"\t"\n"\t"\nb\tX\n') == [(['"', '"', "b"], ['"', '"', "X"])]


@pytest.mark.parametrize("first", ["#\tSYM", "# B-rare", "# #", "#tag rare"])
def test_a_sentence_may_begin_with_a_hash_whose_tag_is_rare(read, first):
    (token, tag), gap = first.split(), "\t" if "\t" in first else " "
    assert read(f"{first}\na{gap}O\nb{gap}O\n") == [([token, "a", "b"], [tag, "O", "O"])]


@pytest.mark.parametrize("text", ["# notes\na O\nb O\n", "# a = b\tc\na\tO\nb\tO\n", "#begin\na O\nb O\n"])
def test_a_comment_that_might_be_a_token_is_counted(read, text):
    with pytest.warns(SeqsmithWarning, match="took 1 line with # for a comment; the first is at .*line 1"):
        assert read(text) == [(["a", "b"], ["O", "O"])]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("lost", "1 column where the other rows have 2"),
        ("lost\t", "1 column where"),
        ("#", "1 column where"),
        ("#tag", "1 column where"),
        ("a\tO\tO", "3 columns where"),
        ("#tag\tO\tO", "3 columns where"),
        ("# O", "1 column where"),
        ("\tO", "its token is empty"),
        ("New York\tB-LOC I-LOC", "'B-LOC I-LOC' is several tags"),
    ],
)
def test_a_bad_row_is_reported_with_its_file_and_line(read, row, message):
    with pytest.raises(DataError, match=rf"a\.txt, line 5: {message}"):
        read(f"a\tO\nb\tO\n\nc\tO\n{row}\nd\tO\n")


def test_a_hashtag_with_a_column_too_many_is_no_comment(read):
    with pytest.raises(DataError, match="line 1: 3 columns"):
        read("#tag\tO\tx\na\tO\nb\tO\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\n", "has one column"),
        ("a b\nc d e\nf g h i\n", "no regular columns. .* two aligned files"),
        ("-DOCSTART- O\n\n", "no rows of data"),
        ("token\ttag\n", "no rows of data"),
        ("\n \n", "is empty"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}\n', "line 1: 2 tokens, but 1 tag"),
        ('{"tokens": ["a", ""], "tags": ["O", "O"]}\n', "line 1: one of its tokens is empty"),
        ('{"tokens": ["\\ud83d"], "tags": ["O"]}\n', "line 1 holds the lone surrogate"),
    ],
)
def test_files_that_hold_no_tagged_sentences(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_tokens_that_lost_their_sentences_are_pointed_out(read):
    with pytest.warns(SeqsmithWarning, match="every sentence has one token"):
        read(jsonl(["word", "tag"], PAIRS[0]))


TREEBANK = conllu(
    "# text = Vámonos al mar",
    "1-2 Vámonos",
    "1 Vamos VERB v",
    "2 nos PRON p",
    "2.1 ir VERB v",
    "# a comment between words",
    "3-4 al",
    "3 a ADP s",
    "4 el DET d",
    "5 # SYM f SpaceAfter=No",
    "",
    "0.1 es AUX v",
    "1 _ SYM f",
    "2 mar NOUN n",
)
WORDS = [["Vamos", "nos", "a", "el", "#"], ["_", "mar"]]


@pytest.mark.parametrize("options", [{"tag_column": "XPOS"}, {"tag_column": "5"}, {"usual_column": "xpos"}])
def test_conllu_gives_words_with_the_chosen_column(read, tmp_path, options):
    upos = [["VERB", "PRON", "ADP", "DET", "SYM"], ["SYM", "NOUN"]]
    assert read(TREEBANK) == list(zip(WORDS, upos, strict=True))
    reading = chosen("tag", options.get("tag_column"))
    found = read_tagged(write(tmp_path, [TREEBANK]), reading, options.get("usual_column", "upos"))
    assert [sentence.tags for sentence in found.items] == [list("vpsdf"), list("fn")]
    assert (found.column, found.items[1].place) == ("xpos", f"{tmp_path / 'a.txt'}, line 13")


def test_treebanks_that_were_joined_without_an_empty_line(read):
    assert [tokens for tokens, _ in read(TREEBANK * 2)] == WORDS * 2


def test_faults_in_conllu(read):
    with pytest.raises(DataError, match="column DEPREL is empty"):
        read(TREEBANK, tag_column="deprel")
    with pytest.raises(SettingError, match="no column 'ner'"):
        read(TREEBANK, tag_column="ner")
    with pytest.raises(DataError, match="both column 2"):
        read(TREEBANK, tag_column="form")
    with pytest.raises(DataError, match=r"a\.txt, line 4: 9 columns where CoNLL-U has 10"):
        read(TREEBANK.replace("nos\t_\tPRON", "nos\tPRON"))
    with pytest.raises(DataError, match="line 2: 1 column where CoNLL-U has 10, with tabs"):
        read(TREEBANK.replace("\t", " "))


def test_a_row_of_conllu_keeps_every_cell_for_writing_back():
    line = "1\t 10 000\tlemma \t_\t_\tA=b|C=d\t0\troot\t_\tSpaceAfter=No \t"
    assert "\t".join(conllu_row("file", 1, line).cells) == line


def test_aligned_files_in_either_order_and_with_a_header(read):
    tokens, tags = FORMS["aligned"]
    assert read(tags, tokens) == read(tokens.replace("York", "York\0"), tags) == SENTENCES
    assert read("Tokens\n" + tokens, "Tags\n" + tags) == SENTENCES
    assert read("\n" + tokens, "\n" + tags) == SENTENCES


def test_a_small_alphabet_is_not_taken_for_tags(read):
    tags = [f"state{number}" for number in range(8)]
    assert read("A C A C A C A C\n", " ".join(tags)) == [(list("AC" * 4), tags)]


def test_aligned_files_of_one_token_a_line(read):
    sides = [lines(row[side] if row else "" for row in ROWS) for side in (0, 1)]
    assert read(*sides) == SENTENCES


def test_aligned_sentences_of_one_length_are_not_columns(read):
    assert read("Ann Lee\n\nBo Ek\n", "first last\n\nfirst last\n") == [
        (["Ann", "Lee"], ["first", "last"]),
        (["Bo", "Ek"], ["first", "last"]),
    ]


@pytest.mark.parametrize("form", ["tabs", "spaces", "conllu", "jsonl", "sentences in tsv"])
def test_two_whole_files_are_joined(read, form):
    assert read(*FORMS[form] * 2) == SENTENCES * 2


def test_unequal_counts_in_aligned_files(read):
    with pytest.raises(DataError, match=r"a\.txt, line 2: 3 tokens, but 2 tags on the same line of .*b\.txt"):
        read("to Rome\nto New York\n", "O B-LOC\nO B-LOC\n")
    with pytest.raises(DataError, match=r"a\.txt, line 1: 0 tokens, but 1 tag"):
        read("\nto Rome\n", "O\nO B-LOC\n")
    with pytest.raises(DataError, match=r"a\.txt has 2 lines and .*b\.txt has 1"):
        read("to Rome\nto New York\n", "O B-LOC\n")


def test_tags_may_belong_to_characters(read):
    chinese = [(list("去北京"), ["O", "B-LOC", "I-LOC"]), (["好"], ["O"])]
    assert read("去北京\n好\n", "O B-LOC I-LOC\nO\n") == chinese
    assert read("去北京\tO B-LOC I-LOC\n好\tO\n") == chinese
    assert read("5 kg\n", "B-W O O\n") == [(["5", " k", "g"], ["B-W", "O", "O"])]
    assert read("5 kg\n", "B-W O O O\n") == [(["5", " ", "k", "g"], ["B-W", "O", "O", "O"])]


def test_data_in_memory():
    assert in_memory(SENTENCES) == in_memory(SPACED) == in_memory([*PAIRS, []]) == SENTENCES
    assert (
        in_memory([(text, tags) for (text, _), (_, tags) in zip(SPACED, SENTENCES, strict=True)]) == SENTENCES
    )
    assert in_memory([(["e\u0301", "b", "c"], np.array([0, 1, 1]))]) == [(["é", "b", "c"], ["0", "1", "1"])]


@pytest.mark.parametrize("tags", [["B-PER", "O"], ["first", "last"]])
def test_sentences_of_two_tokens_in_memory(tags):
    sentences = [([f"given{number}", f"family{number}"], tags) for number in range(5)]
    assert in_memory(sentences) == sentences
    assert in_memory([list(zip(*sentence, strict=True)) for sentence in sentences]) == sentences


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((["a", "b", "c"], ["O"]), "example 2: 3 tokens, but 1 tag"),
        (("Ann went home", [(0, 3, "PER")]), "example 2 is .* give \\(tokens, tags\\)"),
        (("a", "O", "x"), "example 2 is"),
        ((["a"], [" "]), "example 2: one of its tags is empty"),
    ],
)
def test_bad_data_in_memory(item, message):
    with pytest.raises(DataError, match=message):
        in_memory([("a b", "O O"), item])


@pytest.mark.parametrize(
    ("tokens", "tags", "scheme", "characters", "spread"),
    [
        (["is", "5", "kg"], "O B-W I-W", "bio", ["i", "s", " 5", " k", "g"], "O O B-W I-W I-W"),
        (["75", "kg"], "S-W O", "bioes", ["7", "5", " k", "g"], "B-W E-W O O"),
        (["ab", "c"], "X Y", "plain", ["a", "b", " c"], "X X Y"),
        (["5", " ", "k", "g"], "B-W I-W I-W O", "bio", ["5", " k", "g"], "B-W I-W O"),
        (["去", "北京", "大学"], "O B-L I-L", "bio", list("去北京大学"), "O B-L I-L I-L I-L"),
        (["北京大学", "a", "b"], "X Y Y", "plain", [*"北京大学a", " b"], "X X X X Y Y"),
    ],
)
def test_tags_are_spread_over_the_characters_of_raw_text(tokens, tags, scheme, characters, spread):
    found = as_characters([Sentence(tokens, tags.split(), "here")], scheme)
    assert found == [Sentence(characters, spread.split(), "here")]
    assert are_characters(found)
