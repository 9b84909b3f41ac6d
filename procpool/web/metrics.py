"""A summary in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from procpool.web.subject import Summary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Snapshot(Collector):
    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def collect(self) -> Iterator[Metric]:
        summary = self._summary
        jobs = GaugeMetricFamily("procpool_jobs", "Jobs in each state.", labels=["state"])
        for state, count in summary.counts.items():
            jobs.add_metric([state], count)
        yield jobs
        yield GaugeMetricFamily("procpool_workers", "Worker processes.", summary.workers)
        yield GaugeMetricFamily(
            "procpool_jobs_per_second", "Jobs that finished lately.", summary.throughput
        )
        for name, total in summary.totals.items():
            yield CounterMetricFamily(f"procpool_{name}", f"{name.title()} so far.", total)


def exposition(summary: Summary) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(summary))
    return generate_latest(registry)
