import gzip
import io
import os
import random
import unicodedata
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqsmith.data import normalisation, streams
from seqsmith.data.decoding import read_chunks, read_lines
from seqsmith.data.folders import find_files
from seqsmith.data.normalisation import normalise
from seqsmith.errors import DataError, SeqsmithWarning, SettingError

pytestmark = pytest.mark.filterwarnings("error")

WESTERN = "L’été à Noël, «\xa0déjà passé\xa0»…\n„Gruß“ für 5 €\n\nlast line\n"
CHINESE = "床前明月光，疑是地上霜。\n舉頭望明月，低頭思故鄉。\n"
RUSSIAN = (
    "Все счастливые семьи похожи друг на друга, каждая несчастливая семья несчастлива по-своему.\n"
    "Все смешалось в доме Облонских. Жена узнала, что муж был в связи с бывшею в их доме\n"
    "француженкою-гувернанткой, и объявила мужу, что не может жить с ним в одном доме.\n"
)
FILLER = b"plain ASCII text\n" * 40_000  # longer than any sample or chunk


def read(data, encoding=None):
    return "".join(read_chunks(io.BytesIO(data), encoding))


@pytest.mark.parametrize("text", [WESTERN, CHINESE, RUSSIAN], ids=["western", "chinese", "russian"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_every_form_of_unicode_gives_the_clean_text(text, encoding, mark):
    for line_end in ("\n", "\r\n", "\r", "\r\r\n"):
        saved = (mark + unicodedata.normalize("NFD", text).replace("\n", line_end)).encode(encoding)
        assert read(saved) == read(gzip.compress(saved)) == text


@pytest.mark.parametrize("seed", range(4))
def test_chunk_borders_change_nothing(seed, monkeypatch):
    rng = random.Random(seed)
    alphabet = "ae \r\n\ufeff\u0301\u0323\u0308\u1100\u1161\u11a8\u0b47\u0b3e\u0f73\u2028\x85é😀"
    for _ in range(300):
        monkeypatch.setattr(streams, "CHUNK_BYTES", rng.randint(4, 9))
        text = "".join(rng.choices(alphabet, k=rng.randint(0, 30))) + "x"
        *lines, last = text.replace("\ufeff", "").split("\n" if "\n" in text else "\r")
        expected = unicodedata.normalize("NFC", "\n".join([*(line.rstrip("\r") for line in lines), last]))
        saved = ("\ufeff" + text).encode(rng.choice(["utf-8", "utf-16-be", "utf-32-le"]))
        assert read(gzip.compress(saved) if rng.random() < 0.3 else saved) == expected
        assert list(read_lines(io.BytesIO(saved))) == expected.split("\n")


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\n", [""]),
        (b"a\n\nb", ["a", "", "b"]),
        (b"a\rb\nc\n", ["a\rb", "c"]),
        (b"a\r\nb\r", ["a", "b"]),
        (b"ab\0cd\nefg\n", ["ab\0cd", "efg"]),
        ("a\u2028b\x85c\n".encode(), ["a\u2028b\x85c"]),
        (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", ["a", "b"]),
        (gzip.compress(b"a\n", mtime=0) + gzip.compress(b"b\n", mtime=0) + bytes(9), ["a", "b"]),
    ],
)
def test_lines(data, lines):
    assert list(read_lines(io.BytesIO(data))) == lines


def test_a_long_file_of_cr_lines_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(normalisation, "_LF_SEARCH_CHARACTERS", 1000)
    lines = read_lines(stream := io.BytesIO(FILLER.replace(b"\n", b"\r")))
    assert next(lines) == "plain ASCII text"
    assert stream.tell() < len(FILLER)


def test_text_in_memory_is_normalised_like_a_file():
    assert normalise("\ufeffe\u0301\r\nb\rc") == "é\nb\rc"


@pytest.mark.parametrize("filler", [b"", FILLER], ids=["at once", "late"])
@pytest.mark.parametrize(("text", "encoding"), [(WESTERN, "cp1252"), ("café", "cp1252"), (RUSSIAN, "cp1251")])
def test_a_legacy_encoding_is_detected_and_announced(filler, text, encoding):
    with pytest.warns(SeqsmithWarning, match=f"read as {encoding}.*--encoding"):
        assert read(filler + text.encode(encoding)) == filler.decode() + text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет\n", "koi8_r"),
        ("Ile cię trzeba cenić, ten się dowie, kto cię stracił. Dziś piękność widzę\n", "cp1250"),
        ("Přijde ve středu a ještě něco přinese.\n", "cp1250"),
        ("猫である\n", "shift_jis"),
    ],
)
def test_one_line_settles_an_encoding(text, encoding):
    with pytest.warns(SeqsmithWarning, match="line 1.*read as.*--encoding"):
        assert read(text.encode(encoding)) == text
    assert read(text.encode(encoding), encoding) == text


