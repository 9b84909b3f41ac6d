"""What `procpool run` was asked to do, checked for flags that do not go together."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import Any

from click import UsageError


@dataclass(frozen=True)
class Request:
    target: str
    arguments: tuple[str, ...]
    patterns: tuple[str, ...]
    span: str | None
    input_path: str | None
    input_format: str | None
    encoding: str
    decimal: str | None
    date_order: str | None
    settings: tuple[str, ...]
    output: str
    output_format: str | None
    unordered: bool
    fail_fast: bool
    quiet: bool
    checkpoint: str | None
    checkpoint_version: str | None
    skip_failed: bool
    max_workers: str | None
    job_options: dict[str, Any]
    initializer: str | None
    max_tasks_per_child: str | None
    threads_per_worker: str | None
    drain_timeout: str | None
    config: str | None
    cluster: str | None
    web: bool

    def __post_init__(self) -> None:
        listed = bool(self.arguments or self.patterns)
        sources = listed + (self.span is not None) + (self.input_path is not None)
        if sources > 1:
            raise UsageError("give inputs in one way: as arguments and --glob, --range, or --input")
        if not sources and os.isatty(0):
            raise UsageError(
                "no inputs: give arguments, --glob, --range or --input, or pipe lines in"
            )
        if self.input_format and (listed or self.span is not None):
            raise UsageError("--input-format is for --input or standard input")
        if not self.output:
            raise UsageError("--output must be the path of a file, not empty")
        if self.checkpoint is None and self.checkpoint_version is not None:
            raise UsageError("--checkpoint-version needs --checkpoint FILE")
        if self.checkpoint is None and self.skip_failed:
            raise UsageError("--skip-failed needs --checkpoint FILE")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding!r} is not a known text encoding") from None
