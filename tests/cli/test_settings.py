"""Settings from flags, TOML and Python, and the forms in which Python takes data."""

from pathlib import Path

import numpy as np
import pytest

import seqsmith
from seqsmith import DataError, SettingError
from seqsmith.data.sources import Texts, as_source
from seqsmith.settings import build, format_config, override, parse_values, read_config
from seqsmith.tasks.lm.settings import LanguageModelSettings


def parse(**values):
    return parse_values(LanguageModelSettings, values)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(90, 90), ("90", 90), ("1.5s", 1.5), ("15m", 900), ("2 min", 120), ("1h30m", 5400), (".5d", 43200)],
)
def test_times(given, seconds):
    assert parse(time=given) == {"time": seconds}


def test_text_and_numpy_numbers_become_plain_values():
    values = parse(hidden=np.int64(8), rate="1e-3", rates="0.1, 0.01", dropout=0, seed=None, from_=Path("a"))
    assert repr(values) == "{'hidden': 8, 'rate': 0.001, 'rates': (0.1, 0.01), 'dropout': 0.0, 'from_': 'a'}"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"time": "1h30"}, "a time such as"),
        ({"time": "10ms"}, "a time such as"),
        ({"time": "0s"}, "above 0"),
        ({"hidden": 0}, "--hidden must be at least 1"),
        ({"hidden": 1.5}, "whole number"),
        ({"hidden": True}, "whole number"),
        ({"hidden": np.True_}, "whole number"),
        ({"hidden": b"8"}, "whole number"),
        ({"rates": {1}}, "list of numbers"),
        ({"dropout": 1}, "below 1"),
        ({"rate": "nan"}, "finite"),
        ({"rates": []}, "list of numbers"),
        ({"tie": "yes"}, "true or false"),
        ({"arch": "LSTM"}, "one of lstm, gru, rnn"),
        ({"steps": 1, "time": 1}, "one budget"),
        ({"tie": True, "embedding": 0}, "needs an embedding"),
        ({"schedule": "list"}, "needs --rates"),
        ({"hiden": 8}, "did you mean 'hidden'"),
        ({"lr": 0.1}, "did you mean 'rate'"),
        ({"xyzzy": 1}, "--help lists them"),
    ],
    ids=str,
)
def test_python_refuses_bad_settings_before_it_writes(tmp_path, values, message):
    with pytest.raises(SettingError, match=message):
        seqsmith.train("lm", ["some text"], out=tmp_path / "run", **values)
    assert not (tmp_path / "run").exists()


def test_an_unknown_task_lists_the_known_ones(tmp_path):
    with pytest.raises(SettingError, match="choose among lm"):
        seqsmith.train("language", ["some text"], out=tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_written_config_reads_back_however_it_was_saved(tmp_path, encoding):
    values = parse(time="1m", tie=False, rates=[0.1, 1e-9], from_='C:\\é "x"\t😀', weight_decay=0, arch="gru")
    (tmp_path / "c.toml").write_text(format_config(values | {"steps": None}), encoding, newline="\r\n")
    assert read_config(LanguageModelSettings, tmp_path / "c.toml") == values


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"hidden": 4}, {"hidden": 4, "epochs": 2, "schedule": "list", "rates": [1]}),
        ({"steps": 0}, {"hidden": 8, "steps": 0, "schedule": "list", "rates": [1]}),
        ({"schedule": "cosine"}, {"hidden": 8, "epochs": 2, "schedule": "cosine"}),
    ],
)
def test_a_flag_replaces_what_it_contradicts_in_a_config(given, wanted):
    assert override({"hidden": 8, "epochs": 2, "schedule": "list", "rates": [1]}, given) == wanted


def test_a_batch_size_replaces_the_other_kind_in_a_config():
    assert override({"batch_tokens": 500, "hidden": 8}, {"batch": 4}) == {"batch": 4, "hidden": 8}


def test_rates_replace_the_schedule_of_a_config():
    assert build(LanguageModelSettings, override({"schedule": "cosine"}, {"rates": [1]})).rates == (1,)


def test_lists_of_strings_are_text_unless_they_are_evidently_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").touch()
    Path("folder").mkdir()
    for paths in (["a.txt"], ["folder"], ["a.txt", "mistyped.txt"], [Path("x"), "y"]):
        assert as_source(paths) == list(map(Path, paths))
    for texts in ([], ["folder", "word"], ["a.txt", "b", "c"], ["long " * 9000, "\0"]):
        assert as_source(iter(texts)) == Texts(texts)
    for wrong in (b"text", 3, ["a", 3]):
        with pytest.raises(DataError):
            as_source(wrong)
