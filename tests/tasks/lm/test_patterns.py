"""`regex` and `stop`, against Python's `re` and against enumeration."""

import contextvars
import itertools
import math
import random
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from seqsmith import LanguageModel, SeqsmithWarning, SettingError
from seqsmith.data.sources import DataRules, Texts
from seqsmith.errors import spelling
from seqsmith.tasks.lm import patterns
from seqsmith.tasks.lm.data import load_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*had not ended")

TEXT = "a bad café faded, 12 猫 beg a bee.\nAda fed 3 cafés 猫猫\n" * 3
UNITS = ["char", "byte", "word", "subword"]
# With this many weights, 32 texts are written a symbol at a time. They cost little, as they make a table.
LARGE = {"hidden": 128, "embedding": 16384}


@pytest.fixture(scope="module")
def model_of(random_model_file):
    def make(unit, lines=False, threads=1, **changes):
        vocabulary = load_corpus(Texts([TEXT]), unit=unit, holdout=0, rules=DataRules(min_count=1)).vocabulary
        return LanguageModel(random_model_file(vocabulary, lines=lines, **changes), threads=threads)

    return make


def all_texts(alphabet, longest):
    return ["".join(each) for size in range(longest + 1) for each in itertools.product(alphabet, repeat=size)]


def before_stop(text, stops):
    """Cut at the stop string that is completed first, and the longest of those."""
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    return text[: min(found)[1]] if found else text


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("lines", [False, True])
def test_every_text_matches_within_the_length(model_of, unit, lines):
    model = model_of(unit, lines)
    for pattern in [r".* café", r"( ?[a-f]+)+ \d+ 猫\.", r"(?i)ADA[^a]{2,}"]:
        for settings in [{"length": 14}, {"length": 70, "top_k": 2}, {"length": 14, "greedy": True}]:
            pieces = list(model.compose(count=20, regex=pattern, seed=0, **settings))
            for index in range(20):
                own = [piece for piece in pieces if piece.index == index]
                assert re.fullmatch(pattern, "".join(piece.text for piece in own))
                assert sum(piece.written for piece in own) <= settings["length"]


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a|ab|abé",
        r"^a*?B$|\A1{,2}\Z",
        r"(?i)b(?-i:a|b)É",
        r"(?P<x>\w\W)+|\d{3}",
        r"(?a:\w)\w",
        r"[]a-b][^]1]{1,}",
        r"a{|\x61\N{DIGIT ONE}\141?|Z+|\u00e9{2}(?#no)",
        "(?x) a +  [ ] # comment (\n | \\  1",
        r"(a|[^\s\S]|)(b|Z*)",
    ],
)
def test_the_texts_are_exactly_those_that_python_matches(random_model_file, pattern):
    model = LanguageModel(random_model_file("\nabBé1 {", lines=True), threads=1)
    wanted = {text for text in all_texts("abBé1 {", 3) if re.fullmatch(pattern, text)}
    assert set(model.generate(count=3000, length=3, regex=pattern, temperature=1e9, seed=0)) == wanted


@pytest.mark.parametrize("unit", ["char", "byte", "subword"])
@pytest.mark.parametrize(
    "pattern",
    [
        r"(\w{1,12} ){8}",
        r"\w{3,30} \w{2,20}\.cab",
        r"\w{100}",
        "(?i)" + "|".join(f"{chr(0x4E00 + number)}猫" for number in range(900)) + "|CAFÉ",
    ],
    ids=lambda pattern: pattern[:12],
)
def test_ordinary_patterns_fit_the_limits(model_of, unit, pattern):
    texts = model_of(unit).generate(count=5, regex=pattern, seed=0)
    assert all(re.fullmatch(pattern, text) for text in texts)


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [(r"\d", "0123456789"), ("[1٣]", "1٣"), (r"[^\D\0-\u065f\u0663-\U0010ffff]", "٠١٢"), ("(?i)𐐀", "𐐀𐐨")],
)
def test_a_subword_model_leaves_out_only_the_letters_and_digits_of_other_scripts(model_of, pattern, wanted):
    assert set(model_of("subword").generate(count=500, regex=pattern, temperature=1e9, seed=0)) == set(wanted)


@pytest.mark.parametrize("letters", ["aéЖ猫", "한ก", "𐐀"])
def test_a_byte_model_may_write_every_letter_that_its_bytes_spell(random_model_file, letters):
    vocabulary = load_corpus(Texts([letters + "\n"]), unit="byte", holdout=0).vocabulary
    model = LanguageModel(random_model_file(vocabulary), threads=1)
    mixes = (each for size in range(5) for each in itertools.product(set(letters.encode()), repeat=size))
    spelt = (bytes(each).decode(errors="replace") for each in mixes)
    wanted = {text for text in spelt if re.fullmatch(r"\w", text)}
    assert set(model.generate(count=3000, regex=r"\w", temperature=1e9, seed=0)) == wanted


