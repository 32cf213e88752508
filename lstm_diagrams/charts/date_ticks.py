"""Ticks at calendar boundaries, for steps that are labelled with ISO dates."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from lstm_diagrams.charts.axes import typeset_tick_label
from lstm_diagrams.styling.date_format import find_clock_unit, format_day, get_month_name
from lstm_diagrams.styling.render_context import RenderContext

type _CalendarUnit = Literal["second", "minute", "day", "month", "year"]

_INTERVALS: dict[_CalendarUnit, tuple[int, ...]] = {
    "second": (1, 5, 15, 30),
    "minute": (1, 5, 15, 30, 60, 180, 360, 720),
    "day": (1, 2, 7, 14),
    "month": (1, 2, 3, 6),
    "year": (1, 2, 5, 10, 20, 50, 100, 500),
}
_LABEL_GAP = 0.7


class DateTick(NamedTuple):
    """A tick's step and label. `period` is the day or the year that it lies in."""

    step: int
    label: str
    period: str


def list_date_ticks(context: RenderContext, dates: Sequence[datetime], steps: range, pitch: float) -> list[DateTick]:
    """Return the ticks of the shortest interval whose labels fit. `pitch` is the width of a step."""
    clock_unit = find_clock_unit(dates)
    first_unit = clock_unit or ("month" if all(date.day == 1 for date in dates) else "day")
    units = list(_INTERVALS)
    for unit in units[units.index(first_unit) :]:
        for length in _INTERVALS[unit]:
            boundaries = _list_boundaries(dates, steps, _create_interval_index(unit, length))
            gap = min((b - a for a, b in pairwise(boundaries)), default=len(steps)) * pitch
            if not boundaries or gap < _LABEL_GAP:
                continue
            ticks = [DateTick(step, *_format_tick(context, dates[step], unit)) for step in boundaries]
            if gap >= max(typeset_tick_label(context, tick.label).width for tick in ticks) + _LABEL_GAP:
                return ticks
    return [DateTick(steps[0], *_format_tick(context, dates[steps[0]], first_unit))]


def _create_interval_index(unit: _CalendarUnit, length: int) -> Callable[[datetime], int]:
    """Return a function that maps a date to the index of its interval of `length` × `unit`. Weeks start on Monday."""
    if unit == "year":
        return lambda date: date.year // length
    if unit == "month":
        return lambda date: (12 * date.year + date.month - 1) // length
    duration = timedelta(**{f"{unit}s": length})
    return lambda date: (date - datetime.min) // duration


def _list_boundaries(dates: Sequence[datetime], steps: range, find_index: Callable[[datetime], int]) -> list[int]:
    """Return the `steps` that begin a new interval; the first step only if its date is exactly on a boundary."""
    visible = dates[steps.start : steps.stop]
    previous = max(visible[0], datetime.min + timedelta.resolution) - timedelta.resolution
    indices = map(find_index, [previous, *visible])
    return [step for step, (before, index) in zip(steps, pairwise(indices), strict=True) if before != index]


def _format_tick(context: RenderContext, date: datetime, unit: _CalendarUnit) -> tuple[str, str]:
    match unit:
        case "second" | "minute":
            return date.time().isoformat(f"{unit}s"), format_day(context, date, "date_full")
        case "day":
            return format_day(context, date, "date_day"), str(date.year)
        case "month":
            return get_month_name(context, date), str(date.year)
        case "year":
            return str(date.year), ""
