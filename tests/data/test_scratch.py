"""Spooled examples and arrays behave as lists and arrays do, in memory and on disk."""

import random
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from seqsmith.data import scratch
from seqsmith.data.scratch import (
    Spooled,
    column,
    concatenated,
    distinct,
    grouped,
    occurrences,
    rows_of,
    select,
)
from seqsmith.errors import StorageError


class Entry(NamedTuple):
    word: str
    parts: list[int]


ENTRIES = [Entry(f"é\ud800{number * number % 37}", [number] * (number % 3)) for number in range(100)]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQSMITH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=[0, 500, 1 << 20], ids=["disk", "spilled midway", "memory"])
def anywhere(request, monkeypatch, cache):
    for name, size in {
        "SPILL_BYTES": request.param,
        "_CHUNK": 7,
        "_ARRAY_CHUNK": 5,
        "_SORTED_AT_ONCE": 9,
    }.items():
        monkeypatch.setattr(scratch, name, size)


@pytest.mark.parametrize(
    "items", [ENTRIES, [own.parts for own in ENTRIES], []], ids=["tuples", "lists", "none"]
)
def test_a_spool_is_the_list_of_its_stream(anywhere, items):
    spooled = Spooled(iter(items))
    assert list(zip(spooled, spooled, strict=True)) == list(zip(items, items, strict=True))
    assert [spooled[row] for row in range(-len(items), len(items))] == items * 2
    assert list(map(type, spooled)) == list(map(type, items))
    assert list(spooled[5:80:3][::-2]) == items[5:80:3][::-2]
    assert spooled == items
    assert spooled != [*items[:-1], None]
    with pytest.raises(IndexError):
        spooled[len(items)]


def test_views_of_views(anywhere):
    wanted = np.random.default_rng(0).random(50) < 0.3
    view = select(Spooled(ENTRIES)[::2], wanted)
    assert rows_of(view).tolist() == (2 * np.flatnonzero(wanted)).tolist()
    assert list(view) == [ENTRIES[row] for row in rows_of(view)] == select(ENTRIES[::2], wanted)
    assert list(column(view, "parts")[1:]) == [entry.parts for entry in view][1:]


def test_groups_keep_the_order_of_their_first_and_of_their_members(anywhere):
    entries, groups = random.Random(0).sample(ENTRIES, len(ENTRIES)), {}
    for entry in entries:
        groups.setdefault(entry.word, []).append(entry)
    assert list(grouped(Spooled(entries), lambda entry: entry.word)) == list(groups.values())
    assert list(distinct(column(Spooled(entries), "word"))) == list(groups)


def test_arrays_are_joined_and_counted(anywhere):
    generator = np.random.default_rng(0)
    parts = [
        (generator.integers(9, size=size), generator.random((size, 3), np.float32)) for size in (0, 70, 1)
    ]
    ids, rows = concatenated(iter(parts))
    for found, own in zip((ids, rows), zip(*parts, strict=True), strict=True):
        np.testing.assert_array_equal(found, np.concatenate(own), strict=True)
    assert occurrences(ids, 11).tolist() == np.bincount(ids, minlength=11).tolist()


def test_only_large_data_needs_the_cache_folder(cache, monkeypatch):
    cache.write_text("a file in its place")
    assert Spooled(ENTRIES) == ENTRIES
    monkeypatch.setattr(scratch, "SPILL_BYTES", 100)
    with pytest.raises(StorageError, match=r"scratch file in .*cache: .* set SEQSMITH_CACHE"):
        Spooled(ENTRIES)


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on the size of a file, and no SIGKILL")
@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("", "os.kill(os.getpid(), 9)", ""),
        # As a full disk does, the limit lets a write succeed in part.
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (SPILL_BYTES,) * 2)", "", "File too large. Make room"),
    ],
    ids=["killed", "full"],
)
def test_no_file_is_left_behind(cache, before, after, said):
    lines = ["import os, resource", "from seqsmith.data.scratch import SPILL_BYTES, Scratch", before]
    lines += ["held = Scratch()", "held.write(bytes(SPILL_BYTES + 1))", after]
    done = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert done.returncode == (1 if said else -9)
    assert said in done.stderr
    assert list(cache.iterdir()) == []


def test_a_home_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch):
    (home := tmp_path / "file").touch()
    monkeypatch.delenv("SEQSMITH_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setattr("seqsmith.data.scratch.SPILL_BYTES", 0)
    assert list(Spooled(["a", "b"])) == ["a", "b"]
