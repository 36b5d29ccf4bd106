"""Each limit of a trained model, at its value and beyond it, through the command line under a memory cap."""

import json
import zipfile

import pytest
from limits_kit import MODELS, repeated

from seqsmith import DataError, Originals
from seqsmith import machine as limits
from seqsmith.data.decoding import read_lines
from seqsmith.tasks.lm import novelty

READERS = [("score", "lm"), ("predict", "seq2seq"), ("score", "seq2seq"), ("predict", "classifier")]


@pytest.mark.parametrize(("command", "task"), READERS)
def test_a_line_without_end_is_refused_after_the_lines_before_it(capped, tmp_path, command, task):
    path = repeated(tmp_path / "endless.gz", "ab ", 5000, before="ab\tab\n")
    done = capped(command, MODELS[task], path, status=2)
    assert len(done.stdout.splitlines()) == 1
    assert "endless.gz, line 2, with 10," in done.stderr
    assert "this process can have 500 MB. Split it into shorter lines" in done.stderr


@pytest.mark.parametrize("text", ["\r", "\u0301"], ids=["carriage returns", "accents"])
def test_so_is_one_of_characters_that_wait_for_the_next(capped, tmp_path, text):
    path = repeated(tmp_path / "endless.gz", text, 2000, before="a\nb")
    done = capped("score", MODELS["lm"], path, status=2, megabytes=200)
    assert "Split it into shorter lines" in done.stderr


def test_a_cap_on_the_address_space_counts_too(capped, tmp_path):
    path = repeated(tmp_path / "endless.gz", "ab ", 5000)
    done = capped("predict", MODELS["tagger"], path, status=2, megabytes=1000, kind="AS")
    assert "this process can have 1,000 MB" in done.stderr


def test_with_memory_to_spare_a_line_has_a_hundred_million_characters(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**12)
    assert list(map(len, read_lines(repeated(tmp_path / "a.gz", "a", 100, before="b\n")))) == [1, 10**8]
    with pytest.raises(DataError, match="line 2 has over 100,000,000 characters"):
        list(read_lines(repeated(tmp_path / "a.gz", "a", 100, before="b\nc")))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["lm", "seq2seq", "tagger", "segmenter", "classifier", "ranker"])
def test_a_book_on_one_line_is_answered(capped, tmp_path, task):
    path = repeated(tmp_path / "book.gz", "the cat sat on the mat . ", 1, before="cat\t" * (task == "ranker"))
    done = capped("score" if task == "lm" else "predict", MODELS[task], path)
    assert done.stdout.count("\n") == 1


def test_a_conllu_sentence_without_end_is_refused(capped, tmp_path):
    row = "1\tcat" + "\t_" * 8 + "\n"
    path = repeated(tmp_path / "a.conllu.gz", row, 5000, before=f"{row}\n")
    done = capped("predict", MODELS["tagger"], path, status=2)
    assert "line 3: the sentence" in done.stderr
    assert "Put an empty line after each sentence" in done.stderr


def test_a_json_document_that_cannot_be_held_is_refused(capped, tmp_path):
    path = repeated(tmp_path / "huge.json.gz", f'["{"the cat " * 100}", "ham"],\n', 5000, before="[\n")
    assert "huge.json.gz is read whole" in capped("eval", MODELS["classifier"], path, status=2).stderr


