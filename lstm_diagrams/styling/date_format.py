"""Parse tokens that are ISO dates, and format them in the figure's language."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

from lstm_diagrams.styling.render_context import RenderContext

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].*)?)?")


def parse_dates(tokens: Sequence[str]) -> list[datetime]:
    """Return `tokens` as local times if all are ISO dates or months, and else an empty list."""
    if not all(map(_ISO_DATE.fullmatch, tokens)):
        return []
    try:
        return [datetime.fromisoformat(f"{t}-01" if len(t) == 7 else t).replace(tzinfo=None) for t in tokens]
    except ValueError:
        return []


def create_date_formatter(context: RenderContext, dates: Sequence[datetime]) -> Callable[[int], str]:
    """Return a function that formats the date of a step, with the time of day if any of `dates` has one."""
    if unit := find_clock_unit(dates):
        timespec = f"{unit}s"
        return lambda step: f"{format_day(context, dates[step], 'date_day')} {dates[step].time().isoformat(timespec)}"
    return lambda step: format_day(context, dates[step], "date_full")


def find_clock_unit(dates: Sequence[datetime]) -> Literal["second", "minute"] | None:
    """Return the resolution that the times of day in `dates` need, or None if all are midnight."""
    if any(date.second for date in dates):
        return "second"
    return "minute" if any(date.hour or date.minute for date in dates) else None


def get_month_name(context: RenderContext, date: datetime) -> str:
    """Return the abbreviated month of `date`."""
    names = context.messages("month_names").split()
    return names[date.month - 1] if len(names) == 12 else str(date.month)


def format_day(context: RenderContext, date: datetime, key: str) -> str:
    """Format the day of `date` with the message `key`."""
    return context.messages(key, day=date.day, month=get_month_name(context, date), year=date.year)
