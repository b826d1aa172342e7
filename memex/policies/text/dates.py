"""Dates as people write them: the period that a question names, and the stamp that opens an imported message."""

import calendar
import re
from datetime import date
from typing import NamedTuple

DAY_S = 86_400
_LABEL_CHARS = 160
_EPOCH = date(1970, 1, 1).toordinal()
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|Sept"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b", r"(?P<year>(?:19|20)\d\d)"
_ABSOLUTE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<!\d){_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)",
        rf"(?:{_YEAR}年)?(?P<month>(?<!\d)(?:1[0-2]|0?[1-9]))月(?:(?P<day>\d\d?)[日号])?",
        rf"\b{_DAY} (?:of )?(?P<month>{_MONTH})\b(?:,? ?{_YEAR})?",
        rf"\b(?P<month>{_MONTH})\.?[ -]{_DAY}(?:(?:, ?|[ -]){_YEAR})?",
        rf"\b(?P<month>{_MONTH}),? (?:of )?{_YEAR}",
        rf"\b(?:in|during|of|last|since|early|late|mid) (?P<month>{'|'.join(MONTHS)})\b",
        rf"\b(?:in|during|of) {_YEAR}\b",
    )
]
_COUNTS = {word: n for n, word in enumerate("a two three four five six seven eight nine ten".split(), 1)}  # noqa: SIM905
_HAN_DIGITS = {"两": 2} | {digit: n for n, digit in enumerate("一二三四五六七八九", 1)}
_HAN_NUMBER = re.compile(
    "(?:([二三]?)(十))?([一二两三四五六七八九]?)(?<=[一二两三四五六七八九十])(?=[月日号天周]|个月)"
)
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365, "天": 1, "周": 7, "个月": 30}
_AGO = re.compile(rf"\b(\d{{1,3}}|one|{'|'.join(_COUNTS)}) (day|week|month|year)s? ago\b|(\d{{1,3}})(天|周|个月)前")
_WEEKDAY = re.compile(rf"\b(?:last|on) ({'|'.join(_WEEKDAYS)})\b")
_DAYS_BACK = {
    "day before yesterday": (2, 2), "yesterday": (1, 1), "last night": (1, 0), "last weekend": (8, 1),
    "last week": (13, 1), "past week": (7, 0), "last month": (61, 1), "past month": (31, 0),
    "this morning": (0, 0), "earlier today": (0, 0), "this week": (6, 0),
    "前天": (2, 2), "昨天": (1, 1), "上周": (13, 1), "上个月": (61, 1),
}  # fmt: skip
_ANY_DATE = re.compile(rf"\d|day|ago|last|week|month|morning|[天周月]|{'|'.join(MONTHS).lower()}")
_CLOCK = (
    r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[ap]m\b)?(?: ?(?-i:Z|UTC|GMT|[A-Z]{1,2}[ESD]T)\b)?"
    r"(?: ?[+-]\d\d?(?::?\d\d)?\b)?"
)
_CALENDAR = rf"(?:{_MONTH}|{'|'.join(f'{day[:3]}(?:{day[3:]})?' for day in _WEEKDAYS)})\b"
_DATE_PARTS = (
    rf"(?:(?:\d{{1,4}}(?!\d*:\d)(?:st|nd|rd|th|T)?|{_CALENDAR}|\(\w{{3}}\)|at(?= \d)|[年月日])[ ,/.-]{{0,2}}){{1,8}}"
)
_MOMENT = rf"(?>{_DATE_PARTS}(?:{_CLOCK})?|{_CLOCK})"
_LABEL = re.compile(
    r"\s*(?:(?P<framed>\[[^\n\]]{4,70}\]|【[^\n】]{4,70}】|[(（](?:[^\n()（）]|\(\w{3}\)){4,70}[)）]"
    r"|<(?P<tag>[\w-]{1,24})>[^\n<]{4,70}</(?P=tag)>"
    rf"|(?:current |today's )?(?:date|session|time|today|now|sent)[^\n:]{{0,12}}(?::| is) ?{_MOMENT})|{_MOMENT})"
    r"(?: ?[:|–—-](?=\s))?\s*",
    re.IGNORECASE,
)
_HAS_CLOCK = re.compile(r"\d:\d\d")


class Period(NamedTuple):
    """Days since 1970, both ends included."""

    first: int
    last: int


def to_date(day: int) -> date:
    return date.fromordinal(day + _EPOCH)


def _absolute(text: str, today: int | None) -> Period | None:
    for pattern in _ABSOLUTE:
        if not (found := pattern.search(text)):
            continue
        parts = found.groupdict()
        name, day = parts.get("month"), int(parts.get("day") or 0)
        month = 0 if not name else int(name) if name.isdigit() else [m[:3] for m in MONTHS].index(name[:3].title()) + 1
        if parts.get("year"):
            year = int(parts["year"])
        elif today is None:
            continue
        else:
            now = to_date(today)
            year = now.year - ((month, day) > (now.month, now.day))
        try:
            first = date(year, month or 1, day or 1)
            last = date(year, month or 12, day or calendar.monthrange(year, month or 12)[1])
        except ValueError:
            continue
        return Period(first.toordinal() - _EPOCH, last.toordinal() - _EPOCH)
    return None


class Stamp(NamedTuple):
    """The label with which a client or an import opens a message, such as `[8 May 2023]` or `2023-05-08 14:02`."""

    end: int = 0
    """Where the message itself begins."""
    day: int | None = None
    """None for a label that gives only the time of day."""


def stamp(text: str) -> Stamp:
    """The timestamp that opens a message, or an empty one.

    A date that merely opens a sentence, as in "8 May 2023 was a Monday", is part of what was said. To be a stamp it
    needs brackets, a name such as "Date:", a time of day, or a line of its own.
    """
    if not (label := _LABEL.match(text, 0, _LABEL_CHARS)):
        return Stamp()
    named, clock = _absolute(label[0], None), bool(_HAS_CLOCK.search(label[0]))
    day = named.first if named and named.first == named.last else None
    apart = bool(label["framed"]) or label[0].rstrip(" ").endswith(("\n", ":", "|"))
    return Stamp(label.end(), day) if (day is not None) + clock + apart >= 2 else Stamp()


def _arabic(number: re.Match[str]) -> str:
    tens = _HAN_DIGITS.get(number[1], 1) if number[2] else 0
    return str(10 * tens + _HAN_DIGITS.get(number[3], 0)) if number[0] else ""


def period(text: str, today: int) -> Period | None:
    """The period that `text` asks about. A date without a year is the latest such date up to `today`."""
    text = text if text.isascii() else _HAN_NUMBER.sub(_arabic, text)
    lower = text.lower()
    if not _ANY_DATE.search(lower):
        return None
    if found := _AGO.search(lower):
        count, unit = found[1] or found[3], _UNIT_DAYS[found[2] or found[4]]
        day = today - unit * (int(count) if count.isdigit() else _COUNTS.get(count, 1))
        return Period(day - unit // 2, day + unit // 2)
    if named := _absolute(text, today):
        return named
    if found := _WEEKDAY.search(lower):
        day = today - ((to_date(today).weekday() - _WEEKDAYS.index(found[1])) % 7 or 7)
        return Period(day, day)
    return next(
        (Period(today - far, today - near) for words, (far, near) in _DAYS_BACK.items() if words in lower), None
    )
