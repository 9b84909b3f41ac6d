"""Finding a table's separator and its header, which may have a title or notes above it."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from procpool.cli.inputs.signature import spelling

SEPARATORS = ",;\t|"
LINES_SEARCHED = 100


class Header(NamedTuple):
    separator: str
    names: list[str]
    first_line: int  # Counted from 0, as is `end`, where the data starts.
    end: int


def find_header(lines: list[str], parameters: Collection[str], separators: str) -> Header | None:
    """The row that names the most parameters and is as wide as the rows around it."""
    wanted = set(map(spelling, parameters))
    found = [_best_row(lines[:LINES_SEARCHED], wanted, separator) for separator in separators]
    scored = [each for each in found if each]
    return max(scored, key=lambda each: each[0])[1] if scored else None


def _best_row(
    lines: list[str], wanted: set[str], separator: str
) -> tuple[tuple[int, ...], Header] | None:
    rows = []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            names = [cell.strip() for cell in cells]
            if any(names):
                rows.append(Header(separator, names, start, reader.line_num))
            start = reader.line_num
    except csv.Error:
        pass  # The rows so far will do; reading the table reports the fault, with its line.
    if not rows:
        return None
    widths = Counter(_width(row) for row in reversed(rows))
    usual_width = widths.most_common(1)[0][0]

    def matches(row: Header) -> int:
        return len(wanted.intersection(map(spelling, filter(None, row.names))))

    header = max(rows, key=lambda row: (matches(row), _width(row) >= usual_width))
    alike = sum(len(row.names) == len(header.names) for row in rows if row.end >= header.end)
    return (matches(header), _width(header) > 1, alike), header


def _width(row: Header) -> int:
    """Spreadsheets pad a title with separators, so empty cells at the end do not count."""
    return max(at for at, name in enumerate(row.names, 1) if name)
