"""`novel` and the measure of copying, against plain searches of the corpus."""

import gzip
import itertools
import json
import random
import re

import pytest

from seqsmith import DataError, LanguageModel, ModelError, Originals, SeqsmithWarning, SettingError
from seqsmith.data.sources import Texts
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.lm.data import load_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*had not ended", "ignore:.*ended early")


def random_text(size, alphabet="ab é猫", seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=size))


def copied_places(text, corpus, span):
    starts = [start for start in range(len(text) - span) if text[start : start + span + 1] in corpus]
    return {start + offset for start in starts for offset in range(span + 1)}


def words(alphabet, sizes):
    return ["".join(each) for size in sizes for each in itertools.product(alphabet, repeat=size)]


@pytest.mark.parametrize("corpus", [random_text(3000), "aab" * 500 + "é" * 700, "a\0\0b\0"], ids=len)
@pytest.mark.parametrize("span", [1, 4, 6, 40])
def test_the_share_that_is_copied(corpus, span):
    text = random_text(200, seed=1) + corpus[-90:] + "è" + corpus[:50] + random_text(200, "aab\0", seed=2)
    wanted = 100 * len(copied_places(text, corpus, span)) / len(text)
    assert Originals([corpus]).copied(text, span) == pytest.approx(wanted)


def test_items_are_whole_lines():
    items = random.Random(0).sample(words("abé", range(1, 6)), 150)
    originals = Originals([*items[:70], "", "\n".join(items[70:])])
    assert {word for word in words("abé", range(7)) if word in originals} == set(items)
    assert f"{items[0]}\n{items[1]}" not in originals


@pytest.mark.parametrize("unit", ["char", "byte", "word", "subword"])
@pytest.mark.parametrize(
    "settings", [{}, {"greedy": True}, {"regex": "[ab é猫]{30,}猫", "stop": "aaa"}], ids=str
)
def test_no_long_span_is_copied(random_model_file, unit, settings):
    vocabulary = load_corpus(Texts([random_text(600) + "\n"]), unit=unit, holdout=0).vocabulary
    model = LanguageModel(random_model_file(vocabulary, ngrams=0), threads=1)
    settings = settings | {"count": 10, "length": 100, "seed": 0}
    if unit in ("byte", "subword"):  # random bytes are seldom UTF-8, unless a pattern makes them
        settings.setdefault("regex", "[abé猫]*")
    corpus, span = "".join(model.generate(**settings)), 7  # all that it would have written
    assert len(corpus) > 300
    texts = model.generate(novel=[corpus], novel_span=span, **settings)
    assert sum(map(len, texts)) > 300
    for text in texts:
        assert not copied_places(text, corpus, span)
        assert re.fullmatch(settings.get("regex", "(?s).*"), text)


def test_text_that_copies_nothing_is_left_as_it_was(random_model_file):
    model, corpus = LanguageModel(random_model_file()), random_text(500, "abcdefg")
    assert model.generate(seed=0, novel=[corpus]) == model.generate(seed=0)
    plain = model.generate(seed=0, length=100)
    text = model.generate(seed=0, length=100, novel=[plain])
    assert text[:30] == plain[:30]
    assert text[30] != plain[30]


@pytest.mark.parametrize("prompt", ["", "a"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"regex": "[ab]{3}|é"}, {"stop": "ba"}, {"regex": ".+a", "stop": "éé"}, {"novel_span": 3}],
    ids=str,
)
def test_the_items_are_exactly_those_that_the_corpus_lacks(random_model_file, prompt, settings):
    model = LanguageModel(random_model_file("\nabé", lines=True), threads=1)
    corpus = random.Random(1).sample(words("abé", range(1, 5)), 95)
    wanted = {text.split(settings.get("stop", "\n"))[0] for text in words("abé", range(5))}
    wanted = {
        text
        for text in wanted
        if prompt + text not in corpus
        and re.fullmatch(settings.get("regex", ".*"), text)
        and not copied_places(text, "\n".join(corpus), settings.get("novel_span", 9))
    }
    found = model.generate(prompt, count=4000, length=4, novel=corpus, temperature=1e9, seed=0, **settings)
    assert set(found) == wanted


