"""Running a batch: each item becomes a call, and each result goes into the journal."""

from __future__ import annotations

import os
import sys
from _collections_abc import Mapping
from _pickle import loads
from _thread import allocate_lock
from time import monotonic
from types import CoroutineType

from procpool.wire import parcels, system
from procpool.wire.channel import ARGUMENT, ARGUMENTS, CALL
from procpool.wire.journal import BEGUN, CLAIMED, ENDED, FLOAT, LEFTOVER, SECONDS, STOP
from procpool.wire.parcels import open_parcel
from procpool.wire.pickling import cannot_unpickle
from procpool.worker import output
from procpool.worker.recorder import Recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from procpool.wire.journal import Journal, Lane
    from procpool.worker.recorder import Send
    from procpool.worker.surroundings import Surroundings

    # World, function, how items become calls, whether to time each, memory limit, restart_on.
    Routine = tuple[int, int | None, int, bool, int | None, int | None]

_FUNCTION_CACHE_SIZE = 256
_NO_KEYWORDS: dict[str, Any] = {}


class Runner:
    def __init__(self, journal: Journal, surroundings: Surroundings, send: Send) -> None:
        self.spoiled = False  # the process is to be replaced
        self._pid = os.getpid()
        self._lanes, self._lane = journal.lanes, journal.lanes[0]
        self._surroundings = surroundings
        self._recorder = Recorder(send, self.end_batch_early)
        self._routine: Routine = (0, None, CALL, False, None, None)
        self._running = self._cut_short = False
        self._functions: dict[bytes, Any] = {}
        self._measured_at = 0.0
        self._fresh_memory = self._leftover = 0
        self._fence = allocate_lock()
        self._fence.acquire()
        output.outlet.connect(send, journal, self._pause)

    def end_batch_early(self) -> None:
        """Hand back the jobs after this one."""
        if self._running and os.getpid() == self._pid:
            self._lane.head[STOP] = 1

    def _pause(self) -> None:
        if self._running:
            self._lane.pause(True)

    def _must_stop(self) -> bool:
        self._lane.pause(False)
        output.flush()
        return bool(self._lane.head[STOP])

    def run(
        self, number: int, queued: bool, routine: Routine, pickled: bool, items: Sequence[Any]
    ) -> None:
        lane = self._lane = self._lanes[number]
        started = monotonic()
        count = 0
        # Jobs start in order, so a batch queued behind one that was cut short goes back too.
        if not (queued and self._cut_short):
            self._routine, self._running = routine, True
            lane.clear(len(items), routine[3])
            self._recorder.begin(number, lane)
            count = self._loop(lane, self._direct_call(pickled) or self._call, items)
            self._running = False
            output.flush()
        self._cut_short = count < len(items)
        lane.head_floats[SECONDS] = monotonic() - started
        self._fence.release()
        self._fence.acquire()
        lane.head[ENDED] = count

    def _loop(self, lane: Lane, call: Callable[[Any], Any], items: Sequence[Any]) -> int:
        """The worker's half of the protocol in `journal`. Every line is paid for by every job."""
        head, ints, floats, kinds = lane.head, lane.ints, lane.floats, lane.kinds
        release, acquire, record = self._fence.release, self._fence.acquire, self._recorder.value
        for position, item in enumerate(items):
            head[CLAIMED] = position
            release()
            acquire()
            if head[STOP] and self._must_stop():
                return position
            head[BEGUN] = position
            try:
                value = call(item)
                if type(value) is int:
                    try:
                        ints[position] = value
                        continue
                    except ValueError:
                        pass  # wider than 64 bits
                elif type(value) is float:
                    floats[position] = value
                    kinds[position] = FLOAT
                    continue
                elif type(value) is CoroutineType:
                    value = _complete(value)
                record(position, value)
                del value
            except BaseException as error:
                self._fail(position, error)
        return len(items)

    def _direct_call(self, pickled: bool) -> Callable[[Any], Any] | None:
        """The user's function itself, if there is nothing to do around each call."""
        world, parcel_id, mode, timed, _, _ = self._routine
        if timed or pickled or mode == CALL or parcel_id not in parcels.opened:
            return None
        try:
            self._surroundings.enter(world)
        except OSError:
            return None
        if self._surroundings.globals.pinned:
            self._surroundings.globals.activate(parcel_id)
        function: Callable[..., Any] = parcels.opened[parcel_id]
        if mode == ARGUMENT:
            return function
        return lambda item: function(*item if type(item) is tuple else _as_arguments(item))

    def _call(self, item: Any) -> Any:
        world, parcel_id, mode, timed, memory_limit, _ = self._routine
        surroundings = self._surroundings
        surroundings.enter(world)
        key: object = parcel_id
        kwargs = _NO_KEYWORDS
        what = "the function"
        try:
            function: Any = None if parcel_id is None else open_parcel(parcel_id)
            if mode == CALL:
                code, data = item
                if code and function is None:
                    key, function = code, self._functions.get(code) or self._load_function(code)
                what = "the arguments" if code else "the function or its arguments"
                args, kwargs, *packed = loads(data)
                if function is None:
                    [function] = packed
            elif type(item) is bytes:
                what = "the input"
                item = loads(item)
        except Exception as error:
            raise cannot_unpickle(error, f"{what} in the worker") from error
        if mode != CALL:
            if mode == ARGUMENT:
                args = (item,)
            elif mode != ARGUMENTS and isinstance(item, Mapping):
                args, kwargs = (), item  # type: ignore[assignment]
            else:
                args = _as_arguments(item)
        if surroundings.globals.pinned:
            surroundings.globals.activate(key)
        if not timed:
            return function(*args, **kwargs)
        if memory_limit:
            self._note_leftover_memory(memory_limit)
        lane = self._lane
        position = lane.head[BEGUN]
        lane.starts[position] = start = monotonic()
        try:
            value = function(*args, **kwargs)
            return _complete(value) if type(value) is CoroutineType else value
        finally:
            lane.durations[position] = monotonic() - start

    def _load_function(self, code: bytes) -> Any:
        if len(self._functions) >= _FUNCTION_CACHE_SIZE:
            oldest = next(iter(self._functions))
            del self._functions[oldest]
            self._surroundings.globals.forget(oldest)
        function = self._functions[code] = loads(code)
        return function

    def _note_leftover_memory(self, limit: int) -> None:
        """Tell the supervisor how much of this process the next job is not to pay for."""
        # Measuring takes longer than a small job, and little can change in a millisecond.
        if monotonic() - self._measured_at > 0.001:
            used = system.private_memory(self._pid)
            self._fresh_memory = self._fresh_memory or used
            self._leftover = max(0, used - self._fresh_memory)
            self._measured_at = monotonic()
            if self._leftover > limit:
                self._spoil()  # or jobs that each leak a little would grow it without bound
        self._lane.head[LEFTOVER] = self._leftover

    def _spoil(self) -> None:
        self.spoiled = True
        self.end_batch_early()

    def _fail(self, position: int, error: BaseException) -> None:
        if os.getpid() != self._pid:
            _exit_forked_child(error)
        restart_on = self._routine[5]
        try:
            if restart_on is not None and isinstance(error, open_parcel(restart_on)):
                self._spoil()
        except Exception:
            pass  # a type that cannot be loaded here cannot have been raised here
        self._recorder.error(position, error)


def _as_arguments(item: object) -> Any:
    if isinstance(item, str | bytes) or not hasattr(item, "__iter__"):
        raise TypeError(f"with star=True an input must be a tuple or a mapping, not {item!r:.80}")
    return item


def _complete(coroutine: CoroutineType[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)


def _exit_forked_child(error: BaseException) -> None:
    """A job forked, and the child raised: end it as the interpreter would."""
    code = error.code if isinstance(error, SystemExit) else 1
    if not isinstance(error, SystemExit) and "released memoryview" not in str(error):
        sys.excepthook(type(error), error, error.__traceback__)
    output.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
