"""A row for each result, as JSON Lines, CSV or plain text. Inputs and values arrive as JSON."""

from __future__ import annotations

import csv
import os
import re
import sys
from typing import Any, Protocol

from procpool.cli.encoding import decode, encode_shown
from procpool.cli.outputs.destination import Destination
from procpool.cli.outputs.failure import Failure

FORMATS = ("jsonl", "csv", "plain")


class Writer(Protocol):
    def value(self, shown: str, value: str) -> None: ...
    def failure(self, shown: str, failure: Failure) -> None: ...
    def finish(self, complete: bool) -> None: ...


def writer_for(form: str | None, path: str, out: Destination, columns: list[str] | None) -> Writer:
    extension = os.path.splitext(path)[1].lower()
    if form == "csv" or (form is None and extension in (".csv", ".tsv")):
        return CsvWriter(out, columns, "\t" if extension == ".tsv" else ",")
    return PlainWriter(out) if form == "plain" else JsonLinesWriter(out)


class JsonLinesWriter:
    def __init__(self, out: Destination) -> None:
        self._write = out.write

    def value(self, shown: str, value: str) -> None:
        self._write(f'{{"input":{shown},"value":{value}}}\n')

    def failure(self, shown: str, failure: Failure) -> None:
        self._write(f'{{"input":{shown},"error":{encode_shown(failure.as_dict())}}}\n')

    def finish(self, complete: bool) -> None:
        pass


class PlainWriter:
    """Values alone, for the next command in a pipeline. Failures go to standard error."""

    def __init__(self, out: Destination) -> None:
        self._write = out.write

    def value(self, shown: str, value: str) -> None:
        self._write(_unquoted(value) + "\n")

    def failure(self, shown: str, failure: Failure) -> None:
        print(f"{shown}: {failure}", file=sys.stderr)

    def finish(self, complete: bool) -> None:
        pass


_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(?:[eE][+-]?\d+)?")
_MOST_HELD = 1000
_NOTHING = object()


class CsvWriter:
    """The input's columns, then the value's, then `error`.

    The first success shapes the header, so failures before it are held. Where the header comes
    from keys, a later row may have others; those go in a last column, `other`, as JSON.
    """

    def __init__(self, out: Destination, columns: list[str] | None, separator: str) -> None:
        self._rows = csv.writer(out, delimiter=separator)
        self._inputs = columns
        self._values: list[str] | None = None
        self._has_other = False
        self._held: list[tuple[str, Failure]] | None = []

    def value(self, shown: str, value: str) -> None:
        decoded = decode(value)
        if self._held is not None:
            self._start(shown, decoded)
        self._row(shown, decoded, "")

    def failure(self, shown: str, failure: Failure) -> None:
        if self._held is None:
            self._row(shown, _NOTHING, str(failure))
            return
        self._held.append((shown, failure))
        if len(self._held) >= _MOST_HELD:
            self.finish(complete=False)

    def finish(self, complete: bool) -> None:
        if self._held or (complete and self._held is not None):
            self._start(self._held[0][0] if self._held else "null", None)

    def _start(self, shown: str, value: object) -> None:
        held, self._held = self._held or [], None
        if isinstance(value, dict) and value:
            self._values = list(value)
        self._has_other = self._values is not None or self._inputs is None
        if self._inputs is None:
            self._inputs = list(decode(shown)) if shown.startswith("{") else ["input"]
        ours = {"error", "other"} if self._has_other else {"error"}
        taken = ours if self._values else ours | {"value"}
        header = [f"input.{name}" if name in taken else name for name in self._inputs]
        taken = ours.union(header)
        header += [f"value.{name}" if name in taken else name for name in self._values or ["value"]]
        self._rows.writerow(map(_cell, [*header, "error", *["other"] * self._has_other]))
        for earlier, failure in held:
            self.failure(earlier, failure)

    def _row(self, encoded_input: str, value: Any, error: str) -> None:
        shown = decode(encoded_input)
        other: dict[str, object] = {}
        columns = self._inputs or []
        if isinstance(shown, dict) and (columns != ["input"] or "input" in shown):
            cells = _spread(shown, columns, other, "input")
        else:
            cells = [shown, *[None] * (len(columns) - 1)]
        if self._values is None:
            cells.append(None if value is _NOTHING else value)
        elif isinstance(value, dict):
            cells += _spread(value, self._values, other, "value")
        else:
            cells += [None] * len(self._values)
            if value is not _NOTHING and value is not None:
                other["value"] = value
        cells += [error, other or None] if self._has_other else [error]
        self._rows.writerow(map(_cell, cells))


def _spread(
    fields: dict[str, Any], columns: list[str], other: dict[str, object], side: str
) -> list[Any]:
    cells = [fields.get(name) for name in columns]
    if unplaced := fields.keys() - columns:
        other[side] = {name: field for name, field in fields.items() if name in unplaced}
    return cells


def _cell(value: object) -> object:
    if value is None or type(value) is int or type(value) is float:
        return value
    text = value if type(value) is str else _unquoted(encode_shown(value))
    # After an apostrophe, a spreadsheet shows text that it would otherwise run as a formula.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _unquoted(encoded: str) -> str:
    """JSON, but a string stands for itself."""
    return str(decode(encoded)) if encoded.startswith('"') else encoded
