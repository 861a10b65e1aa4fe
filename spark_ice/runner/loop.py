"""Runs a job once or on its interval, until it ends, fails or is told to stop."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from pyspark.sql import SparkSession

from spark_ice.common.options import public
from spark_ice.config import find_config, load_profile, redact
from spark_ice.errors import CommitConflict, CommitStateUnknown, ServiceError, SparkIceError
from spark_ice.lake import Lake, connect
from spark_ice.runner.files import load_job
from spark_ice.runner.job import Context, Job


@public
def main(kind: str) -> NoReturn:
    """The whole of a script for spark-submit: `main("replicate")` runs the job file that is its one argument.

    It commits what the job does, and exits with the status of `spark-ice run`.
    """
    if len(sys.argv) != 2:
        print(f"usage: spark-submit {os.path.basename(sys.argv[0])} JOB.toml", file=sys.stderr)
        sys.exit(2)
    sys.exit(run_file(sys.argv[1], kind=kind))


def run_file(path: str, *, kind: str | None = None, once: bool = False, **overrides: str | None) -> int:
    """Run a job file with JSON logs, and return the exit status."""
    context = Context(os.path.splitext(os.path.basename(path))[0])
    with _signals(context), _warnings(context):
        try:
            job = load_job(path, kind)
            if any(overrides.values()):
                job = job.model_copy(update=overrides)
            context.job = job.name or context.job
            with _lake(job) as lake, _signals(context):  # a new SparkContext takes SIGINT for itself
                run_job(job.model_copy(update={"every": None}) if once else job, lake, context)
        except Exception as failure:
            status = failure.exit_status if isinstance(failure, SparkIceError) else SparkIceError.exit_status
            report = getattr(failure, "report", None)
            context.log("failed", error=type(failure).__name__, message=str(failure), status=status, report=report)
            if os.environ.get("SPARK_ICE_DEBUG"):
                raise
            print(f"error: {redact(str(failure))}", file=sys.stderr)
            return status
    return 0


@public
def run_job(job: Job, lake: Lake, context: Context | None = None) -> None:
    """Run a job on a lake that is already open. It commits what the job, and those chained after it, do.

    A run in hand is finished before a stop takes effect.
    """
    context = context or Context(job.name or job.kind)
    context.log("started", kind=job.kind, every=job.every)
    failures = 0
    while not context.stop.is_set():
        began = time.monotonic()
        try:
            _run_once(job, lake, context)
            failures = 0
        except (CommitConflict, CommitStateUnknown, ServiceError) as failure:
            failures += 1
            if job.every is None or failures > job.retries:
                raise
            context.log("retrying", error=type(failure).__name__, message=str(failure), failures=failures)
        if job.every is None:
            context.log("finished")
            return
        context.stop.wait(max(0.0, began + job.every.total_seconds() - time.monotonic()))
    if job.every is None:
        raise SparkIceError("The job was told to stop before it had run.")
    context.log("stopped")


def _run_once(job: Job, lake: Lake, context: Context) -> None:
    def then() -> None:
        for chained in job.then:
            _run_once(chained, lake, context)

    began = time.monotonic()
    result = job.run(lake, replace(context, then=then))
    context.log("ran", kind=job.kind, seconds=round(time.monotonic() - began, 3), result=result)
    then()


def _lake(job: Job) -> Lake:
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    is_chosen = job.profile or job.warehouse or job.config or os.environ.get("SPARK_ICE_PROFILE") or find_config()
    if is_submitted and not is_chosen:  # on a cluster, an embedded lake would be a folder that goes with the driver
        return Lake(SparkSession.builder.getOrCreate())
    profile = load_profile(job.profile, warehouse=job.warehouse, path=None if job.warehouse else job.config)
    return connect(profile.model_copy(update=dict.fromkeys(_connectors(job), True)))


def _connectors(job: Job) -> set[str]:
    return job.connectors().union(*map(_connectors, job.then))


@contextmanager
def _signals(context: Context) -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: context.stop.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _AsEvents(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.log(record.levelname.lower(), message=record.getMessage())


@contextmanager
def _warnings(context: Context) -> Iterator[None]:
    """The kit's own log messages join the JSON log."""
    logger, handler = logging.getLogger("spark_ice"), _AsEvents(context)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
