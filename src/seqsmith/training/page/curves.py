"""A run's records as curves of bounded size, and their drawing in SVG."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

from seqsmith.training.page.markup import number, tag

MOST_POINTS = 400
_MOST_DOTS = 30
_TICKS = 4
# Beyond this ratio of highest to lowest, a linear axis would flatten the end of a loss curve.
_WIDE_RANGE = 20


class Curve:
    """As a run grows, each point becomes the mean of more records."""

    def __init__(self) -> None:
        self.latest = math.nan
        self._records_a_point = 1
        self._sums: list[tuple[float, float, int]] = []  # of steps, of values, and their count

    def add(self, step: float, value: float) -> None:
        self.latest, sums = value, self._sums
        if len(sums) == MOST_POINTS and sums[-1][2] == self._records_a_point:
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums[:] = [(a[0] + b[0], a[1] + b[1], a[2] + b[2]) for a, b in pairs]
            self._records_a_point *= 2
        steps, values, count = sums.pop() if sums and sums[-1][2] < self._records_a_point else (0, 0, 0)
        sums.append((steps + step, values + value, count + 1))

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(steps / count, values / count) for steps, values, count in self._sums]


class History:
    def __init__(self, records: Iterable[Mapping[str, float]] = ()) -> None:
        self.curves: defaultdict[str, Curve] = defaultdict(Curve)
        for record in records:
            self.add(record)

    def add(self, record: Mapping[str, float]) -> None:
        for name, value in record.items():
            # The first step's speed means little.
            early = name.endswith("per_second") and record["step"] == 1
            if isinstance(value, int | float) and math.isfinite(value) and not early:
                self.curves[name].add(record["step"], value)


def chart(
    title: str, curves: Mapping[str, Curve], last_step: int, best_step: float | None, *, falling: bool = False
) -> Element:
    """Labels are placed in percent and the lines stretched, so that text keeps its size at any width."""
    lines = {label: curve.points for label, curve in curves.items()}
    values = [value for points in lines.values() for _, value in points]
    logarithmic = falling and max(values) > _WIDE_RANGE * min(values) > 0
    ticks = _decades(min(values), max(values)) if logarithmic else _round_steps(min(values), max(values))
    scale = math.log if logarithmic else float
    low, high = scale(ticks[0]), scale(ticks[-1])

    def x(step: float) -> float:
        return round(100 * step / max(last_step, 1), 2)

    def y(value: float) -> float:
        return round(100 * (high - scale(value)) / (high - low), 2)

    described = "; ".join(
        f"{label} from {number(points[0][1])} to {number(curves[label].latest)}"
        for label, points in lines.items()
    )
    plot = tag("svg", role="img", aria_label=f"{title}, by step: {described}")
    for tick in ticks:
        height = f"{y(tick)}%"
        plot.append(tag("line", x1=0, x2="100%", y1=height, y2=height, class_="grid"))
        plot.append(tag("text", _short(tick), x=-8, y=height, dy=4, text_anchor="end"))
    for step in _round_steps(0, max(last_step, _TICKS)):
        if step <= last_step:
            plot.append(tag("text", _short(step), x=f"{x(step)}%", y="100%", dy=18, text_anchor="middle"))
    if best_step is not None and best_step <= last_step:
        plot.append(tag("line", x1=f"{x(best_step)}%", x2=f"{x(best_step)}%", y1=0, y2="100%", class_="best"))
    legend = tag("span", class_="legend")
    for place, (label, points) in enumerate(lines.items()):
        colour = f"series-{place % 4}"
        line = tag("polyline", points=" ".join(f"{x(step)},{y(value)}" for step, value in points))
        plot.append(tag("svg", line, viewBox="0 0 100 100", preserveAspectRatio="none", class_=colour))
        for step, value in points if len(points) <= _MOST_DOTS else ():
            hint = tag("title", f"step {step:,.0f}: {number(value)}")
            plot.append(tag("circle", hint, cx=f"{x(step)}%", cy=f"{y(value)}%", r=3, class_=colour))
        legend.append(
            tag("span", tag("i", class_=colour), f"{label} ", tag("b", number(curves[label].latest)))
        )
    heading = tag("h3", title + " (log scale)" * logarithmic)
    return tag("figure", tag("figcaption", heading, legend), tag("div", plot, class_="plot"), class_="card")


def _round_steps(low: float, high: float) -> list[float]:
    """Round numbers, evenly spaced, from at or under `low` to at or over `high`."""
    if high - low <= 1e-3 * abs(high):
        margin = 0.1 * abs(high) or 1
        low, high = low - margin * (low != 0), high + margin
    unit = 10 ** math.floor(math.log10((high - low) / _TICKS))
    gap = next(unit * size for size in (1, 2, 5, 10) if unit * size * (_TICKS + 1) >= high - low)
    return [gap * place for place in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    gap = math.ceil((last - first) / _TICKS)
    return [10.0**power for power in range(first, last + gap, gap)]


def _short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e9:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"
