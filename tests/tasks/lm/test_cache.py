import errno
import gzip
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from seqsmith.errors import SeqsmithWarning, StorageError
from seqsmith.tasks.lm import data as corpus_module
from seqsmith.tasks.lm.data import load_corpus

TEXT = "the café is open\nand the tea is hot\n" * 100


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Makes a kilobyte a large corpus, and lists the folders in the cache."""
    monkeypatch.setenv("SEQSMITH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus_module, "LARGE_CORPUS_BYTES", 1000)
    return lambda: [path for path in tmp_path.glob("cache/corpora/*") if path.is_dir()]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data" / "input.txt"
    path.parent.mkdir()
    path.write_bytes(TEXT.encode())
    return path


@pytest.mark.parametrize("unit", ["char", "byte", "word", "subword"])
@pytest.mark.parametrize("lines", [False, True])
def test_a_cached_corpus_equals_one_in_memory(path, monkeypatch, unit, lines):
    built = load_corpus([path], unit=unit, lines=lines)
    hit = load_corpus([path], unit=unit, lines=lines, progress=lambda *_: pytest.fail("it is encoded again"))
    monkeypatch.setattr(corpus_module, "LARGE_CORPUS_BYTES", 1 << 20)
    small = load_corpus([path], unit=unit, lines=lines)
    assert built.fingerprint == hit.fingerprint == small.fingerprint
    for mapped, plain in ((hit.train, small.train), (hit.valid, small.valid)):
        assert isinstance(mapped.ids, np.memmap)
        assert not mapped.ids.flags.writeable
        assert np.array_equal(mapped.ids, plain.ids)
        assert np.array_equal(mapped.starts, plain.starts)


def test_gzip_counts_at_its_full_size_and_progress_runs_to_the_end(path):
    path.write_bytes(gzip.compress(TEXT.encode()))
    calls = []
    load_corpus([path], progress=lambda done, total: calls.append((done, total)))
    assert calls == sorted(calls)
    assert calls[-1] == (path.stat().st_size,) * 2


def test_warnings_are_given_again_on_a_hit(path):
    path.write_bytes(TEXT.encode("cp1252"))
    for _ in range(2):
        with pytest.warns(SeqsmithWarning, match="cp1252"):
            load_corpus([path])


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(path):
    load_corpus([path])
    before = path.stat()
    path.write_bytes(TEXT.replace("hot", "hat").encode())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    corpus = load_corpus([path])
    assert "the tea is hat" in corpus.vocabulary.decode(corpus.train.ids)


def test_changed_data_replaces_its_entry_and_leaves_open_corpora_intact(path, entries):
    old = load_corpus([path.parent], holdout=0)
    path.with_name("more.txt").write_text("more\n")
    assert load_corpus([path.parent], holdout=0).fingerprint != old.fingerprint
    assert len(entries()) == 1
    assert old.vocabulary.decode(old.train.ids) == TEXT


def test_entries_long_unused_expire(path, entries):
    load_corpus([path])
    (unused,) = entries()
    os.utime(unused, (0, 0))
    load_corpus([path], lines=True)
    assert not unused.exists()


def test_a_users_folders_never_expire(path, entries):
    load_corpus([path])
    (entry,) = entries()
    folders = [entry, *map(entry.with_name, ("mine", "mine.partial", "0" * 32, "1" * 32 + ".partial"))]
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "notes.txt").write_text("mine")
        os.utime(folder, (0, 0))
    load_corpus([path], lines=True)
    assert all((folder / "notes.txt").exists() for folder in folders)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[:-1]),
        lambda file: file.write_bytes(b"\xff" + file.read_bytes()[1:]),
    ],
)
def test_a_damaged_entry_is_rebuilt(path, entries, damage):
    fingerprint = load_corpus([path], lines=True).fingerprint
    for file in list(entries()[0].iterdir()):
        damage(file)
        rebuilt = load_corpus([path], lines=True)
        assert rebuilt.encoding_seconds > 0
        assert rebuilt.fingerprint == fingerprint


def test_a_killed_build_is_cleared_away(path, entries):
    script = (
        "import os, sys; from seqsmith.tasks.lm import data as corpus\n"
        "corpus.LARGE_CORPUS_BYTES = 1000\n"
        "corpus.load_corpus([sys.argv[1]], progress=lambda done, total: done == total and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    corpus = load_corpus([path])
    assert len(corpus.train.ids) + len(corpus.valid.ids) == len(TEXT)
    assert len(entries()) == 1


def test_loaders_at_once_build_it_once(path):
    def builds(_):
        calls = []
        load_corpus([path], progress=lambda done, total: calls.append(done))
        return bool(calls)

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(builds, range(3))) == 1


def test_a_full_disk_is_a_storage_error(path, entries, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(corpus_module._Store, "append", fail)
    with pytest.raises(StorageError, match=r"No space left.*SEQSMITH_CACHE"):
        load_corpus([path])
    assert entries() == []


@pytest.mark.parametrize(("piece", "lines"), [(b"a line of text\n", True), (b"no_line_breaks_", False)])
def test_memory_does_not_grow_with_the_corpus(path, piece, lines):
    peaks = []
    for repeats in (50_000, 300_000):
        path.write_bytes(piece * repeats)
        tracemalloc.start()
        load_corpus([path], lines=lines)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000
