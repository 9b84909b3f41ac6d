"""Flags and output that the queue's commands share."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from procpool.cli.flags import Command
from procpool.cli.group import Refusal
from procpool.errors import ProcpoolError
from procpool.queue import DatabaseUnavailable, Queue
from procpool.queue.encoding import dumps

# The one exception is the example URL in our own advice.
_PASSWORD = re.compile(r"(://[^\s:/@]*:)(?!password@host:)\S+(?=@)|(password=)[^\s&]+")

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_queue(create: bool = False, patience: float = 0) -> Callable[[Command], Command]:
    """Add --db, and pass the open queue as the command's first argument.

    A database that is unavailable is waited for, up to `patience` seconds.
    """

    def decorate(command: Command) -> Command:
        @click.option(
            "--db",
            required=True,
            envvar="PROCPOOL_DB",
            show_envvar=True,
            metavar="PATH|URL",
            help="A SQLite file, or a postgresql:// URL.",
        )
        @functools.wraps(command)
        def with_open_queue(db: str, **params: Any) -> Any:
            try:
                with _open(db, create, patience) as queue:
                    return command(queue, **params)
            except (ProcpoolError, TypeError, ValueError) as error:
                raise Refusal(str(error)) from error

        return with_open_queue

    return decorate


def _open(db: str, create: bool, patience: float) -> Queue:
    deadline, warned = time.monotonic() + patience, False
    while True:
        try:
            return Queue(db, create=create)
        except DatabaseUnavailable as error:
            if time.monotonic() >= deadline:
                raise
            if not warned:
                click.echo(f"waiting for the database: {error}", err=True)
            warned = True
            time.sleep(0.2)


def filter_flags(command: Command) -> Command:
    command = click.option("--function", metavar="NAME", help="Only this function's jobs.")(command)
    return click.option("--queue", metavar="NAME", help="Only this queue's jobs.")(command)


def limit_flag(default: int | None) -> Callable[[Command], Command]:
    return click.option(
        "--limit",
        type=click.IntRange(0),
        default=default,
        show_default=True,
        metavar="N",
        help="At most this many jobs.",
    )


def answer(as_json: bool, data: object, text: str) -> None:
    click.echo(dumps(data) if as_json else text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def one_line(value: object, width: int = 80) -> str:
    text = "" if value is None else printable(str(value)[: width + 1]).replace("\n", " ")
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(text: str) -> str:
    """Job text must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def local_time(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(" ", "seconds")


def call_text(function: str, args: list[Any], kwargs: dict[str, Any]) -> str:
    parts = [*map(dumps, args), *(f"{name}={dumps(value)}" for name, value in kwargs.items())]
    return f"{function}({', '.join(parts)})"
