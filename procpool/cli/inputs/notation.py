"""Numbers and dates as people write them.

Some can be read two ways: 1,234 and 01/02/2024. Those are settled by a flag, or by other cells
that can be read only one way, and are otherwise refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time

MARKS = {"point": ".", "comma": ","}
DATE_ORDERS = ("dmy", "mdy")
_SPACES = " '\u2019\u00a0\u202f"  # These only ever separate thousands.


class Unreadable(ValueError):
    """A value that cannot be converted. The message completes a sentence that starts with it."""


class Ambiguous(Unreadable):
    """A value that can be read in two ways."""


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    groups = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return re.compile(rf"([+-]?)({groups}|\d*)(?:[{mark}](\d*))?([eE][+-]?\d+)?")


def _proof_pattern(mark: str, group: str) -> re.Pattern[str]:
    """Finds a number in which `mark` cannot separate thousands, or `group` must."""
    not_three_after = rf"[{mark}](?:\d{{1,2}}|\d{{4,}})(?![\d.,])"
    no_group_before = rf"(?:\b0|\d{{4}}|\d[{group}{_SPACES}]\d{{3}})[{mark}]\d"
    return re.compile(rf"{not_three_after}|{no_group_before}|[{group}]\d{{3}}[{group}]\d{{3}}")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# The minus sign, and the full-width minus, point and comma.
_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")
_PROOF = {".": _proof_pattern(".", ","), ",": _proof_pattern(",", ".")}


class Numbers:
    """What is known of one input's decimal mark."""

    def __init__(self, mark: str | None = None) -> None:
        self._given = mark
        self._proven: set[str] = set()
        # Files are separated by semicolons where the comma is taken, so those get no benefit.
        self.point_is_usual = True

    def learn(self, cells: Iterable[str]) -> None:
        text = "\n".join(cells)
        for mark in _PROOF.keys() - self._proven:
            worth_a_search = "," in text or (mark == "." and mark in text)
            if worth_a_search and _PROOF[mark].search(text):
                self._proven.add(mark)

    def point_is_decimal(self) -> bool:
        """Whether 1.234 is a little over one, in a column that may hold fractions."""
        if self._given:
            return self._given == "."
        if self.point_is_usual:
            return self._proven != {","}
        return self._proven == {"."}

    def plain(self, text: str, whole: bool = False) -> str:
        """The number as Python writes it."""
        text = text.translate(_TYPOGRAPHY)
        if text.lstrip("+-").lower() in ("nan", "inf", "infinity"):
            return text
        readings = {}
        for mark in self._given or _NUMBER:
            if (match := _NUMBER[mark].fullmatch(text)) and (match[2] or match[3]):
                sign, digits, fraction, exponent = match.groups("")
                digits = "".join(filter(str.isdigit, digits))
                readings[mark] = sign + digits + (fraction and f".{fraction}") + exponent
        if not readings:
            given = f" with {self._given!r} as its decimal mark" if self._given else ""
            raise Unreadable(f"is not a number{given}")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if self._proven == {"."} or ("." in text and not whole and self.point_is_decimal()):
            return readings["."]
        # One stray comma in an ordinary file must not turn every 1.234 into a thousand.
        if self._proven == {","} and not ("." in text and self.point_is_usual):
            return readings[","]
        raise Ambiguous("can be read two ways: give --decimal point or --decimal comma")


_YEAR_LAST = re.compile(r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4})(?!\d)", re.MULTILINE)
_YEAR_FIRST = re.compile(r"(\d{4})[-./](\d\d?)[-./](\d\d?)(?!\d)")
_MONTH_NAMED = re.compile(r"(?:(\d\d?)[-. ]+([a-z]+)|([a-z]+)[. ]+(\d\d?))[-., ]+(\d{4})", re.I)
_SHORT_YEAR = re.compile(r"\d\d?[-./]\d\d?[-./]\d\d(?!\d)")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


class Dates:
    """What is known of the order of day and month in one column."""

    def __init__(self, order: str | None = None) -> None:
        self._given = order
        self._proven: set[str] = set()

    def learn(self, cells: Iterable[str]) -> None:
        for first, second, _ in _YEAR_LAST.findall("\n".join(cells)):
            if (int(first) > 12) != (int(second) > 12):
                self._proven.add("dmy" if int(first) > 12 else "mdy")

    def read(self, text: str) -> datetime:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
        try:
            day, end = self._read_day(text)
        except Unreadable:
            raise
        except ValueError:
            raise Unreadable("is not a day of the calendar") from None
        rest = text[end:].lstrip(" ,T")
        return datetime.combine(day, read_time(rest) if rest else time())

    def _read_day(self, text: str) -> tuple[date, int]:
        if match := _YEAR_FIRST.match(text):
            return date(*map(int, match.groups())), match.end()
        if match := _YEAR_LAST.match(text):
            first, second, year = map(int, match.groups())
            day, month = (first, second) if self._day_first(first, second) else (second, first)
            return date(year, month, day), match.end()
        if match := _MONTH_NAMED.match(text):
            word = (match[2] or match[3]).lower()
            for month, name in enumerate(_MONTHS, 1):
                if len(word) >= 3 and name.startswith(word):
                    return date(int(match[5]), month, int(match[1] or match[4])), match.end()
        if _SHORT_YEAR.match(text):
            raise Ambiguous("can be read several ways: write the year in four digits")
        raise Unreadable("is not a date such as 2030-01-31")

    def _day_first(self, first: int, second: int) -> bool:
        if self._given:
            return self._given == "dmy"
        if first == second or max(first, second) > 12:
            return first > 12
        if len(self._proven) == 1:
            return "dmy" in self._proven
        raise Ambiguous("can be read two ways: give --date-order dmy or --date-order mdy")


def read_time(text: str) -> time:
    with suppress(ValueError):
        return time.fromisoformat(text)
    for pattern in ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"):
        with suppress(ValueError):
            return datetime.strptime(text, pattern).time()
    raise Unreadable("has no time of day such as 14:30")