@pytest.mark.parametrize("gap", [b"", FILLER], ids=["near", "far"])
@pytest.mark.parametrize("bad_byte_first", [False, True])
def test_damaged_utf8_is_refused_with_the_position(gap, bad_byte_first):
    good, bad = "déjà vu\n".encode(), b"caf\xe9 noir\n"
    data = b"one\n" + (bad + gap + good if bad_byte_first else good + gap + bad)
    position = data.index(b"\xe9")
    line = data.count(b"\n", 0, position) + 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(DataError, match=f"line {line:,}: byte 0xE9 at position {position} "):
            read(data)


def test_a_file_cut_inside_a_character_is_refused():
    with pytest.raises(DataError, match="line 2"):
        read(CHINESE.encode()[:-2])


def test_a_named_encoding_yields_to_a_byte_order_mark():
    assert read(WESTERN.encode("utf-16"), "cp1252") == WESTERN
    assert read(WESTERN.encode("utf-16-be"), "UTF16") == WESTERN


@pytest.mark.parametrize("name", ["utf-99", "base64", ""])
def test_an_unknown_encoding_is_a_setting_error(name):
    with pytest.raises(SettingError, match="--encoding"):
        read(b"text", name)


def test_binary_files_are_refused():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("a.txt", FILLER)
    noise = [random.Random(seed).randbytes(500 + 97 * seed) for seed in range(50)]
    for data in (archive.getvalue(), b"\x89PNG\r\n\x1a\n" + FILLER, bytes(1000), *noise):
        with pytest.raises(DataError, match="binary"):
            read(data)


def test_broken_gzip_is_refused():
    packed = gzip.compress(FILLER)
    with pytest.raises(DataError, match="truncated"):
        read(packed[:-10])
    with pytest.raises(DataError, match="damaged"):
        read(packed[:-8] + bytes(8))


def test_a_pipe_gives_each_line_as_it_arrives():
    reader, writer = os.pipe()
    # The writing end closes first, so that a failure does not leave the thread blocked.
    with os.fdopen(reader, "rb") as pipe, ThreadPoolExecutor(1) as pool, os.fdopen(writer, "wb", 0) as sink:
        lines = read_lines(pipe)
        for line in ("a", "", "café", "b"):
            sink.write(line.encode() + b"\r\n")
            assert pool.submit(next, lines).result(timeout=5) == line


def test_a_folder_gives_its_text_files_in_order(tmp_path):
    contents = {
        "b.txt": b"b",
        "a/z.gz": gzip.compress(b"z"),
        "c.txt": "wide".encode("utf-16-le"),
        ".git/config": b"hidden",
        "empty.txt": b"",
        "mark.txt": b"\xef\xbb\xbf",
        "zeros.bin": bytes(64),
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    with pytest.warns(SeqsmithWarning, match="skipped 3 binary or empty files"):
        assert find_files([tmp_path]) == [tmp_path / name for name in ("a/z.gz", "b.txt", "c.txt")]
    with pytest.raises(DataError, match=r"zeros\.bin is a binary file"):
        list(read_lines(*find_files([tmp_path / "zeros.bin"])))


def test_missing_paths_and_folders_without_text_are_refused(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        find_files([tmp_path / "missing"])
    with pytest.raises(DataError, match="no text files"):
        find_files([tmp_path])
    with pytest.raises(DataError, match="cannot read"):
        list(read_chunks(tmp_path / "missing"))
