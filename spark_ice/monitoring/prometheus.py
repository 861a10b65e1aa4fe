"""A lake's status as Prometheus metrics."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spark_ice.common.results import printable
from spark_ice.errors import SparkIceError
from spark_ice.monitoring.results import JobStatus, LakeStatus, TableStatus

log = logging.getLogger(__name__)
_OF_TABLES: Mapping[str, tuple[str, Callable[[TableStatus], float | None]]] = {
    "lag_seconds": ("Age of the oldest change upstream that it lacks", lambda t: _seconds(t.lag)),
    "freshness_seconds": ("The freshness that is stated for it", lambda t: _seconds(t.freshness)),
    "last_commit_timestamp_seconds": ("Its last commit", lambda t: _stamp(t.committed_at)),
    "last_success_timestamp_seconds": ("When a job last brought it up to date", lambda t: _stamp(t.succeeded_at)),
    "behind": ("1 if a refresh has work to do", lambda t: "behind" in t.findings),
    "late": ("1 if it misses its freshness", lambda t: "late" in t.findings),
    "failed": ("1 if its last run failed or was skipped", lambda t: t.state in ("failed", "skipped")),
    "open_stages": ("Stages that are neither published nor discarded", lambda t: len(t.stages)),
    "failures_total": ("Runs that failed on it", lambda t: t.failures if t.runs else None),
    "rows_written_total": ("Rows that jobs wrote to it", lambda t: t.rows_written if t.runs else None),
}
_OF_JOBS: Mapping[str, tuple[str, Callable[[JobStatus], float | None]]] = {
    "last_success_timestamp_seconds": ("Its last success", lambda job: _stamp(job.succeeded_at)),
    "late": ("1 if it misses its freshness, and has not failed", lambda job: job.state == "late"),
    "failed": ("1 if its last run failed or never ended", lambda job: job.state == "failed"),
    "successes_total": ("Runs that succeeded", lambda job: job.successes),
    "failures_total": ("Runs that failed", lambda job: job.failures),
}


class _Lake(Collector):
    def __init__(self, read: Callable[[], LakeStatus], reuse_seconds: float) -> None:
        self._read, self._reuse, self._lock = read, reuse_seconds, threading.Lock()
        self._last: tuple[float, LakeStatus | None] | None = None

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield GaugeMetricFamily("spark_ice_up", "1 if the lake's catalogs could be read", value=status is not None)
        if status:
            yield from _families("table", _OF_TABLES, {one.table: one for one in status.tables})
            # Prometheus gives the label `job` a meaning of its own.
            yield from _families("job", _OF_JOBS, {one.job: one for one in status.jobs}, "name")

    def _status(self) -> LakeStatus | None:
        with self._lock:
            if self._last is None or time.monotonic() - self._last[0] > self._reuse:
                try:
                    status: LakeStatus | None = self._read()
                except SparkIceError as failure:
                    log.warning("The lake can't be read: %s", failure)
                    status = None
                self._last = time.monotonic(), status
            return self._last[1]


def registry(read: Callable[[], LakeStatus], reuse_seconds: float) -> CollectorRegistry:
    """It reads the lake when it is scraped, unless it did within `reuse_seconds`."""
    made = CollectorRegistry()
    made.register(_Lake(read, reuse_seconds))
    return made


def _families(
    subject: str,
    metrics: Mapping[str, tuple[str, Callable[[Any], float | None]]],
    things: Mapping[str, Any],
    label: str = "",
) -> Iterable[Metric]:
    for name, (meaning, value_of) in metrics.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"spark_ice_{subject}_{name}", meaning, labels=[label or subject])
        for key, thing in things.items():
            if (value := value_of(thing)) is not None:
                family.add_metric([printable(key)], float(value))
        yield family


def _seconds(span: Any) -> float | None:
    return None if span is None else float(span.total_seconds())


def _stamp(at: Any) -> float | None:
    return None if at is None else float(at.timestamp())
