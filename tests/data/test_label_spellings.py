import pytest
from labelling_files import tsv, write

from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.tagger.corpus import read_tagged

pytestmark = pytest.mark.filterwarnings("error")


def split(options):
    return Reading(label_spellings=options.get("spellings")), options.get("known", ())


def labels(given, **options):
    examples, _ = read_classified(as_source([("some text", label) for label in given]), *split(options))
    return [example.labels[0] for example in examples]


def tags(given, **options):
    return " ".join(
        read_tagged(
            as_source([("word " * len(given.split()), given)]), split(options)[0], known=split(options)[1]
        )
        .items[0]
        .tags
    )


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("good", "Good"),
        ("GOOD", "good"),
        ("very good", "Very\xa0 good"),
        ("PlayMusic", "play music"),
        ("good", "good\u200b"),
        ("ok", "ｏｋ"),
        ("no", "No"),
        ("B", "b"),
    ],
)
def test_a_stray_spelling_becomes_the_commonest(usual, odd):
    with pytest.warns(SeqsmithWarning, match=f"respelt 1 label: .* as '{usual}'; the first is at example 2"):
        assert labels(["bad", odd, usual, usual]) == ["bad", usual, usual, usual]
    assert labels(["bad", odd, usual, usual], spellings="keep")[1] == odd


@pytest.mark.parametrize(
    ("usual", "other", "counts"),
    [
        ("polish", "Polish", (50, 50)),
        ("polish", "Polish", (5000, 10)),
        ("polish", "Polish", (29, 3)),
        ("Cm7", "CM7", (1, 1)),
        ("therapist", "the rapist", (30, 20)),
    ],
)
def test_two_common_spellings_are_refused_until_a_flag_settles_it(usual, other, counts):
    given = [usual] * counts[0] + [other] * counts[1]
    for read, data in ((labels, given), (tags, " ".join(given)))[: 2 - (" " in other)]:
        with pytest.raises(DataError, match=f"'{other}' .* '{usual}' .*spellings keep.*spellings merge"):
            read(data)
    assert labels(given, spellings="keep") == labels(given, known=[usual, other]) == given
    with pytest.warns(SeqsmithWarning, match="respelt"):
        assert labels(given, spellings="merge") == [usual] * len(given)


def test_a_few_slips_among_many_join_them():
    with pytest.warns(SeqsmithWarning, match="respelt 9 labels"):
        assert labels(["good"] * 90 + ["Good"] * 9) == ["good"] * 99


@pytest.mark.parametrize("known", [(), ["7"], ["7.0"]])
def test_numbers_are_text(tmp_path, known):
    spelt = ["7"] * 30 + ["7.0"]
    assert labels([7] * 30 + [7.0], known=known) == spelt
    for name, head, row in (
        ("a.csv", "text,label\n", "a b,%s\n"),
        ("a.jsonl", "", '{"text":"a","label":%s}\n'),
    ):
        (tmp_path / name).write_text(head + "".join(row % label for label in spelt))
        examples, _ = read_classified(as_source(tmp_path / name), known=known)
        assert [example.labels[0] for example in examples] == spelt


def test_merging_joins_every_spelling_to_the_known_label_and_keeps_those_apart():
    given = ["7.0", "good.", "ＧＯＯＤ", "Good", "a", "A", "Ａ", "ａ"] * 20
    with pytest.warns(SeqsmithWarning, match="respelt"):
        found = labels(given, spellings="merge", known=["7", "good", "a", "A"])
    assert found == ["7", "good", "good", "good", "a", "A", "A", "a"] * 20


def test_other_differences_are_kept():
    given = ["1 2", "12", "1.5", "15", "n", "n.", "Maße", "Masse", "x²", "x2", "v1", "v1.0", "etc", "etc."]
    assert labels(given) == given
    assert tags("lower lower. ， , 1 1.0") == "lower lower. ， , 1 1.0"


def test_a_models_spelling_wins_over_a_slip_and_over_another_style():
    with pytest.warns(SeqsmithWarning, match="respelt 1 label"):
        assert labels(["GOOD", "new"], known=["good", "bad"]) == ["good", "new"]
    with pytest.warns(SeqsmithWarning, match="respelt 40 labels"):
        assert labels(["GOOD", "BAD"] * 20, known=["good", "bad"]) == ["good", "bad"] * 20
    assert labels(["xx", "Xx", "XX"], known=["xx", "Xx"]) == ["xx", "Xx", "XX"]


@pytest.mark.parametrize("others", [[], ["food"], ["polish"] * 10])
def test_a_new_label_does_not_vanish_into_a_known_one(others):
    with pytest.raises(DataError, match=r"example 1: 'Polish' \(10\) and 'polish'"):
        labels(["Polish"] * 10 + others, known=["polish", "food"])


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
