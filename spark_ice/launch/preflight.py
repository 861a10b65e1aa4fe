"""Checks that a session, or a JVM that already runs, can use Iceberg. Nothing is changed."""

from __future__ import annotations

import re
import weakref
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from spark_ice.config.profile import EXTENSIONS, ICEBERG_VERSION, OLDEST_ICEBERG
from spark_ice.errors import ConfigError, UsageError
from spark_ice.launch.installed import check_spark_version, numbers, release_line

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SPARK_CATALOG_CLASS = "org.apache.iceberg.spark.SparkCatalog"
NO_CONNECT = (
    "spark-ice drives Iceberg's Java library in the driver's JVM, which Spark Connect does not expose. "
    "Use a classic session: run the job with spark-submit, and leave SPARK_REMOTE, spark.remote and spark.api.mode "
    "unset. `spark-ice verify` needs no session at all."
)
_RUNTIME = re.compile(r"iceberg-spark(?:-runtime)?-(\d\.\d+)_(2\.\d+)(?:[-:](\d+\.\d+\.\d+))?")
# Iceberg brings its own CALL only to Spark 3, so this class tells a renamed jar's Spark.
_ONLY_FOR_SPARK_3 = "org.apache.spark.sql.connector.iceberg.catalog.ProcedureCatalog"

known_good: weakref.WeakSet[SparkSession] = weakref.WeakSet()
"""Sessions that need no further check."""


def check_session(spark: SparkSession) -> None:
    """Raises `ConfigError`, naming the cure, unless the kit can work on this session.

    It takes Spark 3.5, 4.0 and 4.1, and Iceberg 1.10 or later; 1.12 is tested.
    """
    from pyspark.sql import SparkSession

    if any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(spark).__mro__):
        raise ConfigError(f"This is a Spark Connect session. {NO_CONNECT}")
    if not isinstance(spark, SparkSession):
        raise UsageError(f"Lake takes a SparkSession, not a {type(spark).__name__}. For a profile, use connect().")
    if is_stopped(spark.sparkContext):
        raise ConfigError("This SparkSession has been stopped. Start a new one.")
    if spark in known_good:
        return
    check_jvm(spark._jvm, spark.version)
    if not _parses_iceberg_sql(spark):
        raise ConfigError(
            "This session lacks Iceberg's SQL extensions, and they can't be added to a running session. "
            f"Start it with --conf spark.sql.extensions={EXTENSIONS}"
        )
    known_good.add(spark)


def check_jvm(jvm: Any, spark_version: str) -> None:
    """The JVM has an Iceberg runtime that fits its Spark and is new enough."""
    check_spark_version(spark_version)
    scala = release_line(jvm.scala.util.Properties.versionNumberString())
    right = f"org.apache.iceberg:iceberg-spark-runtime-{release_line(spark_version)}_{scala}:{ICEBERG_VERSION}"
    sources = class_sources(jvm, SPARK_CATALOG_CLASS)
    if not sources:
        raise ConfigError(
            "Spark is already running without Iceberg, and jars cannot be added to a running JVM. Restart Python and "
            f"call spark_ice.connect() before anything else starts Spark, or start Spark with --packages {right}"
        )
    for source in sources:
        check_runtime_name(source, spark_version, scala)
    if bool(class_sources(jvm, _ONLY_FOR_SPARK_3)) != spark_version.startswith("3."):
        raise ConfigError(f"{sources[0]} was not built for Spark {spark_version}. Replace it with {right}")
    version = iceberg_version(jvm)
    if () < numbers(version) < OLDEST_ICEBERG:
        raise ConfigError(
            f"This Spark has Iceberg {version}, but 1.10 or later is needed (1.12 is tested). Use {right}"
        )


def check_runtime_name(name: str, spark_version: str, scala: str) -> None:
    """Refuses a jar or a coordinate of an Iceberg runtime that is for another Spark or Scala, or too old."""
    if not (found := _RUNTIME.search(name)):
        return
    right = f"org.apache.iceberg:iceberg-spark-runtime-{release_line(spark_version)}_{scala}:{ICEBERG_VERSION}"
    if (found[1], found[2]) != (release_line(spark_version), scala):
        raise ConfigError(
            f"{name} is built for Spark {found[1]} with Scala {found[2]}, but this is Spark {spark_version} with "
            f"Scala {scala}. Replace it with {right}"
        )
    if found[3] and numbers(found[3]) < OLDEST_ICEBERG:
        raise ConfigError(f"{name} is Iceberg {found[3]}, but 1.10 or later is needed (1.12 is tested). Use {right}")


def iceberg_version(jvm: Any) -> str:
    from py4j.protocol import Py4JError

    try:
        return str(jvm.org.apache.iceberg.IcebergBuild.version())
    except (Py4JError, TypeError) as error:  # Py4j takes a class that it can't load for a package.
        java = jvm.java.lang.System.getProperty("java.version")
        raise ConfigError(f"Iceberg's jar can't be loaded on Java {java}. Run Spark on Java 17 or 21.") from error


def class_sources(jvm: Any, name: str) -> list[str]:
    """The file names of the jars that hold a class. The thread's loader also sees --jars and --packages."""
    found = jvm.java.lang.Thread.currentThread().getContextClassLoader().getResources(name.replace(".", "/") + ".class")
    urls = jvm.java.util.Collections.list(found).toString()
    return [unquote(url.split("!/")[0].rpartition("/")[2]) for url in urls[1:-1].split(", ") if url]


def is_stopped(context: Any) -> bool:
    return context._jsc is None or bool(context._jsc.sc().isStopped())


def _parses_iceberg_sql(spark: SparkSession) -> bool:
    """The setting proves nothing: Spark only logs an extension that it could not load."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    parser = spark._jsparkSession.sessionState().sqlParser()
    if "Iceberg" in parser.getClass().getName():
        return True
    try:
        parser.parsePlan("ALTER TABLE t CREATE TAG x")  # Another extension's parser may wrap Iceberg's.
    except (Py4JError, PySparkException):
        return False
    return True
