"""Turning text, or a JSON value, into what a parameter's annotation asks for."""

from __future__ import annotations

import enum
import functools
import inspect
import json
import numbers
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from procpool import units
from procpool.cli.inputs.notation import Ambiguous, Dates, Numbers, Unreadable, read_time

Reader = Callable[[str], object]

USE_DEFAULT = object()
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_MADE_FROM_TEXT = ("fractions", "ipaddress", "uuid")
_MOST_DIGITS = 4300  # Python's own limit; 1e999999999 would take minutes to make.


class Converter:
    """Converts the values of one column. With `typed`, they are JSON values, not just text."""

    def __init__(
        self, parameter: inspect.Parameter, style: Numbers, dates: Dates, typed: bool
    ) -> None:
        kinds = list(_alternatives(parameter.annotation))
        self._optional = type(None) in kinds or parameter.default is None
        self._kinds = [kind for kind in kinds if kind is not type(None)]
        self._has_default = parameter.default is not parameter.empty
        self._numbers, self._dates, self._typed = style, dates, typed
        # Anything is text, so `int | str` and `str | int` both try the number first.
        self._kinds.sort(key=lambda kind: kind is str)
        self._readers = [_reader(kind, style, dates) for kind in self._kinds]
        # A JSON number means one thing, whatever the text around it is like.
        self._exact_readers = [_reader(kind, Numbers("."), dates) for kind in self._kinds]
        self._untouched = not any(self._readers)

    def learn(self, values: Sequence[Any]) -> None:
        """Look ahead for values that settle how others are to be read."""
        texts = [value for value in values if type(value) is str] if self._typed else values
        if any(_is_a(kind, numbers.Number) and kind is not bool for kind in self._kinds):
            self._numbers.learn(texts)
        if date in self._kinds or datetime in self._kinds:
            self._dates.learn(texts)

    def all_at_once(self, values: Sequence[Any]) -> Sequence[object] | None:
        """The whole column, converted at C speed; None if some value needs `one`."""
        if self._untouched:
            return values
        if len(self._kinds) > 1:
            return None
        kind = self._kinds[0]
        if self._typed:
            return values if set(map(type, values)) == {kind} else None
        if kind is str:
            return values if not self._optional or all(values) else None
        try:
            if kind is int or (kind is float and self._numbers.point_is_decimal()):
                return list(map(kind, values))
            return list(map(date.fromisoformat, values)) if kind is date else None
        except ValueError:
            return None

    def one(self, value: object) -> object:
        if self._untouched or (self._typed and type(value) in self._kinds):
            return value
        if value is None or value == "":
            return self._nothing(value)
        if isinstance(value, str):
            text, readers = value, self._readers
        else:
            text, readers = json.dumps(value), self._exact_readers
        problem = None
        for kind, reader in zip(self._kinds, readers, strict=True):
            if isinstance(problem, Ambiguous) and kind is str:
                break
            try:
                if isinstance(value, list | dict) and _is_a(kind, str | PurePath):
                    raise Unreadable("is not text")
                return value if reader is None else reader(text)
            except Unreadable as error:
                problem = error if problem is None or isinstance(error, Ambiguous) else problem
        assert problem is not None
        raise problem

    def _nothing(self, value: object) -> object:
        if value == "" and not self._optional and str in self._kinds:
            return value
        if self._optional:
            return None
        if self._has_default:
            return USE_DEFAULT
        raise Unreadable("is empty, and the parameter has no default")


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from _alternatives(member)
    elif origin is typing.Annotated:
        yield from _alternatives(typing.get_args(annotation)[0])
    elif isinstance(annotation, typing.NewType):
        yield from _alternatives(annotation.__supertype__)
    elif type(annotation).__name__ == "TypeAliasType":
        yield from _alternatives(annotation.__value__)
    else:
        yield type(None) if annotation is None else annotation


def _is_a(kind: object, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _reader(kind: Any, style: Numbers, dates: Dates) -> Reader | None:
    """What reads text as a `kind`; None leaves the value as it is."""
    if typing.get_origin(kind) is typing.Literal:
        return _choice({str(choice): choice for choice in typing.get_args(kind)})
    if _is_a(kind, enum.Enum):
        return _choice({**kind.__members__, **{str(member.value): member for member in kind}})
    if kind is bool:
        return _choice(_BOOLEANS, "true or false")
    if _is_a(kind, numbers.Integral):
        return lambda text: _made(kind, _whole(style.plain(text.strip(), whole=True)))
    if _is_a(kind, complex) or getattr(kind, "__module__", None) in _MADE_FROM_TEXT:
        return functools.partial(_made, kind)
    if _is_a(kind, numbers.Real | Decimal):
        return lambda text: _made(kind, style.plain(text.strip()))
    if _is_a(kind, PurePath | str):
        return functools.partial(_made, kind)
    if kind is bytes:
        return lambda text: text.encode("utf-8", "surrogateescape")
    readers: dict[object, Reader] = {
        datetime: lambda text: dates.read(text.strip()),
        date: lambda text: _day(dates.read(text.strip())),
        time: lambda text: read_time(text.strip()),
        timedelta: _duration,
    }
    return readers[kind] if isinstance(kind, type) and kind in readers else _structure(kind)


def _made(kind: Any, value: object) -> object:
    try:
        return kind(value)
    except (ValueError, TypeError, ArithmeticError):
        raise Unreadable(f"is not a valid {kind.__name__}") from None


def _whole(plain: str) -> int:
    number = typing.cast(Decimal, _made(Decimal, plain))
    if not number.is_finite() or number.adjusted() >= _MOST_DIGITS or number != int(number):
        raise Unreadable("is not a whole number")
    return int(number)


def _day(moment: datetime) -> date:
    if moment.time() != time():
        raise Unreadable("has a time of day, and the parameter takes only a date")
    return moment.date()


def _duration(text: str) -> timedelta:
    try:
        return timedelta(seconds=units.parse_duration(text, "it"))
    except (ValueError, OverflowError):
        raise Unreadable("is not a duration such as 90s or 1h 30min") from None


def _choice(choices: dict[str, Any], expected: str | None = None) -> Reader:
    any_case = {text.casefold(): choice for text, choice in choices.items()}

    def read(text: str) -> object:
        try:
            return choices[text] if text in choices else any_case[text.strip().casefold()]
        except KeyError:
            raise Unreadable(f"is not {expected or 'one of ' + ', '.join(choices)}") from None

    return read


def _structure(kind: Any) -> Reader | None:
    """Lists, dicts, dataclasses and the like are written as JSON."""
    # Text is a sequence too, so an abstract annotation does not ask for anything else.
    if kind is inspect.Parameter.empty or inspect.isabstract(typing.get_origin(kind) or kind):
        return None
    try:
        if isinstance(msgspec.inspect.type_info(kind), _UNSTRUCTURED):
            return None
        decoder = msgspec.json.Decoder(kind, strict=False, dec_hook=_inner_value)
    except (TypeError, NameError):
        return None

    def read(text: str) -> object:
        try:
            return decoder.decode(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Unreadable(f"is not JSON for the parameter's type: {error}") from None

    return read


_UNSTRUCTURED = (msgspec.inspect.AnyType, msgspec.inspect.CustomType)


def _inner_value(kind: Any, value: object) -> object:
    return kind(value) if _is_a(kind, PurePath) else value
