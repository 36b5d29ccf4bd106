"""Whatever its bytes, a file gives a result or a SeqsmithError. SEQSMITH_FUZZ_ROUNDS sets a longer run."""

import faulthandler
import gzip
import json
import os
import random
import sys
from contextlib import suppress

import pytest
from labelling_files import chosen
from workbooks import members_of, workbook, zipped

from seqsmith.data.decoding import read_lines
from seqsmith.data.detection import read_items
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.queries import InputFile
from seqsmith.data.records import Reading
from seqsmith.data.word_lists import read_dictionary, read_word_list, vectors_of
from seqsmith.errors import SeqsmithError, collect_warnings
from seqsmith.settings import read_config
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.classifier.data import ClassifiedReader
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.lm.data import load_corpus
from seqsmith.tasks.ranker.corpus import read_judgements
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.tagger.corpus import read_tagged

pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = int(os.environ.get("SEQSMITH_FUZZ_ROUNDS", "150"))
# No measure of speed: a round takes milliseconds, and this only turns a hang into a traceback.
HANG_SECONDS = 120

CONLLU = (
    "# text = al\n1-2\tal" + "\t_" * 8 + "\n" + "".join(f"{n}\ta\t_\tADP" + "\t_" * 6 + "\n" for n in "12")
)
TEXTS = [
    'text,label\n"Café, ""hot""",good\nslow,bad\n"two\nlines",Good\n',
    "sep=;\nquery;candidate;label\nwho;Zoë;1\nwho;rain;0\n",
    'Title\n\nsource\ttarget\nun\t"a ""b"""\ndeux\ttwo\n',
    "who\tZoë\t1\nwho\train\t0\n",
    ";;; note\nREAD  R IY1 D\nREAD(2)  R EH1 D\n",
    "-DOCSTART- O\n\n# note\nAnn B-PER\nLee I-PER\n\n# O\n",
    "1\tAnn\tB-PER\n2\tran\tO\n1\twe\to\n",
    "sentence_id,word,tag\n1,Ann,B-PER\n1,ran,O\n2,we,O\n",
    "tokens,tags\n\"['a', 'b\\n']\",\"['O', 'B-X']\"\n",
    CONLLU,
    '{"text": "hot soup", "label": ["a", "b c"]}\n{"text": ["x", "y"], "label": 1.5}\n',
    json.dumps({"data": [{"tokens": ["a", "b"], "tags": ["O", "B-X"], "meta": {"id": 1}}]}, indent=1),
    '["the", "a"]',
    "__label__a hot soup\n__label__b __label__a tea\n",
    "我 爱 天安门\n北京/ns 好/a\n",
    "天 B\n安 E\n\n门 S\n",
    "we saw Ann\nto Rome\n",
    "O O B-PER\nO B-LOC\n",
    "good\nbad\n",
    '{"text": "Ann ran", "label": [[0, 3, "PER"]], "answer": "accept"}\n',
    '{"text": "Ann ran", "spans": [{"start": 0, "end": 3, "label": "PER"}], "cats": {"a": 1.0}}\n',
    '[{"data": {"text": "a b"}, "annotations": '
    '[{"result": [{"from_name": "c", "value": {"choices": ["x"]}}]}]}]',
    '{"train": [["hot soup", "a"], ["tea", "b"]], "test": [["ice", "b"]]}',
    '{"query": "who", "pos": ["Zoë"], "neg": ["rain", "snow"]}\n',
    'nlu:\n- intent: go\n  examples: |\n    - to [Rome](city)\n    - [Ann]{"entity": "who"}\n',
    '{"rasa_nlu_data": {"common_examples": [{"text": "to Rome", "intent": "go", "entities": []}]}}',
    'annotation_id,annotator,id,kind,text\n1,1,1,"{""choices"": [""a"", ""b""]}",tea\n2,1,2,a,ice\n',
    '{"en": [{"ox": "/ɑks/", "a": "/ə/, /eɪ/"}]}',
    "# global.columns = ID FORM NER\n1\tAnn\tB-PER\n",
    "cat\t0.9\t0.1\t1.0\t1.0\tK AE T\ndog\tD AO G\n",
    "go\twent\tV;PST\ngo\tgoes\tV;3;SG\n",
    "2 2\nthe 0.1 -2e3\ncafé 1 2\n",
    'hidden = 64\narch = "cnn"\nwidths = [2, 3]\ntime = "1m"\nstop_words = "a\\b.txt"\n',
]
BOOK = members_of(
    workbook(notes=[["read me"]], data=[["text", "label"], ["hot soup", 1], [], ["tea", 0.5], ["#N/A", True]])
)
PIECES = [
    *"\t\n\r\0\"',;|[]{}\\# -._=019²٣\ufeff\u0301\u200b\xa0\u2028\x1a\x85我",
    *(
        "\n\n",
        '""',
        "sep=",
        "sep=\t\n",
        "__label__",
        "-DOCSTART-",
        "```\n",
        "\\ud800",
        "\\u0000",
        "1e999",
        "nan",
    ),
    *("text", "label", "token", "tag", "null", "true", "1-", "9" * 5000, "[" * 3000, "\\N{", "2020-01-01"),
]
SUFFIXES = (".txt",) * 7 + (
    ".csv",
    ".tsv",
    ".jsonl",
    ".conll",
    ".conllu",
    ".xlsx",
    ".xls",
    ".dict",
    ".smi",
    ".yml",
)
ENCODINGS = ("utf-8",) * 12 + ("utf-16", "utf-16-be", "utf-32", "cp1252", "gb18030")
COLUMNS = (None,) * 60 + ("1", "2", "3", "0", "text", "tag", "²", "", "9" * 5000)