def test_a_workbook_that_unpacks_to_over_a_gigabyte_is_refused(capped, tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("xl/workbook.xml", "")
        archive.getinfo("xl/workbook.xml").file_size = 2**30 + 1
    done = capped("eval", MODELS["classifier"], "huge.xlsx", status=2)
    assert "huge.xlsx unpacks to more than 1 GB" in done.stderr


def test_a_source_is_cut_after_4096_symbols(capped):
    lines = "".join(f"{'a' * 4096}{more}\n" for more in ("", "bc"))
    done = capped("predict", MODELS["seq2seq"], "--json", "--beam", 1, "--max-length", 4096, stdin=lines)
    whole, cut = map(json.loads, done.stdout.splitlines())
    assert (cut["output"], cut["logprob"], cut["truncated"]) == (whole["output"], whole["logprob"], True)
    assert "the input had over 4,096 symbols" in done.stderr


def test_a_pair_is_scored_up_to_4096_symbols(capped):
    assert float(capped("score", MODELS["seq2seq"], stdin=f"{'a' * 4096}\tab\n").stdout) < 0
    done = capped("score", MODELS["seq2seq"], stdin=f"{'a' * 4097}\tab\n", status=2)
    assert "pair 1 has over 4,096 symbols" in done.stderr


@pytest.mark.parametrize(
    ("command", "task", "flag", "most"),
    [
        ("predict", "seq2seq", "--beam", 4096),
        ("predict", "seq2seq", "--n-best", 4096),
        ("predict", "seq2seq", "--max-length", 4096),
        ("predict", "seq2seq", "--batch", 65536),
        ("predict", "tagger", "--batch", 65536),
        ("generate", "lm", "--repetition-window", 4096),
    ],
)
def test_a_flag_is_taken_up_to_its_limit(capped, command, task, flag, most):
    assert capped(command, MODELS[task], flag, most, stdin="abc\n").stdout
    done = capped(command, MODELS[task], flag, most + 1, status=2)
    assert f"{flag} must be at most {most}, not {most + 1}" in done.stderr.replace("'", "")


@pytest.mark.parametrize(
    ("flag", "longest", "refusal"),
    [("--stop", "ab" * 2048, "4,096 bytes in all"), ("--regex", "a|" * 9999 + "ab", "20,000 characters")],
    ids=["stop", "regex"],
)
def test_so_are_stop_strings_and_patterns(capped, flag, longest, refusal):
    assert capped("generate", MODELS["lm"], "--seed", 1, flag, longest).stdout.strip()
    assert refusal in capped("generate", MODELS["lm"], flag, longest + "a", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--beam", 4096, "--max-length", 4096, "--length-penalty", 1], "Lower --beam"),
        (["--n-best", 100, "--alignments"], "drop --alignments"),
    ],
)
def test_a_search_that_cannot_fit_is_refused(capped, flags, remedy):
    done = capped("predict", MODELS["seq2seq"], *flags, stdin="a" * 4096, status=2)
    assert "from a source of 4,097" in done.stderr
    assert remedy in done.stderr


def bitmap(path, width, height):
    """A blank image of one bit a pixel."""
    path.write_bytes(b"P4 %d %d\n" % (width, height) + bytes(-(-width // 8) * height))
    return str(path)


def test_a_photograph_is_read(capped, tmp_path):
    assert capped("predict", MODELS["image"], stdin=bitmap(tmp_path / "a.pbm", 6000, 4000)).stdout


@pytest.mark.parametrize(
    ("side", "refusal"),
    [(9459, "of 9,459 × 9,459 pixels, needs about 626 MB"), (9460, "it has over 89,478,485 pixels")],
)
def test_an_image_that_is_too_large_is_refused(capped, tmp_path, side, refusal):
    done = capped("predict", MODELS["image"], stdin=bitmap(tmp_path / "a.pbm", side, side), status=2)
    assert refusal in done.stderr
    assert "Scale it down" in done.stderr


def test_an_image_is_read_up_to_16384_columns(capped, tmp_path):
    whole, wide = (bitmap(tmp_path / f"{width}.pbm", width, 32) for width in (16_384, 16_392))
    assert float(capped("score", MODELS["image"], stdin=f"{whole}\ta").stdout) < 0
    assert "over 4,096 symbols" in capped("score", MODELS["image"], stdin=f"{wide}\ta", status=2).stderr
    assert json.loads(capped("predict", MODELS["image"], "--json", stdin=wide).stdout)["truncated"]


def test_the_corpus_of_novel_has_a_largest_size(monkeypatch):
    monkeypatch.setattr(novelty, "_LARGEST_CORPUS", 1000)
    assert "a" * 900 in Originals(["a" * 900])
    with pytest.raises(DataError, match="has over 2 GB of text"):
        Originals(["a" * 900, "b" * 900])
