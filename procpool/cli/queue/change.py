"""The commands that cancel, retry and delete jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from procpool.cli.queue.flags import json_flag, selection_flags, with_queue
from procpool.cli.queue.output import answer, did
from procpool.queue import Queue
from procpool.queue.records import FINAL_STATES


@click.command()
@with_queue()
@click.argument("ids", nargs=-1, required=True)
@json_flag
def cancel(jobs: Queue, ids: Sequence[str], as_json: bool) -> None:
    """Cancel jobs that have not started.

    Exits 1 if any of them is running or has finished.
    """
    known = [jobs.job(id).id for id in ids]
    done = [id for id in known if jobs.cancel(id)]
    late = [id for id in known if id not in done]
    lines = [f"Job {id} is running or has finished." for id in late]
    text = "\n".join([did("Cancelled", len(done)), *lines])
    answer(as_json, {"cancelled": done, "too_late": late}, text)
    if late:
        raise click.exceptions.Exit(1)


@click.command("retry-failed")
@with_queue()
@click.argument("id", required=False)
@selection_flags(limit=None)
@json_flag
def retry_failed(jobs: Queue, id: str | None, as_json: bool, **filters: Any) -> None:
    """Put failed jobs back, with all their attempts."""
    count = jobs.retry_failed(None if id is None else jobs.job(id).id, **filters)
    answer(as_json, {"retried": count}, did("Put back", count))


@click.command("clear-failed")
@with_queue()
@click.argument("id", required=False)
@selection_flags(limit=None)
@json_flag
def clear_failed(jobs: Queue, id: str | None, as_json: bool, **filters: Any) -> None:
    """Delete failed jobs."""
    count = jobs.clear_failed(None if id is None else jobs.job(id).id, **filters)
    answer(as_json, {"deleted": count}, did("Deleted", count))


@click.command()
@with_queue()
@click.option(
    "--older-than", default="7d", show_default=True, metavar="DURATION", help="Since they ended."
)
@click.option(
    "--state",
    "states",
    type=click.Choice(FINAL_STATES),
    multiple=True,
    default=["succeeded", "cancelled"],
    show_default=True,
    help="May be repeated.",
)
@selection_flags(limit=None)
@json_flag
def prune(jobs: Queue, as_json: bool, **filters: Any) -> None:
    """Delete old jobs that have ended."""
    count = jobs.prune(**filters)
    answer(as_json, {"deleted": count}, did("Deleted", count))
