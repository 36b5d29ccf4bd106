import pytest
from labelling_files import tsv, write

from seqsmith.data import as_source
from seqsmith.errors import SeqsmithWarning
from seqsmith.text.labelling.classified import read_classified
from seqsmith.text.labelling.tagged import read_tagged

pytestmark = pytest.mark.filterwarnings("error")


def labels(given, **options):
    examples, _ = read_classified(as_source([("some text", label) for label in given]), **options)
    return [example.labels[0] for example in examples]


def tags(given, **options):
    return " ".join(read_tagged(as_source([("word " * len(given.split()), given)]), **options).items[0].tags)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("good", "Good"),
        ("GOOD", "good"),
        ("good", "good."),
        ("very good", "Very\xa0 good"),
        ("PlayMusic", "play music"),
        ("good", "good\u200b"),
        ("1", "1.0"),
        ("ok", "ｏｋ"),
        ("no", "No"),
        ("B", "b"),
    ],
)
def test_a_stray_spelling_becomes_the_commonest(usual, odd):
    with pytest.warns(SeqsmithWarning, match=f"respelt 1 label: .* as '{usual}'; the first is at example 2"):
        assert labels(["bad", odd, usual, usual]) == ["bad", usual, usual, usual]
    assert labels(["bad", odd, usual, usual], spellings="keep")[1] == odd


@pytest.mark.parametrize("given", [["yes", "Yes", "no", "No"], ["y", "Y", "n", "N"]])
def test_words_are_merged_however_often_each_spelling_comes(given):
    with pytest.warns(SeqsmithWarning, match="respelt 40 labels"):
        assert labels(given * 20) == [label.lower() for label in given] * 20


@pytest.mark.parametrize(
    "given",
    [
        [*"aaaAAb"],
        ["CM7", "Cm7", "G"],
        ["xxx", "Xxx", "XXX", "d"],
        [*"abc" * 30, *"ABC"],
        ["word", "word", "WORD"],
    ],
)
def test_case_that_evidently_matters_is_kept_unless_asked(given):
    with pytest.warns(SeqsmithWarning, match="stay apart.*--label-spellings"):
        assert labels(given) == given
    with pytest.warns(SeqsmithWarning, match="respelt"):
        assert len(set(labels(given, spellings="merge"))) == len(set(map(str.lower, given)))


def test_other_differences_are_kept():
    given = ["1 2", "12", "1.5", "15", "n", "n.", "Maße", "Masse", "x²", "x2"]
    assert labels(given) == given
    assert tags("lower lower. ， , 1 1.0") == "lower lower. ， , 1 1.0"


def test_a_models_spelling_wins():
    with pytest.warns(SeqsmithWarning, match="respelt 2 labels"):
        assert labels(["GOOD", "GOOD", "new"], known=["good", "bad"]) == ["good", "good", "new"]
    assert labels(["a", "A", "B"], known=["a", "A", "b"]) == ["a", "A", "B"]


def test_entity_tags_follow_their_kind():
    with pytest.warns(SeqsmithWarning, match="respelt 3 tags"):
        assert tags("B-PER I-Per o O B-PER b-LOC O") == "B-PER I-PER O O B-PER B-LOC O"
    with pytest.warns(SeqsmithWarning, match="respelt 1 tag"):
        assert tags("NOUN noun VERB NOUN") == "NOUN NOUN VERB NOUN"
    assert tags("O b-per i-per O O") == "O b-per i-per O O"


def test_a_stray_spelling_in_the_first_row_makes_no_header(tmp_path):
    rows = [("Lovely", "GOOD"), *[("a fine meal", "good"), ("a cold meal", "bad")] * 3]
    with pytest.warns(SeqsmithWarning, match="respelt 1 label"):
        assert read_classified(write(tmp_path, [tsv(rows)]))[0][0][:2] == ("Lovely", ("good",))