def test_each_symbol_is_drawn_in_proportion_among_those_that_can_still_match(random_model_file):
    model, pattern, draws = (
        LanguageModel(random_model_file("\nabc", lines=True), threads=1),
        "[ab]*c|b+",
        20_000,
    )
    ended = [(text + "\n")[:3] for text in all_texts("abc", 3) if re.fullmatch(pattern, text)]
    counts = Counter(model.generate(count=draws, length=3, regex=pattern, seed=0))
    for text in ended:
        share = 1
        for size, symbol in enumerate(text):
            weights = {
                other[size]: math.exp(model.score(other.removesuffix("\n")).per_symbol[size])
                for other in ended
                if other.startswith(text[:size])
            }
            share *= weights[symbol] / sum(weights.values())
        assert abs(counts[text.removesuffix("\n")] - share * draws) <= 4.5 * math.sqrt(share * draws)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(("changes", "count", "first_piece"), [(LARGE, 32, 1), ({}, 4, 32)])
def test_a_stop_string_cuts_the_text_that_would_have_come(model_of, unit, changes, count, first_piece):
    model, generator = model_of(unit, **changes), random.Random(0)
    settings = {"count": count, "length": 90, "seed": 1}
    assert next(model.compose(**settings)).written == first_piece
    plain = model.generate(**settings)
    for _ in range(12):
        starts = [generator.randrange(70) for _ in range(3)]
        stops = [generator.choice(plain)[start:][: generator.randint(1, 5)] for start in starts]
        stops = [stop for stop in stops if stop and "\ufffd" not in stop] + [plain[0][-2:] + "Z"]
        pieces = list(model.compose(stop=stops, logprobs=1, **settings))
        for index, text in enumerate(plain):
            own, wanted = [piece for piece in pieces if piece.index == index], before_stop(text, stops)
            assert "".join(piece.text for piece in own) == wanted
            assert own[-1].finish == ("length" if wanted == text else "stop")
            assert all(len(piece.symbols) == len(piece.logprobs) == len(piece.alternatives) for piece in own)
            if unit in ("char", "word"):
                assert all("".join(piece.symbols) == piece.text for piece in own)


@pytest.mark.parametrize("unit", ["byte", "subword"])
def test_a_stop_string_of_several_bytes_leaves_none_behind(model_of, unit):
    texts = model_of(unit).generate(count=30, regex="[é猫]{2}.*", stop="猫", length=9, seed=0)
    assert all(text.startswith("éé") and "猫" not in text and "\ufffd" not in text for text in texts)


@pytest.mark.parametrize(
    ("pattern", "stops"), [("a+b?", ["ba", "c"]), ("(ab)+", ["aba", "bb"]), ("a.*a", ["abc", "b"])]
)
def test_what_comes_before_a_stop_string_matches(random_model_file, pattern, stops):
    model = LanguageModel(random_model_file("\nabc", lines=True), threads=1)
    wanted = {before_stop(text, stops) for text in all_texts("abc", 5)}
    found = model.generate(count=4000, length=5, regex=pattern, stop=stops, temperature=1e9, seed=0)
    assert set(found) == {text for text in wanted if re.fullmatch(pattern, text)}


def test_a_stop_string_ends_running_text_that_the_pattern_would_let_go_on(model_of):
    pieces = list(model_of("char").compose(count=50, regex="[a-e]{2,}", stop=" ", length=1000, seed=0))
    assert {piece.finish for piece in pieces} - {None} == {"stop"}
    assert len({piece.written for piece in pieces}) > 5


@pytest.mark.parametrize(
    ("pattern", "text", "finish"), [("bad", "bad", "stop"), ("(bad)+", "badbad", "length"), ("", "", "stop")]
)
def test_a_text_ends_where_nothing_more_fits(model_of, pattern, text, finish):
    (piece,) = model_of("char").compose(regex=pattern, length=8, top_k=1)
    assert (piece.text, piece.finish, piece.written) == (text, finish, len(text))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("temperature", [0, 1e-19, 1, 1e30])
def test_scores_that_overflowed_break_no_pattern(random_model_file, value, temperature):
    engine = SimpleNamespace(read=lambda *arrays: arrays[-1] is None or arrays[-1].fill(value))
    model = LanguageModel(random_model_file("\nacb")).with_engine(engine)
    assert set(model.generate(count=50, regex="c", temperature=temperature, top_k=3, top_p=0.9)) == {"c"}


