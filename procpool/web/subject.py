"""What the dashboard needs of the thing that it shows. Only the server's thread asks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

SPANS = {"5min": 300, "1h": 3600, "24h": 86400}
PERIODS = 60  # bars in a chart

Listing = Literal["failed", "delayed"]


class Summary(NamedTuple):
    counts: dict[str, int]  # by state
    workers: int
    throughput: float  # jobs a second, lately
    runners: list[dict[str, str]]  # a table's rows, by column heading
    details: dict[str, Any]  # the rest of /stats
    totals: dict[str, int]  # what only ever grows, for /metrics


class Period(NamedTuple):
    """The jobs that finished in one bar of a chart."""

    succeeded: int = 0
    failed: int = 0
    mean_duration: float = 0.0
    max_duration: float = 0.0


class Row(NamedTuple):
    """A failed or a delayed job."""

    id: str
    call: str
    at: float  # when it failed or is due, by the subject's clock
    attempts: int
    error: str = ""
    traceback: str = ""
    queue: str = ""
    cancellable: bool = False


class Subject(Protocol):
    kind: Literal["pool", "queue"]
    location: str
    default_span: str
    # "retry", "clear" and "cancel", or some of them. Each takes a job's id, or None for every
    # failed job, and returns how many jobs it changed.
    actions: Mapping[str, Callable[[Any], int]]

    def now(self) -> float: ...

    def summary(self) -> Summary: ...

    def history(self, span: int) -> list[Period]:
        """The last `span` seconds in `PERIODS` parts, oldest first."""

    def rows(self, listing: Listing, offset: int, limit: int) -> list[Row]:
        """The latest to fail, or the soonest due."""

    def tidy(self) -> None:
        """Called about once a second, whether or not anyone is looking."""

    def close(self) -> None: ...
