"""Pickles of many small values that use the same classes.

Each value has a pickle of its own, so that a bad one fails alone and no two share an object. But
naming a class in a pickle, and finding it again, costs more than the rest of a small value. So the
classes are pickled once, as a head that goes in front of each value's own part:

    the head's size   POP   (the classes)   POP   the value, which has them from the memo   STOP

That is an ordinary pickle, which `loads` can read. A `SeriesLoader` knows a head when it comes
again, and skips it.
"""

from __future__ import annotations

from _io import BytesIO
from _pickle import Pickler, Unpickler, loads
from types import BuiltinFunctionType, FunctionType, SimpleNamespace

from procpool.wire.parcels import Parcel, trace
from procpool.wire.pickling import Packer, dump_plain, misleads, refuse_large

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_SIZE, _POP = b"M", b"0"  # BININT2, which no other pickle starts with
_MEMOIZE_A_BUFFER = b"\x97\x94" + _POP  # a "buffer" may be any object
_NAMED = type, FunctionType, BuiltinFunctionType
_MOST_NAMED = 64
_PATIENCE = 4  # values that go without a head before one is made, and it doubles each time


class SeriesDumper:
    """Its pickles need the parcels in `needs`."""

    def __init__(self, packer: Packer) -> None:
        self.needs: tuple[Parcel, ...] = ()
        self._packer = packer
        self._named: dict[int, tuple[object, object]] = {}  # each with its stand-in
        self._head = b""
        self._patience = self._countdown = _PATIENCE
        self._written: list[bytes] = []
        self._pickler = self._new_pickler()
        self._memo: Any = {}

    def dump(self, value: object) -> bytes | None:
        """None if it is for the packer."""
        if self._head:
            pickler, written = self._pickler, self._written
            try:
                pickler.dump(value)
                [data] = written  # one of 64 kB or more comes in parts
                if not misleads(data):
                    return self._head + data
            except Exception:
                pass
            finally:
                pickler.memo = self._memo
                written.clear()
            self._head, self._countdown = b"", self._patience
            self._memo = self._pickler.memo = {}
        self._countdown -= 1
        if not self._countdown:
            self._patience *= 2
            self._learn_from(value)
        return None if self._packer.by_value else dump_plain(value)

    def dump_each(self, values: Sequence[object]) -> list[bytes] | None:
        """`dump`, at half the cost, or None if any of them needs more."""
        pickler, memo, head, written = self._pickler, self._memo, self._head, self._written
        try:
            for value in values:
                pickler.dump(value)
                pickler.memo = memo
            if len(written) != len(values) or misleads(b"".join(written)):
                return None
            return [head + data for data in written] if head else written[:]
        except Exception:
            return None
        finally:
            pickler.memo = memo
            written.clear()

    def _new_pickler(self) -> Pickler:
        file = SimpleNamespace(write=self._written.append)
        return Pickler(file, 5, buffer_callback=refuse_large)

    def _learn_from(self, value: object) -> None:
        probe = self._new_pickler()
        try:
            probe.dump(value)
            for key, (_, each) in probe.memo.copy().items():
                wanted = isinstance(each, _NAMED) and len(self._named) < _MOST_NAMED
                if wanted and key not in self._named and (found := self._packer.stand_in(each)):
                    stand_in, parcel = found
                    self._named[key] = each, stand_in
                    self.needs += (parcel,) if parcel else ()
        except Exception:
            return  # the packer can do more, and can say what is wrong
        finally:
            self._written.clear()
        if self._named:
            self._make_head()

    def _make_head(self) -> None:
        pickler = self._new_pickler()
        pickler.dump(tuple(stand_in for _, stand_in in self._named.values()))
        classes, memo = self._written.pop()[:-1], pickler.memo.copy()
        for key, (named, stand_in) in self._named.items():
            memo[key] = memo.pop(id(stand_in))[0], named
        self._head = _SIZE + (len(classes) + 5).to_bytes(2, "little") + _POP + classes + _POP
        pickler.memo = memo
        self._memo = self._pickler.memo = pickler.memo


class SeriesLoader:
    def __init__(self) -> None:
        self._head = self._short_head = b""
        self._memo: list[object] = []
        self._trace: list[object] = []

    def load(self, data: bytes) -> Any:
        if data[0] != _SIZE[0]:
            return loads(data)
        if self._head and data.startswith(self._head):
            trace.extend(self._trace)
        else:
            self._read_head(data[: int.from_bytes(data[1:3], "little")])
        return loads(self._short_head + data[len(self._head) :], buffers=self._memo)

    def _read_head(self, head: bytes) -> None:
        unpickler, start = Unpickler(BytesIO(head[4:-1] + b".")), len(trace)
        unpickler.load()
        self._memo = [each for _, each in sorted(unpickler.memo.copy().items())]
        self._head, self._trace = head, trace[start:]
        self._short_head = _MEMOIZE_A_BUFFER * len(self._memo)
