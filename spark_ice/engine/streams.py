"""Starts streaming queries, and asks a running one what exactly its present batch reads."""

from __future__ import annotations

import datetime as dt
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.types import StructType

from spark_ice.common.stopped import jvm_is_gone, lost_the_jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.interrupts import held_back
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.state import millis

BatchFunction = Callable[[DataFrame, int], None]
Offsets = tuple[str | None, ...]
"""Each source's offset as JSON text, in the query's order of sources."""

_SLICE_SECONDS = 0.25
_FILE_STATUS = "org.apache.hadoop.fs.FileStatus"


@dataclass(frozen=True)
class Planned:
    """A batch as the query planned it. `files` maps the files that it reads to the times of their last change."""

    query: str
    run: str
    checkpoint: str
    start: Offsets
    end: Offsets
    latest: Offsets
    files: Mapping[str, int]


class Background(Protocol):
    """Work that a query's batches start, and that may outlast them."""

    def wait(self, seconds: float | None = None) -> bool: ...

    def cancel(self) -> None: ...


class Query(StreamingQuery):
    """A StreamingQuery whose waits raise the kit's own error, where Spark would bury it in the text of another.

    They also wait for its background work. A stop, a failure or an interruption cancels that work.
    """

    def __init__(self, java: Any, failures: list[SparkIceError], background: Background | None = None) -> None:
        super().__init__(java)
        self._failures, self._background = failures, background

    def awaitTermination(self, timeout: int | None = None) -> bool | None:
        if self._background is None or not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            with self._unwrapped():
                return super().awaitTermination(timeout)
        end = time.monotonic() + (timeout or math.inf)
        with self._cancelling(), self._unwrapped():
            while not self._ends_within(min(_SLICE_SECONDS, end - time.monotonic())):
                if time.monotonic() >= end:
                    return False
            has_ended = self._background.wait(None if timeout is None else max(0, end - time.monotonic()))
        return None if timeout is None else has_ended

    def processAllAvailable(self) -> None:
        with self._cancelling(), self._unwrapped():
            super().processAllAvailable()
            if self._background:
                self._background.wait()

    def stop(self) -> None:
        if self._background:  # Spark waits for the last batch, which may itself be waiting for this work
            self._background.cancel()
        with self._cancelling():
            super().stop()
        if self._background:
            self._background.cancel()

    def _ends_within(self, seconds: float) -> bool:
        """Ctrl-C must come between two calls to the JVM. Within one, it would cut off the background work's too."""
        with held_back():
            return bool(self._jsq.awaitTermination(max(1, int(seconds * 1000))))

    @contextmanager
    def _cancelling(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._background:
                self._background.cancel()
            raise

    @contextmanager
    def _unwrapped(self) -> Iterator[None]:
        try:
            yield
        except StreamingQueryException:
            if not self._failures:
                raise
            raise self._failures[-1] from self._failures[-1].__cause__
        except Exception as failure:
            if lost_the_jvm(failure):
                raise jvm_is_gone() from failure
            raise


def start(
    stream: DataFrame,
    function: BatchFunction,
    checkpoint: str,
    interval: dt.timedelta | None,
    output_mode: str,
    background: Background | None = None,
) -> StreamingQuery:
    """With no interval, the query takes what is available now and ends."""
    failures: list[SparkIceError] = []

    def run(rows: DataFrame, batch_id: int) -> None:
        try:
            function(rows, batch_id)
        except SparkIceError as failure:
            failures.append(failure)
            raise

    with translated():
        writer = stream.writeStream.foreachBatch(run).option("checkpointLocation", checkpoint).outputMode(output_mode)
        if interval is None:
            writer = writer.trigger(availableNow=True)
        else:
            writer = writer.trigger(processingTime=f"{millis(interval)} milliseconds")
        return Query(writer.start()._jsq, failures, background)


def planned(engine: Engine) -> Planned:
    """The batch that this thread runs. It comes from the query's memory, as a second copy may overwrite the logs."""
    jvm = engine.jvm
    with translated():
        thread = jvm.cls("java.lang.Thread").currentThread()
        if "StreamExecution" not in thread.getClass().getName():
            raise UsageError(
                "A once-only batch function must be called by foreachBatch, on the thread that foreachBatch gives it,"
                " and with PYSPARK_PIN_THREAD left on. Nothing was written."
            )
        execution = jvm.field(thread, "$outer")
        sources = jvm.items(execution.sources())

        def offsets(progress: Any) -> Offsets:
            found = (progress.get(source) for source in sources)
            return tuple(item.get().json() if item.isDefined() else None for item in found)

        end = offsets(execution.availableOffsets())
        return Planned(
            execution.id().toString(),
            execution.runId().toString(),
            execution.resolvedCheckpointRoot(),
            offsets(execution.committedOffsets()),
            end,
            offsets(execution.latestOffsets()),
            _files(engine, execution) if any("logOffset" in (text or "") for text in end) else {},
        )


def drain(rows: DataFrame) -> None:
    """Compute a batch and keep nothing. A stateful query commits its state only as its rows are read."""
    with translated():
        rows.write.format("noop").mode("append").save()


def infer_json(engine: Engine, texts: DataFrame) -> StructType:
    """The fields of a column of JSON objects, without those that never have a value that shows a type."""
    with translated():
        strings = getattr(engine.adopt(texts)._jdf, "as")(engine.jvm.cls("org.apache.spark.sql.Encoders").STRING())
        return DataFrame(engine.java.read().option("dropFieldIfAllNull", "true").json(strings), engine.spark).schema


def qualified(engine: Engine, location: str) -> str:
    """A path with its file system's scheme, as Spark would resolve it; but a local one from Python's working folder."""
    with translated():
        hadoop_path = engine.jvm.cls("org.apache.hadoop.fs.Path")
        path = hadoop_path(location)
        system = path.getFileSystem(engine.session_state.newHadoopConf())
        if not path.isAbsolute() and system.getUri().getScheme() == "file":  # the JVM does not follow os.chdir
            path = hadoop_path(os.path.abspath(location))
        return str(system.makeQualified(path).toString())


def _files(engine: Engine, execution: Any) -> dict[str, int]:
    jvm, files = engine.jvm, dict[str, int]()
    for leaf in jvm.items(execution.lastExecution().analyzed().collectLeaves()):
        if leaf.nodeName() != "LogicalRelation" or not leaf.isStreaming():
            continue
        if (relation := leaf.relation()).getClass().getSimpleName() == "HadoopFsRelation":
            listed = jvm.cls("scala.collection.JavaConverters").seqAsJavaList(relation.location().allFiles())
            paths, times = (jvm.texts(listed, (_FILE_STATUS, name)) for name in ("getPath", "getModificationTime"))
            files.update(zip(paths, map(int, times), strict=True))
    return files