def test_the_one_item_left_is_found_and_none_left_is_refused(random_model_file):
    model, corpus = LanguageModel(random_model_file(lines=True)), words("abcdefg", [4])
    rest = [item for item in corpus if item != "face"]
    for settings in ({}, {"greedy": True}, {"top_k": 2}):
        assert model.generate(count=5, regex="[a-g]{4}", novel=rest, **settings) == ["face"] * 5
    with pytest.raises(SettingError, match="--novel cannot be met"):
        model.compose(regex="[a-g]{4}", novel=corpus)


def test_a_text_is_not_begun_that_could_only_end_in_a_copy(random_model_file):
    model, settings = LanguageModel(random_model_file()), {"novel": ["a faded cabbage"], "novel_span": 5}
    assert set(model.generate(count=30, regex="a{9}cabbage|b{9}cab", **settings)) == {"b" * 9 + "cab"}
    with pytest.raises(SettingError, match="--novel cannot be met"):
        model.compose(regex=".{100}cabbage", **settings)


def test_running_text_ends_where_every_symbol_would_copy(random_model_file):
    model = LanguageModel(random_model_file("\nab"))
    with pytest.warns(SeqsmithWarning, match="3 text.*ended early"):
        texts = model.generate(count=3, novel=["".join(words("\nab", [3]))], novel_span=2)
    assert list(map(len, texts)) == [2, 2, 2]


def test_files_are_read_as_people_save_them(tmp_path):
    (tmp_path / "a.txt").write_text("cafe\u0301 \t\r\nbad", "utf-16", newline="")
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"\xef\xbb\xbfbeef\n"))
    originals = Originals(tmp_path)
    assert [item in originals for item in ("café", "bad", "beef", "badbeef")] == [True, True, True, False]


def test_mistakes_are_named(random_model_file, tmp_path):
    file = random_model_file()
    with pytest.raises(SettingError, match="needs a corpus"):
        LanguageModel(file).generate(novel_span=3)
    for corpus, message in [
        (tmp_path / "lost.txt", "does not exist"),
        ([" ", ""], "is empty"),
        (3, "must be a path"),
    ]:
        with pytest.raises(DataError, match=message):
            LanguageModel(file).generate(novel=corpus)
    with pytest.raises(ModelError, match="novel"):
        LanguageModel(ModelFile(file.header | {"decoding": {"novel": "corpus.txt"}}, file.tensors))


def test_the_command_line_steers_and_measures(random_model_file, command_line, tmp_path):
    file, corpus = random_model_file(lines=True), words("abé", [1, 2])[1:]
    file.write(tmp_path / "model.safetensors")
    (tmp_path / "one.txt").write_text("\n".join(corpus[:5]), "cp1252")
    (tmp_path / "two.txt").write_text("\n".join(corpus[5:]), "cp1252")
    (tmp_path / "data.txt").write_text("ab\nbad\nfed\nbeg\n")
    novel = ["--novel", "one.txt", "--novel", "two.txt", "--encoding", "cp1252"]
    done = command_line("generate", "model.safetensors", "--count", 3, "--regex", "[abé]{1,2}", *novel)
    assert done.stdout == "a\na\na\n"

    scores = json.loads(command_line("eval", "model.safetensors", "data.txt", "--json", *novel).stdout)
    sample = LanguageModel(file).generate(count=1000, seed=0)
    assert scores["sample_copied"] == pytest.approx(sum(item in corpus for item in sample) / 10)
    assert scores["sample_copied"] > 0
    assert scores["data_copied"] == 25

    random_model_file().write(tmp_path / "text.safetensors")
    flags = ["--stop", r"\n", "--stop", "gé", "--min-p", 0.1, "--repetition-penalty", 1.2, "--seed", 3]
    wanted = LanguageModel(random_model_file()).generate(
        stop=["\n", "gé"], min_p=0.1, repetition_penalty=1.2, seed=3
    )
    assert command_line("generate", "text.safetensors", *flags).stdout == wanted + "\n"
    assert "not a valid" in command_line("generate", "text.safetensors", "--regex", "(", status=2).stderr


def test_running_text_is_measured_by_characters(random_model_file):
    model, corpus, data = (
        LanguageModel(random_model_file()),
        random_text(4000, "abcdefg "),
        random_text(500, "abc", 1),
    )
    scores = model.evaluate([data], novel=[corpus], novel_span=4)
    sample = model.generate(count=20, length=1000, seed=0)
    copied = sum(len(copied_places(text, f"\n{corpus}\n", 4)) for text in sample)
    assert scores["sample_copied"] == pytest.approx(copied / 200)
    assert scores["data_copied"] == pytest.approx(len(copied_places(data, corpus, 4)) / 5)
