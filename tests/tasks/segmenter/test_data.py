import pytest
from labelling_files import conllu, every_saving, lines, write

from seqsmith.data.sources import as_source
from seqsmith.data.word_lists import read_dictionary, read_word_list
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.segmenter.corpus import read_segmented

pytestmark = pytest.mark.filterwarnings("error")

EXPECTED = [(list("我爱天安门"), list("SSBME")), (list("#café好"), list("SBMMES"))]
FORMS = {
    "spaces": "我 爱 天安门\n# café 好\n",
    "other spaces": " 我\u3000爱\t天安门 \n\n#  café  好\n",
    "conllu": conllu("1 我", "2 爱", "3 天安门", "", "# text", "1 #", "2 café", "3 好"),
    "bmes": lines([*map("\t".join, zip(*EXPECTED[0], strict=True)), ""])
    + lines(map("\t".join, zip(*EXPECTED[1], strict=True))),
    "bi": "我 B\n爱 B\n天 B\n安 I\n门 I\n\n# B\nc B\na I\nf I\né I\n好 B\n",
    "parts of speech": "我/r 爱/v 天安门/ns\n#/w café/nx 好/a\n",
}


def segmented(source):
    return [sentence[:2] for sentence in read_segmented(source).items]


@pytest.fixture
def read(tmp_path):
    return lambda *contents: segmented(write(tmp_path, contents))


@every_saving
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form, save):
    assert read(save(FORMS[form])) == EXPECTED


def test_data_in_memory():
    assert segmented(as_source(["我 爱 天安门", "", "# cafe\u0301 好"])) == EXPECTED
    assert segmented(as_source([["我", "爱", "天安门"], ["#", "café", "好"]])) == EXPECTED
    with pytest.raises(DataError, match="example 1 is"):
        segmented(as_source([["我", 1]]))
    with pytest.raises(DataError, match="no sentences"):
        segmented(as_source(["  "]))


def test_conllu_gives_the_text_as_it_was_written(read):
    text = conllu(
        "1-2 al", "1 a", "2 el", "2.1 x", "3 mar _ _ SpaceAfter=No", "4 . _ _ CorrectSpaceAfter=No", "5 y"
    )
    assert read(text * 2) == [(["a", "l", " m", "a", "r", ".", " y"], list("BEBMESS"))] * 2


def test_a_slash_in_a_few_words_is_text(read):
    assert read("5 km/h\n") == [(list("5km/h"), list("SBMME"))]


def test_a_cut_inside_a_cluster_is_ignored_aloud(read):
    with pytest.warns(SeqsmithWarning, match=r"ignored 1 cut .*a\.txt, line 2"):
        assert read("ก ข\nก \u0e34น ข\n")[1] == (["กิ", "น", "ข"], list("BES"))


@pytest.mark.parametrize("text", ["我爱\t我 爱\n你好\t你 好\n"])
def test_a_table_is_not_taken_for_words(read, text):
    with pytest.raises(DataError, match=r"a\.txt is a table"):
        read(text)


def test_a_stray_tag_among_characters(read):
    with pytest.raises(DataError, match=r"a\.txt, line 21: the tag is 'O'"):
        read("天 B\n安 E\n" * 10 + "门 O\n")


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("# places\n北京\n\n C# \n北京\n", ".txt"),
        ("北京 3 ns\nC#\t5\n", ".txt"),
        ("北京,3,ns\nC#,5,nz\n", ".txt"),
        ('"北京";3\nC#;\n', ".csv"),
        ('["\\u5317\\u4eac",\n "C#"]', ".json"),
    ],
)
def test_dictionaries(tmp_path, text, suffix):
    assert read_dictionary(*write(tmp_path, [text], suffix), None) == ["北京", "C#"]


@pytest.mark.parametrize(
    "text",
    [
        "the\na\n\n# note\nof \ndon't\nthe",
        "the, a, of,\ndon't",
        "the a of don't\n",
        '["the","a","of","don\'t"]',
    ],
)
def test_stop_words(tmp_path, text):
    assert read_word_list(*write(tmp_path, [text]), None) == ["the", "a", "of", "don't"]


def test_stop_words_may_be_marks_or_phrases(tmp_path):
    words = ["#", ",", ";", '"', "as well as", "1,000"]
    assert read_word_list(*write(tmp_path, [lines(words)]), None) == words
    with pytest.raises(DataError, match="not a list of words"):
        read_word_list(*write(tmp_path, ['{"en": ["the"]}']), None)
