"""examples/load_scheduling.py, on a town whose load is hard to foresee on hot days."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from example_kit import check_costs, refusal, run_example

# isort: split
import load_scheduling
from load_days import read_days

ZONE = ZoneInfo("America/New_York")
SHORT = ("--budget", 0.1, "--ramp", 0.2)


def town(days, first=date(2021, 1, 1)):
    """Rows of Unix time, load and temperature."""
    generator, hours = np.random.default_rng(0), np.arange(24 * days)
    wave, weather = -np.cos(hours * np.pi / 12), generator.normal(size=days).repeat(24)
    surprise = generator.normal(size=days).repeat(24) * np.where(weather > 0.5, 0.25, 0.02)
    load = 2 + 0.5 * wave + 0.1 * weather + surprise + generator.normal(0, 0.01, len(hours))
    start = datetime(first.year, first.month, first.day, tzinfo=ZONE).timestamp()
    return np.column_stack([start + 3600 * hours, load.round(3), (60 + 5 * wave + 10 * weather).round(1)])


def saved(path, rows):
    np.savetxt(path, rows)
    return path


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("load"), town(1096)
    files = [saved(folder / "late.txt", rows[9000:]), saved(folder / "early.txt", rows[:9000])]
    return (
        files,
        folder / "run",
        run_example("load_scheduling", *files, *SHORT, "--out", folder / "run").result,
    )


def test_tuning_on_cost_saves_a_tenth_within_the_ramp_limit(whole_run):
    _, out, result = whole_run
    found = check_costs(out, result, lambda z, y: np.maximum(50 * (y - z), (z - y) / 2) + (z - y) ** 2 / 2)
    assert result["hours"] == 219 * 24 + 1  # the last fifth of 1,095 days; the clock goes back in one
    times, load, _ = town(1096)[-result["hours"] :].T
    assert found["truth"].tolist() == load.tolist()
    same_day = np.diff([datetime.fromtimestamp(moment, ZONE).day for moment in times]) == 0
    for name in ("method", "baseline"):
        assert np.abs(np.diff(found[name])[same_day]).max() <= 0.2 + 1e-9
    assert result["method"] < 0.9 * result["baseline"]


def test_an_interrupted_run_resumes_to_the_same_bits(whole_run, out):
    files, whole, result = whole_run
    run_example("load_scheduling", *files, *SHORT, "--out", out, interrupt_at=101, status=130)
    assert (out / "squared-error/checkpoints/step-000000102.safetensors").exists()
    assert run_example("load_scheduling", *files, *SHORT, "--out", out).result == result
    assert (out / "predictions.csv").read_bytes() == (whole / "predictions.csv").read_bytes()


@pytest.mark.parametrize(
    ("zone", "spelling"),
    [
        (ZONE, "{0:%Y-%m-%d %H:%M:%S}"),
        (ZONE, "{0:%Y-%m-%dT%H:%M%z}"),
        (UTC, "{0:%Y-%m-%dT%H:%M:%S}.000Z"),
        (ZONE, "{0.year}/{0.month}/{0.day} {0.hour}:00"),
        (ZONE, "{0:%d.%m.%Y %H:%M}"),
    ],
)
def test_times_read_the_same_however_they_are_written(tmp_path, zone, spelling):
    rows = town(330)  # the clock goes forward, and back
    lines = [f"{heat},{spelling.format(datetime.fromtimestamp(t, zone))},{load}" for t, load, heat in rows]
    (tmp_path / "a.csv").write_text("\n".join(["temp_c,Time,Load (MW)", *lines]))
    days, wanted = (
        read_days([path], ZONE, None) for path in (tmp_path / "a.csv", saved(tmp_path / "b", rows))
    )
    assert days.truth.tolist() == rows[24:, 1].tolist()
    assert np.array_equal(days.features, wanted.features)
    assert [(days.dates[day], hour) for day, hour in np.argwhere(~days.exists)] == [(date(2021, 3, 14), 2)]


def test_a_days_features_know_nothing_of_its_load_even_across_a_gap(tmp_path):
    rows = np.delete(town(40), 24 * 20 - 1, axis=0)  # the eve's last hour
    before = read_days([saved(tmp_path / "a", rows)], ZONE, None)
    rows[24 * 20 - 1 :, 1] += 1
    after = read_days([saved(tmp_path / "b", rows)], ZONE, None)
    assert np.argmax((before.load != after.load).any(axis=1)) == 19
    assert np.argmax((before.features != after.features).any(axis=1)) == 20
    assert len(before.truth) == 39 * 24 - 1


def test_holidays_are_the_federal_ones_or_the_users(tmp_path):
    def holidays(path):
        days = read_days([saved(tmp_path / "a", town(365, date(2020, 12, 31)))], ZONE, path)
        flags = zip(days.dates, days.features[:, -4], strict=True)
        return " ".join(f"{day:%m-%d}" for day, flag in flags if flag and day.weekday() < 5)

    assert holidays(None) == "01-01 01-18 02-15 05-31 06-18 07-05 09-06 10-11 11-11 11-25 12-24"
    (tmp_path / "own.txt").write_text("20210402\n20210405\n")
    assert holidays(tmp_path / "own.txt") == "04-02 04-05"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("1 2\n3 4\n", [], "Give three: time, load and temperature"),
        (
            "time,load,temp\n01/02/2024 00:00,1,2\n",
            [],
            "line 2, column 1 (time): '01/02/2024 00:00' is not a",
        ),
        ("time,load,temp\n2024-01-02 00:00,high,2\n", [], "'high' is not a number"),
        ("1700000000000 1 2\n", [], "Unix time in seconds"),
        ("1700000000 1 2\n", [], "0 days can be used"),
        ("".join(f"{3600 * hour} 1 {hour % 7}\n" for hour in range(999)), [], "the load never changes"),
        ("", ["--timezone", "Mars"], "is not a time zone"),
        ("", ["--ramp", 0], "above 0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused(tmp_path, out, monkeypatch, capsys, content, flags, message):
    (tmp_path / "a.csv").write_text(content)
    arguments = [tmp_path / "a.csv", "--out", out, *flags]
    assert message in refusal(load_scheduling.main, arguments, monkeypatch, capsys)
    assert not out.exists()
