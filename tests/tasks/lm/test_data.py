import gzip
import os
import random
import threading
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import seqsmith
from seqsmith.data import spool, streams
from seqsmith.data.holdout import Holdout
from seqsmith.data.sources import DataRules, Texts, rules_of
from seqsmith.data.tokenizers import UNKNOWN, Vocabulary
from seqsmith.errors import DataError, SeqsmithWarning, SettingError, collect_warnings
from seqsmith.tasks.lm.data import load_corpus
from seqsmith.training.runfolder import _migrate

pytestmark = pytest.mark.filterwarnings("error")

UNITS = ["char", "byte", "word", "subword"]
TEXT = "".join(f"the café is open {day}\nand the tea is hot {day}\n" for day in "12" * 5)


@pytest.fixture
def write(tmp_path):
    def write(content, name="input.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def text_of(corpus, split):
    return corpus.vocabulary.decode(split.ids)


def items_of(corpus, split):
    assert split.starts[0] == 0
    assert split.starts[-1] == len(split.ids) - 1
    assert (split.ids[split.starts] == corpus.vocabulary.newline).all()
    return [corpus.vocabulary.decode(split.ids[start + 1 : stop]) for start, stop in pairwise(split.starts)]


@pytest.mark.parametrize("unit", UNITS)
def test_the_end_of_running_text_is_held_out(unit):
    corpus = load_corpus(Texts([TEXT]), unit=unit, holdout=0.25)
    ids = corpus.vocabulary.encode(TEXT).tolist()
    cut = int(len(ids) * 0.75)
    assert (corpus.train.ids.tolist(), corpus.valid.ids.tolist()) == (ids[:cut], ids[cut:])
    assert corpus.train.starts is None
    assert ids[:cut].count(corpus.most_frequent) == max(Counter(ids[:cut]).values())
    assert corpus.encoding_seconds == 0.0


def test_validation_data_replaces_the_holdout_and_adds_its_characters():
    corpus = load_corpus(Texts(["cabba"]), Texts(["zab"]))
    assert (text_of(corpus, corpus.train), text_of(corpus, corpus.valid)) == ("cabba", "zab")
    assert corpus.vocabulary.symbols[1:] == tuple("abcz")
    assert load_corpus(Texts(["cabba"]), holdout=0).valid is None


def test_sources_are_joined_with_newlines(write):
    parts = ["one", "two\n", "three"]
    files = [write(part, f"{index}.txt") for index, part in enumerate(parts)]
    for data in (files, [files[0].parent], Texts(parts)):
        corpus = load_corpus(data, holdout=0)
        assert text_of(corpus, corpus.train) == "one\ntwo\nthree\n"


@pytest.mark.parametrize("lines", [False, True])
def test_the_fingerprint_is_that_of_the_parsed_data(write, lines):
    def fingerprint(content, **options):
        return load_corpus([write(content)], lines=lines, **options).fingerprint

    twins = [TEXT, TEXT[:-1], TEXT.replace("\n", "\r\n"), TEXT.encode("utf-16"), gzip.compress(TEXT.encode())]
    (clean,) = {fingerprint(twin) for twin in twins}
    assert clean == load_corpus(Texts(TEXT.splitlines()), lines=lines).fingerprint
    assert clean not in {fingerprint(TEXT.replace("hot", "hat")), fingerprint(TEXT, holdout=0)}


@pytest.mark.parametrize("unit", UNITS)
def test_items_are_dealt_out_the_same_however_they_are_chunked(write, monkeypatch, unit):
    rng = random.Random(0)
    items = [" " * rng.randint(0, 3) + " ".join(rng.choices(["é", "ab", "漢"], k=9)) for _ in range(60)]
    path = write("\n \t\n".join(items))

    def load():
        with pytest.warns(SeqsmithWarning, match="dropped 59 blank lines"):
            return load_corpus([path], unit=unit, lines=True, holdout=0.2)

    corpus = load()
    train, valid = items_of(corpus, corpus.train), items_of(corpus, corpus.valid)
    assert 6 <= len(valid) <= 18
    assert sorted(train + valid) == sorted(items)
    for size in (1, 2, 5):
        monkeypatch.setattr(streams, "CHUNK_BYTES", size)
        assert load().fingerprint == corpus.fingerprint
    monkeypatch.setattr(spool, "BLOCK_BYTES", 50)
    assert load().fingerprint == corpus.fingerprint
    monkeypatch.setattr(spool, "BLOCK_BYTES", 9)  # shorter than an item, which must stay whole
    chopped = load()
    assert sorted(items_of(chopped, chopped.train) + items_of(chopped, chopped.valid)) == sorted(items)


def test_held_out_items_are_spread_over_a_sorted_list():
    corpus = load_corpus(Texts([str(number) for number in range(2000)]), lines=True)
    held = np.array(items_of(corpus, corpus.valid), int)
    assert np.bincount(held // 500).tolist() == pytest.approx([50] * 4, abs=20)
    assert len(set(held % 10)) == 10


@pytest.mark.parametrize("holdout", [0.001, 0.999])
def test_neither_side_is_left_too_small(holdout):
    items = load_corpus(Texts(["a", "b"]), lines=True, holdout=holdout)
    assert len(items.train.starts) == len(items.valid.starts) == 2
    running = load_corpus(Texts(["abcd"]), holdout=holdout)
    assert len(running.train.ids) == len(running.valid.ids) == 2


@pytest.mark.parametrize(
    ("content", "lines", "cause"),
    [
        ("", False, "is empty"),
        ("\ufeff", True, "is empty"),
        (" \n\t\n", False, "only white space"),
        (" \n\t\n", True, "only white space"),
        ("abc", False, "too small"),
        ("one item", True, "has one line"),
    ],
)
def test_unusable_files_are_refused_by_name(write, content, lines, cause):
    with pytest.raises(DataError, match=rf"input\.txt.*{cause}"):
        load_corpus([write(content)], lines=lines)


@pytest.mark.parametrize(
    ("items", "cause"),
    [([], "is empty"), (["ab", None], "text 2 is of type"), (["a", "\ud800"], "text 2 holds")],
)
def test_unusable_texts_are_refused(items, cause):
    with pytest.raises(DataError, match=cause):
        load_corpus(Texts(items))


@pytest.mark.parametrize("setting", [{"holdout": 1}, {"unit": "line"}, {"vocabulary_size": 0}])
def test_settings_are_checked(setting):
    with pytest.raises(SettingError):
        seqsmith.check("lm", [TEXT], **setting)


def test_a_capped_vocabulary_keeps_the_commonest_symbols_and_the_newline():
    with pytest.warns(SeqsmithWarning, match="lacks 7 of 15 symbols.*'c', 'd', 'e'"):
        corpus = load_corpus(Texts(["bbbbaaaccddeef\n"]), holdout=0, vocabulary_size=3)
    assert corpus.vocabulary.symbols[1:] == ("\n", "a", "b")
    assert corpus.vocabulary.symbols[corpus.most_frequent] == "b"


def test_words_come_from_the_training_part_and_must_repeat():
    words = [f" w{number}" for number in range(300)]
    common = "".join(word for seed in range(6) for word in random.Random(seed).sample(words, 300))
    with pytest.warns(SeqsmithWarning, match="lacks 3 of.*'once', ' late'"):
        corpus = load_corpus(Texts(["once" + common + " late late"]), unit="word")
    assert len(corpus.vocabulary) == 301
    assert corpus.train.ids.dtype == np.uint16


def test_a_base_vocabulary_keeps_its_ids():
    base = Vocabulary.from_symbols("char", "cb")
    assert load_corpus(Texts(["abcd"]), unit="word", base=base).vocabulary.symbols[1:] == tuple("cbad")
    with pytest.warns(SeqsmithWarning, match="lacks 2 of 4.*'a', 'd'"):
        frozen = load_corpus(Texts(["abcd"]), holdout=0, base=base, frozen=True)
    assert frozen.train.ids.tolist() == [UNKNOWN, 2, 1, UNKNOWN]
    with pytest.raises(SettingError, match="--lines"):
        load_corpus(Texts(["b", "c"]), lines=True, base=base, frozen=True)


def test_the_byte_unit_reads_what_cannot_be_decoded(write):
    content = TEXT.encode() * 1000 + b"\xff\x81\n"
    files = [write("first\n", "first.txt"), write(content)]
    with pytest.raises(DataError, match="--unit byte"):
        load_corpus(files)
    with pytest.warns(SeqsmithWarning, match="raw bytes"):
        corpus = load_corpus(files, unit="byte", holdout=0)
    values = np.array([0, *sorted(set(b"first\n" + content))], np.uint8)
    assert values[corpus.train.ids].tobytes() == b"first\n" + content


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_data_may_come_through_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[TEXT.encode()], daemon=True).start()
    assert load_corpus([pipe]).fingerprint == load_corpus(Texts([TEXT])).fingerprint


def test_the_description_tells_what_was_understood():
    assert load_corpus(Texts(["a\tb", "ba"]), Texts(["b"]), lines=True).describe(
        Holdout(None, DataRules(), None, has_valid=True)
    ) == [
        "one item a line: 2 texts in memory; validation data: 1 text in memory",
        "training on 2 items (7 characters); validating on 1 item (2 characters)",
        "vocabulary: 4 characters and the unknown symbol",
        r"example: 'a\tb'",
    ]


def test_a_run_that_read_a_file_raw_goes_on_so(tmp_path):
    raw, decoded = ("Balík přišel včas, stále čekám\n" * 5).encode("cp1250"), "déjà à Noël\n"
    (tmp_path / "a").write_bytes(raw)
    (tmp_path / "b").write_bytes(decoded.encode("cp1252"))
    symbols = [f"<0x{byte:02X}>" for byte in sorted({*raw, *decoded.encode()}) if byte > 127]
    _migrate(record := {}, [{"vocabulary": {"symbols": ["a", *symbols], "unit": "byte"}}])
    with collect_warnings([]):
        old, new = (
            load_corpus([tmp_path], unit="byte", holdout=0, rules=rules)
            for rules in (rules_of(record["rules"]), DataRules())
        )
    assert len(old.train.ids) == len(raw + decoded.encode())
    assert len(new.train.ids) == len((raw.decode("cp1250") + decoded).encode())
