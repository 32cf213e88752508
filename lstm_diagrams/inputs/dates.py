"""Recognise dates and times, and parse them far enough to validate and order them."""

import re
from datetime import date

type SortKey = tuple[int, ...]

_MONTH_NAMES = (
    "jan(?:uary?)?|ene",
    "feb(?:ruary?)?",
    "mar(?:ch)?|märz?|mrz",
    "apr(?:il)?|abr",
    "ma[yi]",
    "jun[ei]?",
    "jul[yi]?",
    "aug(?:ust)?|ago",
    "sep(?:t|tember)?",
    "o[ck]t(?:ober)?",
    "nov(?:ember)?",
    "de[cz](?:ember)?|dic",
)
_MONTH = re.compile("|".join(f"({names})" for names in _MONTH_NAMES))
_DAY = "|".join(
    [
        r"\d{1,4}(?P<separator>[-/.]) ?\d\d?(?P=separator) ?\d{1,4}\.?",
        r"\d{4}[-/]\d\d?|\d\d?/\d{4}|\d\d?[-/]\d\d?",
        r"\d{4}[- ]?[qwm]\d\d?|q[1-4][- ]\d{4}",
        r"\d{8}(?=[t ]\d)",
        r"(?:令和|平成|民國)?(?:\d{1,4} ?[年년月월日일] ?){1,3}(?:\(.\))?",
        rf"(?:\d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]?)?(?:{'|'.join(_MONTH_NAMES)})\.?"
        r"(?:[-/ ]?\d{1,4}(?!:|\d)(?:st|nd|rd|th)?,?){0,2}",
    ]
)
_TIME = (
    r"(?:(?:午前|午後|上午|下午|오전|오후) ?)?"
    r"(?:\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|(?:\d\d? ?[時时시分분秒초] ?){1,3}|(?<=t)\d{4,6})"
    r"(?: ?[ap]\.?m\.?)?(?: ?(?:z|[a-z]{2,3}t|utc))?(?: ?[-+]\d\d(?::?\d\d)?)?"
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? "
_DATE = re.compile(rf"(?:{_WEEKDAY})?(?P<day>{_DAY})(?:(?:,? +|t|_)?(?P<time>{_TIME}))?|(?P<time_only>{_TIME})")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)((?:\d\d){0,3})")  # yyyymmdd[hh[mm[ss]]]
_FIELD_ORDERS = ("ymd", "dmy", "mdy")


def is_date(text: str) -> bool:
    """Return whether `text`, normalised and in lower case, has the syntax of a date or a time."""
    return bool(_DATE.fullmatch(text))


def is_compact_date(text: str) -> bool:
    """Return whether `text` is a valid date without separators, such as 20240131."""
    return bool(_COMPACT_DATE.fullmatch(text) and parse_sort_keys(text))


def parse_sort_keys(text: str) -> dict[str, SortKey]:
    """Map each order of year, month and day under which `text` is valid to a chronological sort key."""
    if match := _COMPACT_DATE.fullmatch(text):
        year, month, day, time = (int(group or 0) for group in match.groups())
        return {"ymd": (year, month, day, time)} if _is_calendar_date(year, month, day) else {}
    if not (match := _DATE.fullmatch(text)):
        return {}
    day_text, time_key = match["day"] or "", _parse_time(match["time"] or match["time_only"] or "")
    numbers = [int(digits) for digits in re.findall(r"\d+", day_text)]
    if month_match := _MONTH.search(day_text):
        month = month_match.lastindex or 0
        if len(numbers) != 2:
            is_year = bool(numbers) and numbers[0] > 31
            year_first, month_first = (*numbers, month, *time_key), (month, *numbers, *time_key)
            return {"ymd": year_first} if is_year else {"ymd": year_first, "mdy": month_first}
        numbers.insert(1, month)
    if len(numbers) != 3:
        forward, backward = (*numbers, *time_key), (*reversed(numbers), *time_key)
        if len(numbers) == 2 and max(numbers) > 31:
            return {"ymd": max(forward, backward)}
        return {"ymd": forward, "dmy": backward}
    keys = {}
    for order in _FIELD_ORDERS[: 2 if month_match else 3]:
        year, month, day = (numbers[order.index(letter)] for letter in "ymd")
        if _is_calendar_date(year, month, day):
            keys[order] = (year, month, day, *time_key)
    return keys


def _is_calendar_date(year: int, month: int, day: int) -> bool:
    try:
        date(year if year > 999 else 2000, month, day)  # a short year may be a leap year of any era
    except ValueError:
        return False
    return True


def _parse_time(text: str) -> SortKey:
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if numbers and re.search(r"[ap]\.?m|午|오", text):
        numbers[0] = numbers[0] % 12 + (12 if re.search(r"p\.?m|午後|下午|오후", text) else 0)
    return tuple(numbers)
