"""Hourly loads and temperatures, from files to one row of features for each local day."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from common import Table, read_table, say
from numpy.typing import NDArray

from seqsmith import DataError

Array = NDArray[np.float64]

_NAMES = (("time", "timestamp", "datetime", "date"), ("load", "demand"), ("temperature", "temp"))
_FEWEST_HOURS, _FEWEST_DAYS = 18, 30


@dataclass(frozen=True)
class Days:
    """The days that can be forecast, in order. Their 24 slots are the hours on the local clock."""

    dates: list[date]
    features: Array  # [days, features]
    load: Array  # [days, 24], with gaps filled in
    known: NDArray[np.bool_]  # [days, 24]
    exists: NDArray[np.bool_]  # [days, 24]: false for the hour that the clock skips
    readings: NDArray[np.int64]  # the flat slot of each real hour; two share one when the clock goes back
    truth: Array  # the load in each real hour


def read_days(paths: Sequence[Path], zone: ZoneInfo, holidays: Path | None) -> Days:
    hours, load, temperature = _read_hours(paths, zone)
    dates = sorted({hour.date() for hour in hours})
    number = {day: index for index, day in enumerate(dates)}
    slots = np.array([24 * number[hour.date()] + hour.hour for hour in hours])
    (loads, known), (heat, measured) = (_by_slot(slots, values, len(dates)) for values in (load, temperature))

    whole = np.minimum(known.sum(axis=1), measured.sum(axis=1)) >= _FEWEST_HOURS
    follows = np.diff([day.toordinal() for day in dates]) == 1
    kept = 1 + np.flatnonzero(whole[1:] & whole[:-1] & follows)
    rule = f"a day and its eve each need a load and a temperature in {_FEWEST_HOURS} hours"
    if len(kept) < _FEWEST_DAYS:
        raise DataError(f"{len(kept)} days can be used, since {rule}. Give at least {_FEWEST_DAYS}")
    if len(kept) < len(dates) - 1:
        say(f"warning: left out {len(dates) - 1 - len(kept):,} day(s), since {rule}")
    if stuck := int((np.abs(np.diff(heat[kept], n=2)).max(axis=1) < 1e-4).sum()):
        say(f"warning: on {stuck:,} of {len(kept):,} days the temperature is a straight line, not weather")

    days, eve = [dates[index] for index in kept], kept - 1
    exists = np.array([[_exists(day, hour, zone) for hour in range(24)] for day in days])
    if missing := int((exists & ~known[kept]).sum()):
        say(f"warning: {missing:,} hour(s) have no load; they are filled in as inputs, and never scored")
    powers = [heat[eve], heat[eve] ** 2, heat[kept], heat[kept] ** 2, heat[kept] ** 3]
    features = np.hstack([loads[eve], *powers, _calendar(days, zone, holidays)])
    scored = np.isin(slots // 24, kept) & ~np.isnan(load)
    readings = 24 * np.searchsorted(kept, slots[scored] // 24) + slots[scored] % 24
    return Days(days, features, loads[kept], known[kept], exists, readings, load[scored])


def _read_hours(paths: Sequence[Path], zone: ZoneInfo) -> tuple[list[datetime], Array, Array]:
    """Each hour once and in order, with the means of its readings."""
    times, readings = [], []
    for path in paths:
        table = read_table(path, [name for names in _NAMES for name in names])
        columns = [_named(table, names) for names in _NAMES]
        columns = [column if columns.count(column) == 1 else None for column in columns]
        if None in columns and table.width != 3:
            raise DataError(
                f"{path} has {table.width} column(s). Give three: time, load and temperature; or name them so"
            )
        rest = (column for column in range(table.width) if column not in columns)
        when, *values = (next(rest) if column is None else column for column in columns)
        say(f"{path}: time, load and temperature are in columns {[at + 1 for at in (when, *values)]}")
        times += _times(table, when, zone)
        readings.append(table.numbers(values, gaps=True))
    starts, hour = np.unique(
        [t.replace(minute=0, second=0).timestamp() // 1 for t in times], return_inverse=True
    )
    if len(starts) < len(times):
        say(f"warning: {len(times) - len(starts):,} reading(s) share an hour with another; took the means")
    load, temperature = (_means(hour, values, len(starts)) for values in np.vstack(readings).T)
    return [datetime.fromtimestamp(start, zone) for start in starts], load, temperature


def _named(table: Table, names: Sequence[str]) -> int | None:
    """The column with one of these names or, failing that, the only one like `load_mw` or `Load (MW)`."""
    words = [set(re.findall("[a-z]+", name.casefold())) for name in table.header or ()]
    alike = [column for column, own in enumerate(words) if own & set(names)]
    return alike[0] if len(alike) == 1 else table.find(names)


def _times(table: Table, column: int, zone: ZoneInfo) -> list[datetime]:
    """Unix time, or ISO 8601. With no offset that is local time, and a repeated hour is the later one."""
    numbers = table.numbers([column])[:, 0] if table.is_numeric(column) else None
    times: list[datetime] = []
    for row, text in enumerate(table.texts(column)):
        try:
            moment = _from_text(text) if numbers is None else datetime.fromtimestamp(numbers[row], UTC)
        except (ValueError, OverflowError, OSError):
            raise DataError(
                f"{table.place(row, column)}: {text!r:.40} is not a time. "
                "Give Unix time in seconds, or write it like 2024-03-31 14:00"
            ) from None
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone)
            moment = moment.replace(fold=moment in times[-60:])
        times.append(moment.astimezone(zone))
    return times


def _from_text(text: str) -> datetime:
    """ISO 8601, or with a date like 2024/3/31 or 31.3.2024. One like 1/2/2024 is ambiguous, and refused."""
    text = re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1", text)
    text = re.sub(r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-", text)
    return datetime.fromisoformat(re.sub(r"(?<=[- T])\d(?!\d)", r"0\g<0>", text))


def _means(groups: NDArray[np.int64], values: Array, count: int) -> Array:
    """NaN for a group with no value."""
    filled = ~np.isnan(values)
    sizes = np.bincount(groups[filled], minlength=count)
    return np.bincount(groups[filled], values[filled], count) / np.where(sizes, sizes, np.nan)


def _by_slot(slots: NDArray[np.int64], values: Array, days: int) -> tuple[Array, NDArray[np.bool_]]:
    """A gap is filled from its own day alone: the next day is what is forecast from it."""
    grid = _means(slots, values, 24 * days).reshape(days, 24)
    known = ~np.isnan(grid)
    for row, has in zip(grid, known, strict=True):
        row[:] = np.interp(range(24), np.flatnonzero(has), row[has]) if has.any() else 0
    return grid, known


def _exists(day: date, hour: int, zone: ZoneInfo) -> bool:
    return datetime.combine(day, time(hour), zone).astimezone(UTC).astimezone(zone).hour == hour


def _calendar(days: list[date], zone: ZoneInfo, holidays: Path | None) -> Array:
    free = _read_dates(holidays) if holidays else set(filter(_is_federal_holiday, days))
    flags = [
        (day.weekday() >= 5, day in free, bool(datetime.combine(day, time(12), zone).dst())) for day in days
    ]
    angle = np.array([day.timetuple().tm_yday for day in days]) * 2 * np.pi / 365.25
    return np.column_stack([flags, np.sin(angle), np.cos(angle)])


def _read_dates(path: Path) -> set[date]:
    table = read_table(path, ["date", "day", "holiday"])
    column, dates = table.find(["date"]) or 0, set()
    for row, text in enumerate(table.texts(column)):
        try:
            dates.add(_from_text(text).date())
        except ValueError:
            where = table.place(row, column)
            raise DataError(f"{where}: {text!r:.40} is not a date. Write it like 2024-12-25") from None
    return dates


def _is_federal_holiday(day: date) -> bool:
    """Of the United States. One that falls on a weekend is also kept on the nearest weekday."""
    near = [day, day + timedelta({4: 1, 0: -1}.get(day.weekday(), 0))]
    if any((each.month, each.day) in {(1, 1), (7, 4), (11, 11), (12, 25)} for each in near):
        return True
    if day.year > 2020 and any((each.month, each.day) == (6, 19) for each in near):
        return True
    week = (day.month, (day.day + 6) // 7)
    if day.weekday() == 0:
        return week in {(1, 3), (2, 3), (9, 1), (10, 2)} or (day.month == 5 and day.day > 24)
    return day.weekday() == 3 and week == (11, 4)
