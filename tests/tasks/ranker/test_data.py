import pytest
from labelling_files import every_saving, jsonl, tsv, write, written

from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.ranker.corpus import by_query, read_judgements

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    ("Who is Zoë?", "A painter, from Lyon", 1),
    ('What is "it"?', "A pronoun", 1),
    ("Who is Zoë?", "It rains; a lot", 0),
    ('What is "it"?', "No idea", 0),
]
HEADER = ("query", "candidate", "label")
FORMS = {"tsv": tsv(ROWS), "csv": written([HEADER, *ROWS]), "jsonl": jsonl(HEADER, ROWS)}
LAYOUTS = {
    "label in the middle": written([("qtext", "label", "atext"), *((q, y, a) for q, a, y in ROWS)]),
    "label first, no header": tsv((y, q, a) for q, a, y in ROWS),
    "more columns": tsv(
        [
            ("QuestionID", "Question", "Title", "Sentence", "Label"),
            *(("Q1", q, "T", a, y) for q, a, y in ROWS),
        ]
    ),
    "one unusual name": tsv([("answer", "question", "gold"), *((a, q, y) for q, a, y in ROWS)]),
}


@pytest.fixture
def read(tmp_path):
    return lambda *contents, **options: [
        each[:3] for each in read_judgements(write(tmp_path, contents), Reading.of(**options))[0]
    ]


@every_saving
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form, save):
    assert read(save(FORMS[form])) == ROWS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    assert read(LAYOUTS[layout]) == ROWS


@pytest.mark.parametrize("labels", [("0", "1"), ("-1", "+1"), ("0.0", "1,0"), ("No", "YES"), (False, True)])
def test_spellings_of_labels(read, labels):
    rows = [(query, candidate, labels[label]) for query, candidate, label in ROWS]
    assert read(tsv(rows)) == read(jsonl(HEADER, rows)) == ROWS


def test_grades_are_relevant_above_zero_and_say_so(read):
    with pytest.warns(SeqsmithWarning, match=r"above 0 counts as relevant, also in 2 pairs .*line 2"):
        assert [label for *_, label in read("who\tx\t0\nwho\tw\t3\nwho\tz\t1e-2\n")] == [
            0,
            1,
            1,
        ]


def test_candidates_that_are_numbers_are_not_taken_for_labels(read):
    assert read("when\t1\t1999\nwhen\t0\t2004\n") == [("when", "1999", True), ("when", "2004", False)]


def test_columns_are_chosen_by_name_or_number(read):
    rows = [(a, "x", y, q) for q, a, y in ROWS]
    assert read(tsv(rows), query_column="4", candidate_column="1", label_column="3") == ROWS
    named = tsv([("Antwort", "id", "Note", "Frage"), *rows])
    assert read(named, query_column="frage", candidate_column="antwort") == ROWS


def test_a_header_of_unusual_names_is_skipped_aloud(read):
    with pytest.warns(SeqsmithWarning, match="line 1 is taken for a header"):
        assert read(tsv([("Frage", "Antwort", "Note"), *ROWS])) == ROWS


@pytest.mark.parametrize(("line", "label"), [(1, ""), (1, "maybe"), (3, "nan"), (5, "maybe")])
def test_a_bad_label_is_reported_with_its_file_and_line(read, line, label):
    rows = [*ROWS[: line - 1], ("Where is it now?", "here", label), *ROWS[line - 1 :]]
    with pytest.raises(DataError, match=rf"a\.txt, line {line}: the label is '{label}'"):
        read(tsv(rows))


def test_pairs_with_an_empty_side_are_counted(read):
    with pytest.warns(SeqsmithWarning, match="dropped 1 pair with an empty side.*line 5"):
        assert read(tsv([*ROWS, ("why", " ", 1)])) == ROWS


def test_pairs_in_memory_are_grouped_by_query_wherever_they_stand():
    groups = by_query(read_judgements(as_source(ROWS))[0])
    assert [[pair[:3] for pair in group] for group in groups] == [ROWS[::2], ROWS[1::2]]
