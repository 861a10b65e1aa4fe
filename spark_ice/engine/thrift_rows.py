"""A query's rows as pages of HiveServer2's protocol. Spark encodes them, so each value is as in its server."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql.types import StringType, StructType

from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError

_SERVER = "org.apache.spark.sql.hive.thriftserver."
_CATALYST = "org.apache.spark.sql.catalyst."
_FIELD = "org.apache.spark.sql.types.StructField"
_COLLECTED_ROWS = 100_000
_NO_COLUMNS = StructType().add("Result", StringType()).json()


class Page(NamedTuple):
    """An encoded TRowSet."""

    rows: int
    encoded: bytes


def require_encoder(engine: Engine) -> None:
    if not engine.jvm.cls("org.apache.spark.util.Utils").classIsLoadable(_SERVER + "RowSetUtils"):
        raise ConfigError("This Spark was built without its Thrift server, whose jar the kit needs. PySpark has it.")


class Pages:
    """The driver holds one partition of the result at a time, and no more than `most` rows of that."""

    def __init__(self, engine: Engine, rows: DataFrame, most: int, encoder: Engine) -> None:
        """`encoder` has the settings that `engine` has now, and keeps them."""
        self._engine, self._encoder, self._jvm, self.offset = engine, encoder, engine.jvm, 0
        self._settings = engine.settings.of_meaning()
        with engine.activated():
            schema = rows._jdf.schema() if rows.columns else engine.java.parseDataType(_NO_COLUMNS)
            self.schema = self._encoded(
                self._jvm.scala(_SERVER + "SparkExecuteStatementOperation").toTTableSchema(schema)
            )
            fields = self._jvm.cls("scala.collection.JavaConverters").asJavaIterable(schema)
            kinds = self._jvm.each(fields, (_FIELD, "dataType"))
            self._types = self._jvm.array("org.apache.spark.sql.types.DataType", self._jvm.objects(kinds))
            known = rows._jdf.queryExecution().optimizedPlan().maxRows()
            if known.isDefined() and known.get() <= _COLLECTED_ROWS:  # under a LIMIT, this reads only what it needs
                self._rows = rows._jdf.collectAsList().iterator()
            else:
                self._rows = self._bounded(rows, most)._jdf.toLocalIterator()

    def next(self, rows: int) -> Page:
        """It may run Spark jobs."""
        with self._engine.activated(), self._with_settings():
            taken = self._jvm.first_of(self._rows, rows)
        with self._encoder.activated():
            listed = self._jvm.cls("scala.collection.JavaConverters").asScalaBuffer(taken).toList()
            version = self._jvm.cls("org.apache.hive.service.rpc.thrift.TProtocolVersion").findByValue(7)
            times = self._jvm.scala("org.apache.spark.sql.execution.HiveResult")
            more = () if self._engine.version >= (4, 0) else (times.getTimeFormatters(),)
            encoded = self._jvm.scala(_SERVER + "RowSetUtils").toTRowSet(
                self.offset, listed, self._types, version, *more
            )
            page = Page(taken.size(), self._encoded(encoded))
        self.offset += page.rows
        return page

    def _bounded(self, rows: DataFrame, most: int) -> DataFrame:
        """An aggregate's partitions are small, and this step would have it planned once more."""
        plan = rows._jdf.queryExecution().analyzed()
        if plan.containsPattern(self._jvm.cls(_CATALYST + "trees.TreePattern").AGGREGATE()) or not rows.columns:
            return rows
        limit = self._jvm.scala(_CATALYST + "expressions.Literal").apply(min(most + 1, 2**31 - 1))
        return self._engine.frame(self._jvm.cls(_CATALYST + "plans.logical.LocalLimit")(limit, plan))

    @contextmanager
    def _with_settings(self) -> Iterator[None]:
        """Spark hands the session's settings to the tasks only within an action, and these jobs start after it."""
        context, settings = self._engine.java.sparkContext(), self._settings
        for key, value in settings.items():
            context.setLocalProperty(key, value)
        try:
            yield
        finally:
            for key in settings:
                context.setLocalProperty(key, None)

    def _encoded(self, struct: Any) -> bytes:
        def write(stream: Any) -> None:
            transport = self._jvm.cls("org.apache.thrift.transport.TIOStreamTransport")(stream)
            struct.write(self._jvm.cls("org.apache.thrift.protocol.TBinaryProtocol")(transport))

        return self._jvm.written(write)


@contextmanager
def tagged(engine: Engine, tag: str) -> Iterator[None]:
    """`cancel` stops the Spark jobs of this block."""
    with translated():
        engine.jvm.send_at_once()
        (context := engine.java.sparkContext()).addJobTag(tag)
    try:
        yield
    finally:
        with translated():
            context.removeJobTag(tag)


def cancel(engine: Engine, tag: str) -> None:
    with translated():
        engine.java.sparkContext().cancelJobsWithTag(tag)
