import json
import random

import pytest

import seqsmith


def test_planted_faults_are_counted_and_nothing_is_written(command_line, tmp_path):
    rows = [f"text number {number},{'ab'[number % 2]}" for number in range(20)]
    rows += ["text number 3,b", "text number 3,b", "text number 4,b", "an odd one,c"]
    (tmp_path / "train.csv").write_text("text,label\n" + "\n".join(rows))
    (tmp_path / "valid.csv").write_text("text,label\nsomething new,a\ntext number 7,b\nmore news,d\n")
    arguments = ["check", "classifier", "train.csv", "--valid", "valid.csv", "--out", "run", "--time", "1m"]

    found = json.loads(command_line(*arguments, "--json").stdout)
    assert (found["training"], found["validation"]) == (24, 3)
    assert found["duplicates"] == {
        "count": 2,
        "example": "text number 3",
        "place": "train.csv, line 22",
        "other_place": "train.csv, line 5",
    }
    assert (found["conflicts"]["count"], found["conflicts"]["example"]) == (1, "text number 4")
    assert (found["overlap"]["count"], found["overlap"]["place"]) == (1, "valid.csv, line 3")
    assert found["rare_labels"] == {"d": 0, "c": 1}

    shown = command_line(*arguments).stdout
    assert "training on 23 examples" in shown
    assert "validating on 3 examples (training leaves out 1 repeat of them)" in shown
    assert "overlap: 1 of 3 validation examples (33.3%)" in shown
    assert "rare labels: 2 with under 5 examples: 'd' (0), 'c' (1)" in shown
    assert sorted(path.name for path in tmp_path.iterdir()) == ["train.csv", "valid.csv"]


LONG = "a line that is long enough to be worth comparing"
DATA = {
    "lm": f"{LONG}\nshort\nshort\n{LONG}\nanother line that is also long enough to count\n",
    "seq2seq": "un\tone\ndeux\ttwo\nun\tone\n",
    "tagger": "Ann B-PER\nLee I-PER\nran O\n\nit O\nran O\n\nAnn B-PER\nLee I-PER\nran O\n",
    "segmenter": "我们 在 家\n他们 在 学校\n我们 在 家\n",
    "ranker": "query\tcandidate\tlabel\nwho\tshe did\t1\nwho\tat noon\t0\nwho\tshe did\t1\n",
}
VALID = {
    "lm": f"{LONG}\nthis one is new, and it has enough characters too\n",
    "seq2seq": "deux\ttwo\nnu\ttoe\n",
    "tagger": "it O\nran O\n\nLee B-PER\nran O\n",
    "segmenter": "他们 在 学校\n他们 在 家\n",
    "ranker": "query\tcandidate\tlabel\nwho\tshe did\t1\nwhen\tshe did\t0\n",
}


@pytest.mark.filterwarnings("ignore:no validation query")
@pytest.mark.parametrize("task", DATA)
def test_every_task_finds_its_repeats_and_its_overlap(tmp_path, task):
    path = tmp_path / ("data.tsv" if "\t" in DATA[task] else "data.txt")
    path.write_text(DATA[task])
    found = seqsmith.check(task, path, holdout=0)
    assert (found.training, found.duplicates.count, found.conflicts.count) == (3, 1, 0)
    assert found.rare_labels == ({"PER": 2} if task == "tagger" else None)
    assert f"overlap: no validation {found.noun} to compare" in str(found)

    valid = path.with_stem("valid")
    valid.write_text(VALID[task])
    path.write_text(DATA[task] + "where\there\t1\nwhere\tnoon\t0\n" * (task == "ranker"))
    found = seqsmith.check(task, path, valid=valid)
    assert (found.overlap.count, found.validation) == (1, 2)


def test_texts_that_differ_only_in_spaces_are_the_same():
    found = seqsmith.check(
        "classifier", [("a b", "x"), ("a  b", "x"), ("c d", "y"), ("e", "y")], valid=[("c\xa0d", "y")]
    )
    assert (found.duplicates.count, found.overlap.count) == (1, 1)


def test_items_are_compared_however_short():
    found = seqsmith.check("lm", ["ann", "bo", "ann", "cy"], valid=["bo", "di"], lines=True)
    assert (found.duplicates.count, found.overlap.count, found.overlap.example) == (1, 1, "bo")


def test_a_list_that_is_read_as_running_text_gets_the_remedy():
    names = ["ann\nbo\ncy\n" * 10]
    shown = str(seqsmith.check("lm", names))
    assert "validating on 10 characters" in shown
    assert "give --lines" in shown
    assert "overlap: no validation line to compare" in shown
    assert "--lines" not in str(seqsmith.check("lm", [*names, LONG, *names]))


@pytest.mark.parametrize("slipped", [False, True])
def test_misalignment_is_reported(slipped):
    generator = random.Random(0)
    sources = ["".join(generator.choices("abcdef", k=generator.randint(3, 40))) for _ in range(400)]
    targets = [source.upper() for source in sources]
    if slipped:
        targets[100:172] = targets[101:173]
    found = seqsmith.check("seq2seq", list(zip(sources, targets, strict=True)))
    assert found.misaligned is slipped
    assert ("warning: the two sides may be misaligned from about pair 10" in str(found)) is slipped


def test_data_that_training_would_refuse_is_refused(command_line, tmp_path):
    (tmp_path / "one.csv").write_text("text,label\nhello there,a\ngood day,a\n")
    assert "label" in command_line("check", "classifier", "one.csv", status=2).stderr
    assert "did you mean 'tagger'" in command_line("check", "taggr", "one.csv", status=2).stderr
