"""The result thread. It alone touches the scheduler and the workers; other threads post to it."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from logging import INFO
from math import inf
from time import monotonic
from typing import Any, TypeVar

from procpool.errors import PoolClosed, ProcpoolError, add_note
from procpool.scheduling.roster import Roster
from procpool.scheduling.scheduler import Scheduler
from procpool.scheduling.work import Outcome, Source, Span
from procpool.supervisor.callbacks import CallbackThread
from procpool.supervisor.control import Control
from procpool.supervisor.inbox import Bell, Inbox
from procpool.supervisor.log import logger
from procpool.supervisor.offer import Offer
from procpool.supervisor.printer import Printer
from procpool.supervisor.process import launching
from procpool.supervisor.staff import Staff
from procpool.supervisor.tally import Tally
from procpool.wire.pickling import summarise
from procpool.wire.system import Poller

T = TypeVar("T")
_Events = list[tuple[int, int]]

_RETRY_INTERVAL = 0.005
_SPAN_SIZE = 1024
_LIGHT = 2048  # bytes; a job past this is weighed, so that batches stay small
_LONGEST_SLEEP = 86400.0
_FOR_EVER = threading.TIMEOUT_MAX


def _random() -> float:
    from random import SystemRandom  # the program's own generator is not ours to advance

    return SystemRandom().random()


def _closed() -> BaseException:
    return PoolClosed("cannot schedule new futures after shutdown")


def _inherited() -> BaseException:
    return PoolClosed("this pool belongs to the process that forked this one")


class Supervisor:
    def __init__(self, roster: Roster) -> None:
        self.scheduler = Scheduler(roster, _random)
        self.inbox, self.callbacks, self.tally = Inbox(), CallbackThread(), Tally(monotonic())
        self.control = Control(self)
        self.printer = Printer(self.post, self._hand_over)
        self.listeners: list[Callable[[Outcome | None], None]] = []  # None: the pool has ended
        self.refusal: Callable[[], BaseException] | None = None  # why new work is not taken
        self.why_ended: Callable[[], BaseException] = _closed
        self.stopped = self.inherited = False
        self.crew: Staff
        self._offer: Offer | None = None
        # Entry 0 is set once, atomically: to the result thread, or to None if closed unused.
        self._threads: dict[int, threading.Thread | None] = {}

    # Any thread

    @property
    def started(self) -> bool:
        return bool(self._threads)

    def start(self, make_crew: Callable[[Poller], Staff]) -> None:
        thread = threading.Thread(target=self._run, args=[make_crew], name="procpool", daemon=True)
        thread.start()
        self._threads.setdefault(0, thread)

    def close(self, cancel: bool = False) -> None:
        """Take no more work, and end once the jobs have."""
        self.refusal = self.refusal or _closed
        if self._threads.setdefault(0, None) is not None:
            self.post(lambda: self.control.close(cancel))
        elif not self.stopped:
            self.stop()

    def submit(self, source: Source, item: Any, tag: object, plain: bool) -> None:
        """`plain` means that no option needs the scheduler's say before the job starts."""
        inbox, offer, entry = self.inbox, self._offer, (source, item, tag)
        try:
            if offer and plain and not inbox.entries and offer.take(entry):
                self._offer = None
                if not offer.sent:
                    inbox.ring()
                return
            inbox.entries.append(entry)
            if inbox.listening:
                inbox.ring()
        except BaseException:
            inbox.ring()
            raise
        if self.stopped:
            self._empty_inbox()

    def post(self, action: Callable[[], object]) -> None:
        """Have the result thread do something, after all that was posted before."""
        try:
            self.inbox.entries.append((None, action, None))
        finally:
            self.inbox.ring()
        if self.stopped:
            self._empty_inbox()

    def add(self, spans: list[Span]) -> None:
        def accept() -> None:
            for span in spans:
                self._accept(span, monotonic())

        self.post(accept)

    def reject(self, span: Span, error: BaseException) -> None:
        """A job that has failed before it could be sent."""
        self.post(lambda: self._fail(span, error))

    def expect_outcome(self) -> None:
        """Before waiting for a job. In a forked child, none will ever end."""
        if self.inherited:
            raise _inherited()
        self.inbox.hurry()

    def has_jobs(self) -> bool:
        """Whether any job is in flight, for a signal handler. In doubt, one is."""
        if not self.started or self.stopped:
            return False
        return not self.ask(self.control.is_idle, timeout=1.0)

    def on_result_thread(self) -> bool:
        return threading.current_thread() is self._threads.get(0)

    def ask(
        self, question: Callable[[], T], timeout: float = -1, read_only: bool = False
    ) -> T | None:
        """Post, and wait for the answer and for the outcomes that it led to.

        A finalizer or a log handler that runs on the result thread cannot wait, and gets None.
        """
        if not self.started or (read_only and self.on_result_thread()):
            return question()
        if self.on_result_thread():
            self.post(question)
            return None
        answers: list[T] = []
        answered = _thread.allocate_lock()
        answered.acquire()

        def answer() -> None:
            try:
                self._deliver(monotonic())
                answers.append(question())
                self._deliver(monotonic())
                self.control.wake_waiters()
            finally:
                answered.release()

        self.post(answer)
        answered.acquire(timeout=timeout)
        return answers[0] if answers else None

    def wait_until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Wait for a condition on the result thread's state, or for the pool to end."""
        if self.on_result_thread():
            return False
        met = _thread.allocate_lock()
        met.acquire()
        given_up = False
        self.control.when(lambda: given_up or condition(), met.release)
        try:
            if timeout is not None and timeout < 1:
                self.ask(bool)  # a timeout of 0 still gets the condition looked at
            return met.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), _FOR_EVER))
        finally:
            given_up = True

    def join(self, timeout: float | None = None) -> None:
        """Wait for the pool to end, and for the callbacks that are left."""
        if self.wait_until(lambda: self.stopped, timeout):
            if thread := self._threads.get(0):
                thread.join()
            self.printer.join(timeout)
            self.callbacks.join(timeout)

    # The result thread

    def _run(self, make_crew: Callable[[Poller], Staff]) -> None:
        if (
            self._threads.setdefault(0, threading.current_thread())
            is not threading.current_thread()
        ):
            return
        try:
            with launching:
                self._poller = poller = Poller()
            try:
                with launching:
                    self.inbox.bell = Bell()
                poller.register(self.inbox.bell.descriptor, Poller.READ)
                self.crew = make_crew(poller)
                try:
                    self._serve(poller, self.inbox.bell.descriptor)
                finally:
                    self.crew.close()
            finally:
                poller.close()
        except BaseException as error:
            self._fail_everything(error)
        finally:
            self.stop()

    def _serve(self, poller: Poller, bell: int) -> None:
        """Errors raised below keep this frame alive, so it must not hold the `Bell` open."""
        inbox, scheduler, crew, control = self.inbox, self.scheduler, self.crew, self.control
        roster, watch = scheduler.roster, crew.watch
        events: _Events = []
        offer = None
        while True:
            inbox.listening = False
            now = monotonic()
            if offer:
                events = self._withdraw(offer, events, now)
            for descriptor, what in events:
                if descriptor == bell:
                    Bell.silence(bell)
                else:
                    crew.handle(descriptor, what, now)
            if inbox.is_due(now):
                jobs = self._read_inbox(now)
                now = monotonic()
                inbox.was_read(jobs, now)
            if crew.broken:
                control.break_down(crew.broken, now)
            if watch.next_check <= now:
                watch.check(now)
            if control.active:
                control.step(now)
            if scheduler.backlog.waiting or roster.minimum < roster.maximum:
                self._dispatch(now)
            if scheduler.ended or scheduler.retried:
                self._deliver(now)
            if self.callbacks.postponed:
                self.callbacks.retry_postponed()
            if control.active and control.settle(now):
                return
            if roster.changed:
                self._change_crew(now)

            due = min(watch.next_check, scheduler.next_change(now), control.deadline)
            if self.callbacks.postponed:
                due = min(due, now + _RETRY_INTERVAL)
            offer = None
            if inbox.lingering:
                due = min(due, inbox.linger_until)
            else:
                if roster.idle and not scheduler.backlog.ready and not control.ending:
                    offer = self._offer = Offer(next(reversed(roster.idle)).worker)
                inbox.listening = True
            if roster.changed or scheduler.ended or (inbox.entries and not inbox.lingering):
                due = now
            timeout = None if due == inf else min(max(due - monotonic(), 0), _LONGEST_SLEEP)
            events = poller.wait(timeout)

    def _withdraw(self, offer: Offer, events: _Events, now: float) -> _Events:
        """Returns the events that are still to be handled."""
        self._offer = None
        if entry := offer.withdraw():
            if outcome := offer.outcome(entry, events, now):
                self.scheduler.ended.append(outcome)
                return []
            source, item, tag = entry
            batch = self.scheduler.adopt(Span(source, [item], [tag]), offer.worker.slot, now)
            self.crew.adopt(offer, batch, now)
        return events

    def _read_inbox(self, now: float) -> int:
        """Run the actions, and gather each run of like jobs into one span. Returns how many jobs."""
        entries = self.inbox.entries
        span, jobs = None, 0
        for _ in range(len(entries)):
            source, item, tag = entries.popleft()
            light = source is not None and len(item[1]) < _LIGHT and type(item[1]) is bytes
            if span is not None:
                if light and source is span.source and len(span.tags) < _SPAN_SIZE:
                    span.items.append(item)
                    span.tags.append(tag)
                    continue
                jobs += len(span.tags)
                self._accept(span, now)
                span = None
            if light:
                span = Span(source, [item], [tag])
            elif source is None:
                item()
            else:
                weight = getattr(item[1], "weight", len(item[1]))
                self._accept(Span(source, [item], [tag], weight), now)
        if span is not None:
            jobs += len(span.tags)
            self._accept(span, now)
        return jobs

    def _accept(self, span: Span, now: float) -> None:
        """Jobs that crossed with the pool's end fail; so does each after it has stopped."""
        if self.stopped or self.control.finished:
            self._fail(span, self.why_ended())
        else:
            self.scheduler.add(span, now)

    def _fail(self, span: Span, error: BaseException) -> None:
        outcome = Outcome.of_failed(len(span.tags), error)
        outcome.span = span
        if self.stopped:
            span.source.deliver(outcome)
        else:
            self.scheduler.ended.append(outcome)

    def _dispatch(self, now: float) -> None:
        scheduler, crew = self.scheduler, self.crew
        for slot in scheduler.overtaken(now):
            crew.recall(slot, now)
        for batch in scheduler.plan(now):
            crew.send(batch, now)

    def _change_crew(self, now: float) -> None:
        roster = self.scheduler.roster
        new, dismissed = roster.changes()
        for slot in dismissed:
            self.crew.dismiss(slot, now)
        for slot in new:
            self.crew.start(slot, now)
        self.tally.worker_seconds(len(roster.slots), now)

    def _deliver(self, now: float) -> None:
        scheduler = self.scheduler
        if self.stopped:
            return
        while scheduler.retried:
            span, wait = scheduler.retried.pop(0)
            self.tally.retries += 1
            if wait and span.tags:
                span.source.on_retry(span.tags[0])
            if logger.isEnabledFor(INFO) and span.tags:
                job, error = span.source.label(span.tags[0]), summarise(span.failures[-1])
                logger.info("%s failed with %s; trying again in %.3g s", job, error, wait)
        ended, scheduler.ended = scheduler.ended, []
        for outcome in ended:
            if outcome.span.failures and outcome.errors:
                _show_earlier_attempts(outcome)
            self.tally.count(outcome, now)
            if not (self.printer.behind and self.printer.hold(outcome)):
                self._hand_over(outcome)

    def _hand_over(self, outcome: Outcome) -> None:
        for listener in self.listeners:
            listener(outcome)
        outcome.span.source.deliver(outcome)

    def _fail_everything(self, cause: BaseException) -> None:
        """Nothing hangs, even if this thread runs out of memory or has a bug."""
        error = ProcpoolError(f"the pool's result thread failed: {summarise(cause)}")
        error.__cause__ = cause
        self.refusal = self.why_ended = lambda: error
        logger.error("%s", error, exc_info=cause)
        for span in list(self.scheduler.spans()):
            self._fail(span, error)
        self._deliver(monotonic())
        self.scheduler = Scheduler(Roster(), _random)

    def stop(self) -> None:
        """The last step of the result thread, or all of it for a pool that never started."""
        self.printer.close()
        self._offer = self.inbox.bell = None
        self.stopped = True
        self._empty_inbox()
        for listener in self.listeners:
            listener(None)
        self.callbacks.close()
        self.control.wake_waiters()

    def _empty_inbox(self) -> None:
        """Once stopped, whoever finds an entry deals with it."""
        while True:
            try:
                source, item, tag = self.inbox.entries.popleft()
            except IndexError:
                return
            if source is None:
                item()
            else:
                self._accept(Span(source, [item], [tag]), 0.0)

    def forget_after_fork(self) -> None:
        """In a forked child: let go of the parent's workers, and refuse all use."""
        self.inherited, self.refusal = True, _inherited
        if not self.stopped and hasattr(self, "crew"):
            self.crew.forget_after_fork()
        if hasattr(self, "_poller"):
            self._poller.close()
        if self.inbox.bell:
            self.inbox.bell.close()
        self.inbox, self.callbacks, self.control = Inbox(), CallbackThread(), Control(self)
        self.scheduler = Scheduler(Roster(), _random)
        self._offer, self.stopped, self.listeners = None, True, []
        self.printer = Printer(self.post, self._hand_over)
        self._threads = {0: None}


def _show_earlier_attempts(outcome: Outcome) -> None:
    error = outcome.errors[0]
    for number, earlier in enumerate(outcome.span.failures, 1):
        if earlier is not error:
            add_note(error, f"Attempt {number} failed with {summarise(earlier).splitlines()[0]}")