@pytest.mark.parametrize(
    ("unit", "settings", "message"),
    [
        ("char", {"regex": "(a"}, "not a valid regular expression: missing"),
        ("char", {"regex": "a{99999999999}"}, "not a valid"),
        ("char", {"regex": r"(a)\1"}, r"cannot use \\1 \(at character 4"),
        ("char", {"regex": "(?<!a)b"}, r"cannot use \(\?<!"),
        ("char", {"regex": "a*+a"}, r"cannot use \*\+"),
        ("char", {"regex": r"a\b"}, "word boundaries"),
        ("char", {"regex": "a^b"}, "anchor"),
        ("char", {"regex": "a$b"}, "anchor"),
        ("char", {"regex": "a[X-Z]"}, r"no symbol for '\[X-Z\]'"),
        ("byte", {"regex": "犬|\ud800"}, "matches nothing"),
        ("byte", {"regex": r"\w+@\?"}, r"no symbol for '@', '\\\?'\."),
        ("word", {"regex": " caf"}, "word symbols cannot spell"),
        ("char", {"regex": "a b", "stop": " "}, "free of --stop"),
        ("byte", {"regex": "猫猫", "length": 5}, "shortest match takes 6 symbols"),
        ("char", {"regex": "[ab]*a[ab]{40}"}, "too large"),
        ("char", {"regex": "((a{999}){999}){999}"}, "too large"),
        ("char", {"regex": "(" * 3000 + ")" * 3000}, "too large"),
        ("char", {"regex": "a" * 20_001}, "characters at most"),
        ("char", {"stop": "a" * 5000}, "bytes in all"),
        ("char", {"stop": ["a", ""]}, "not empty"),
        ("char", {"stop": 3}, "not empty"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_what_cannot_be_met_is_refused_at_the_call(model_of, unit, settings, message):
    with pytest.raises(SettingError, match=message):
        model_of(unit).compose(**settings)


def test_a_kept_refusal_names_the_setting_as_each_caller_spells_it(model_of):
    def refusal():
        with pytest.raises(SettingError) as caught:
            model.generate(regex="Z")
        return str(caught.value).split()[0], caught.value.setting

    model, request = model_of("char"), contextvars.copy_context()
    request.run(spelling.set, str)
    assert [refusal(), request.run(refusal), refusal()] == [
        (name, "regex") for name in ("--regex", "regex", "--regex")
    ]


def test_patterns_and_refusals_are_kept_but_only_so_many(model_of, monkeypatch):
    compiled, compile_pattern = [], patterns.compile_pattern
    monkeypatch.setattr(
        patterns,
        "compile_pattern",
        lambda *arguments: compiled.append(arguments[0]) or compile_pattern(*arguments),
    )
    model = model_of("char")
    for _ in range(2):
        assert model.generate(regex="bad") == "bad"
        with pytest.raises(SettingError, match="no symbol"):
            model.generate(regex="Z")
    assert compiled == ["bad", "Z"]
    for number in range(64):
        model.generate(stop=str(number), length=1)
    model.generate(regex="bad")
    monkeypatch.setattr(patterns, "_KEPT_BYTES", 10)
    assert model.generate(regex="fed") == model.generate(regex="fed") == "fed"
    assert compiled == ["bad", "Z", "bad", "fed", "fed"]


@pytest.mark.parametrize("unit", UNITS)
def test_count_threads_and_piece_size_change_no_guided_text(model_of, unit):
    settings = {"regex": r"[^\n]{60,} bad", "stop": ["\n", "a b"], "novel": [TEXT], "novel_span": 5}
    settings |= {"repetition_penalty": 1.3, "min_p": 0.05, "length": 200, "seed": 4}
    model = model_of(unit, threads=3)
    many = model.generate("a", count=300, **settings)
    assert len(set(many)) == 300
    assert "".join(model.stream("a", **settings)) == many[0]
    assert model.generate("a", count=5, **settings) == many[:5]
    large, texts = model_of(unit, **LARGE), [""] * 50  # two groups
    for piece in large.compose("a", count=50, **settings):
        texts[piece.index] += piece.text
    assert texts == large.generate("a", count=50, **settings)


def test_an_item_that_a_pattern_keeps_from_ending_gets_fitting_advice(model_of):
    with pytest.warns(SeqsmithWarning, match="had not ended after 12 symbols; bound the pattern's repeats"):
        model_of("char", lines=True).generate(regex="[a-g]+badge", length=12, count=50, seed=0)