def mutated(text, rng):
    for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(text))
        end = min(start + rng.choice([0, 0, 1, 1, 5, 40, 1000]), len(text))
        other = rng.choice(TEXTS)
        middles = [
            "",
            rng.choice(PIECES),
            rng.choice(PIECES),
            text[start:end] * 30,
            other[rng.randrange(9) :],
        ]
        text = text[:start] + rng.choice(middles) + text[end:]
    return text[:20_000]


def content(rng, suited):
    kind = rng.random()
    if kind < 0.03:
        return rng.randbytes(rng.choice([1, 3, 30, 3000]))
    if kind < 0.13:
        return "".join(rng.choices(PIECES, k=rng.randint(1, 12))).encode()
    if kind < 0.18:
        name = rng.choice([*BOOK, *["xl/worksheets/sheet2.xml"] * 8])
        data = zipped(BOOK | {name: mutated(BOOK[name].decode(), rng).encode()})
    else:
        data = mutated(rng.choice(suited * 10 + TEXTS), rng).encode(rng.choice(ENCODINGS), "replace")
    if rng.random() < 0.05:
        data = gzip.compress(data, mtime=0)
    if rng.random() < 0.1:
        place = rng.randint(0, len(data))
        data = data[:place] + rng.randbytes(rng.randint(0, 2)) + data[place + rng.choice([0, 1, 10**6]) :]
    return data


def corpus(paths, rng):
    return load_corpus(paths, unit=rng.choice(["char", "byte", "word"]), lines=rng.random() < 0.5)


READERS = {
    "lm": corpus,
    "pairs": lambda paths, rng: read_pairs(paths, chosen("source target", *rng.choices(COLUMNS, k=2))),
    "tagger": lambda paths, rng: read_tagged(paths, chosen("token tag", *rng.choices(COLUMNS, k=2))),
    "segmenter": lambda paths, rng: read_segmented(paths),
    "classifier": lambda paths, rng: read_classified(paths, chosen("text label", *rng.choices(COLUMNS, k=2))),
    "ranker": lambda paths, rng: read_judgements(
        paths, chosen("query candidate label", *rng.choices(COLUMNS, k=3))
    ),
    "dictionary": lambda paths, rng: read_dictionary(paths[0], None),
    "stop words": lambda paths, rng: read_word_list(paths[0], None),
    "candidates": lambda paths, rng: list(read_items(File(paths[0], Reading()), Column("text", "text"))),
    "predict": lambda paths, rng: list(InputFile(paths[0], Reading(), ClassifiedReader).lines()),
    "vectors": lambda paths, rng: vectors_of({"the"}, paths[0], None, leading=2),
    "config": lambda paths, rng: read_config(ClassifierSettings, paths[0]),
    "input": lambda paths, rng: list(read_lines(paths[0], rng.choice([None, None, "utf-16", "cp932"]))),
}


@pytest.fixture
def attempt(tmp_path):
    def attempt(reader, contents, rng):
        """Whether the files gave a result."""
        paths = [tmp_path / f"{number}{rng.choice(SUFFIXES)}" for number in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        try:
            with suppress(SeqsmithError), collect_warnings([]):
                READERS[reader](paths, rng)
                return True
        except Exception as error:
            error.add_note(f"{[path.name for path in paths]} hold {contents!r:.2000}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        return False

    return attempt


@pytest.mark.parametrize("reader", READERS)
def test_any_bytes_give_a_result_or_a_refusal(attempt, reader):
    # Mutations of what the reader takes get furthest into it.
    tries = [random.Random(seed) for seed in range(4)]
    suited = [text for text in TEXTS if any(attempt(reader, [text.encode()], rng) for rng in tries)]
    outcomes = set()
    for number in range(ROUNDS):
        rng = random.Random(f"{reader} {number}")
        outcomes.add(attempt(reader, [content(rng, suited) for _ in range(rng.choice([1, 1, 2]))], rng))
    assert outcomes == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_long_runs_of_one_piece_do_not_hang(attempt, reader):
    """Work that grew with the square of such a run would take far longer than HANG_SECONDS."""
    rng = random.Random(reader)
    for piece in (
        *(piece for piece in PIECES if len(piece) < 20),
        "\u0301\u0323",
        '"\t',
        "a ",
        "a,",
        " \n",
        "a",
    ):
        text = rng.choice(TEXTS)
        place = rng.choice([0, rng.randrange(len(text))])
        attempt(reader, [(text[:place] + piece * (300_000 // len(piece)) + text[place:]).encode()], rng)
