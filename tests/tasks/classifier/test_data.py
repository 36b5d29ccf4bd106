import pytest
from labelling_files import every_saving, jsonl, lines, tsv, write, written

from seqsmith.data.labels import require_two_labels
from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.classifier.corpus import read_classified

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    ("Great café, would go again", "good"),
    ('"Fresh" fish; it was not', "bad"),
    ("# 1 in town", "good"),
    ("slow", "bad"),
    ("We loved it", "good"),
    ("Never again", "bad"),
]
EXPECTED = [(text, (label,)) for text, label in ROWS]
HEADER = ("text", "label")
SWAPPED = [row[::-1] for row in ROWS]
MARKED = [(f"__label__{label}", text) for text, label in ROWS]
FORMS = {
    "tsv": [tsv(ROWS)],
    "csv": [written([HEADER, *ROWS])],
    "jsonl": [jsonl(HEADER, ROWS)],
    "fasttext": [lines(map(" ".join, MARKED))],
    "aligned": [lines(side) for side in zip(*ROWS, strict=True)],
}
LAYOUTS = {
    "labels first": [tsv(SWAPPED)],
    "csv without a header": [written(SWAPPED)],
    "other usual names": [written([("id", "Sentiment", "Review"), *((7, *row) for row in SWAPPED)])],
    "an unusual name for labels": [tsv([("gold", "Text"), *SWAPPED])],
    "an unusual name for texts": [written([("Satz", "label"), *ROWS])],
    "fasttext with labels last": [lines(f"{text} {label}" for label, text in MARKED)],
    "fasttext with a tab": [tsv(MARKED)],
    "fasttext's prefix in csv": [written(MARKED)],
    "fasttext's prefix under a header": [tsv([("label", "text", "id"), *((*row, 7) for row in MARKED)])],
    "lists of one label": [jsonl(["text", "labels"], [(text, [label]) for text, label in ROWS])],
    "aligned, labels first": FORMS["aligned"][::-1],
    "aligned with a header": [lines(side) for side in zip(HEADER, *ROWS, strict=True)],
    "two tables": [tsv(ROWS[:3]), tsv(ROWS[3:])],
}


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix=".txt", **options):
        return [
            each[:2] for each in read_classified(write(tmp_path, contents, suffix), Reading.of(**options))[0]
        ]

    return read


@every_saving
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form, save):
    assert read(*map(save, FORMS[form])) == EXPECTED


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    assert read(*LAYOUTS[layout]) == EXPECTED


def test_columns_are_chosen_by_name_or_number(read):
    rows = [("x", label, text) for text, label in ROWS]
    assert read(tsv(rows), text_column="3", label_column="2") == EXPECTED
    assert (
        read(tsv([("text", "Urteil", "Satz"), *rows]), text_column="satz", label_column="Urteil") == EXPECTED
    )
    assert read(tsv(SWAPPED), label_column="2") == [(label, (text,)) for text, label in ROWS]
    with pytest.raises(DataError, match=r"3 columns and no header.*--text-column and --label-column"):
        read(tsv(rows))
    with pytest.raises(
        DataError, match="no column 'gold' for --label-column: its columns are 'text', 'label'"
    ):
        read(*FORMS["csv"], label_column="gold")


@pytest.mark.parametrize(
    "rows",
    [
        [("hi", "greeting_or_welcome"), ("bye", "farewell_or_leaving")],
        [("great", "1"), ("bad", "0")],
        [("这部电影很好", "positive"), ("太差了", "negative")],
    ],
)
def test_a_few_rows_whose_labels_do_not_repeat(read, rows):
    assert read(tsv(rows)) == [(text, (label,)) for text, label in rows]


def test_a_few_rows_with_labels_first(read):
    assert read("1\tgreat\n0\tbad\n") == [("great", ("1",)), ("bad", ("0",))]
    text = "a\t这部电影很好\nb\t太差了\n"
    with pytest.raises(DataError, match="--label-column 1 or 2"):
        read(text)
    assert read(text, label_column="1") == [("这部电影很好", ("a",)), ("太差了", ("b",))]


@pytest.mark.parametrize("rows", [ROWS, [*ROWS * 20, ("odd", "rare")], [("so so", "1"), ("no no", "0")]])
def test_a_header_of_unusual_names_is_skipped_aloud(read, rows):
    with pytest.warns(SeqsmithWarning, match=r"a\.txt, line 1 is taken for a header"):
        assert read(tsv([("Satz", "Urteil"), *rows])) == [(text, (label,)) for text, label in rows]


def test_a_label_that_is_also_a_usual_name_makes_no_header(read):
    rows = [("why", "question"), ("who is it", "question"), ("go away now", "order")]
    assert read(tsv(rows)) == [(text, (label,)) for text, label in rows]


@pytest.mark.parametrize(
    "text",
    [
        "__label__a __label__b one: [1]\n__label__a two\n",
        "text\tlabel\none: [1]\t__label__a __label__b\ntwo\t__label__a\n",
        jsonl(HEADER, [("one: [1]", ["a", "b"]), ("two", ["a"])]),
        written([HEADER, ("one: [1]", ["a", "b"]), ("two", ["a"])]),
    ],
)
def test_several_labels_stay_apart(read, text):
    assert read(text) == [("one: [1]", ("a", "b")), ("two", ("a",))]


def test_labels_keep_their_spelling(read):
    labels = ["very good", "NA", "None", "007", "[spam]", "a:b"]
    rows = [(f"the text number {number}", label) for number, label in enumerate(labels)]
    for text in (written([HEADER, *rows]), jsonl(HEADER, rows)):
        assert read(text) == [(text, (label,)) for text, label in rows]


@pytest.mark.parametrize(
    "text", ["a b\tx\n\ty\nc d\t\ne f\tx\n", "__label__x a b\n__label__y\nc d\n__label__x e f\n"]
)
def test_examples_without_a_text_or_a_label_are_counted(read, text):
    with pytest.warns(SeqsmithWarning, match=r"dropped 2 examples .*a\.txt, line 2"):
        assert read(text) == [("a b", ("x",)), ("e f", ("x",))]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["a b\tx\nc d\ty\ne\tf\tx\n"], r"a\.txt, line 3: 3 cells"),
        (["a b\nc d\n", "x\n"], r"a\.txt has 2 lines and .*b\.txt has 1"),
        (["only texts\nare here\n"], "has no columns"),
        ([jsonl(HEADER, [("cut \ud83d", "x")])], "line 1 holds the lone surrogate"),
    ],
)
def test_bad_files(read, contents, message):
    with pytest.raises(DataError, match=message):
        read(*contents)


def test_a_very_long_text_is_whole(read):
    assert read(f"{'ab ' * 33333}c\tx\nd\tx\n")[0] == ("ab " * 33333 + "c", ("x",))


def test_data_in_memory():
    examples, _ = read_classified(as_source([("cafe\u0301\nau lait", 1), ("tea", "hot")]))
    assert examples == [("café au lait", ("1",), "example 1"), ("tea", ("hot",), "example 2")]
    with pytest.raises(DataError, match=r"example 1 is .*give \(text, label\) pairs"):
        read_classified(as_source(["a text alone"]))


def test_one_class_is_refused():
    with pytest.raises(DataError, match="every example has the label 'spam'"):
        require_two_labels(["spam"], "example")
