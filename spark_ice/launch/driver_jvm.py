"""Launches Spark's JVM, or checks that the one already running has what a profile needs."""

from __future__ import annotations

import collections
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from spark_ice.config import Profile, redact
from spark_ice.errors import ConfigError
from spark_ice.launch.class_archive import VARIABLE, ClassArchive
from spark_ice.launch.installed import Platform, find_java, numbers
from spark_ice.launch.jar_plan import JDBC_DRIVERS, plan_jars
from spark_ice.launch.preflight import check_jvm, class_sources, iceberg_version

# Only these go on spark-submit's command line. Whatever goes there shows in process lists, and outlives the session.
LAUNCH_KEYS = re.compile(
    r"spark\.(master|jars|files|archives|(jars|submit|kerberos)\..*|yarn\.(keytab|principal)"
    r"|driver\.(memory|userClassPathFirst|(extra|default)(ClassPath|JavaOptions|LibraryPath)))"
)


class JvmLog:
    """The JVM's standard error: shown without secrets or, when quiet, only kept to explain a failed start."""

    def __init__(self) -> None:
        self.quiet = True
        self._lines: collections.deque[str] = collections.deque(maxlen=200)
        self._reader: threading.Thread | None = None

    def open(self) -> int:
        """A file descriptor for the JVM to write to."""
        source, sink = os.pipe()
        self._lines.clear()
        self._reader = threading.Thread(target=self._drain, args=(source,), name="spark-ice-jvm-log", daemon=True)
        self._reader.start()
        return sink

    def last_words(self) -> str:
        if self._reader:
            self._reader.join(timeout=2)
        lines = [line for line in self._lines.copy() if not re.match(r"\s+at |WARNING: Using incubator", line)]
        return redact("".join(lines[-10:]).strip())

    def _drain(self, source: int) -> None:
        with open(source, errors="replace") as stream:
            for line in stream:
                self._lines.append(line)
                if not self.quiet and sys.stderr and not sys.stderr.closed:
                    sys.stderr.write(redact(line))


log = JvmLog()


def running_jvm() -> Any:
    """The JVM that this process already has, spark-submit's included; else None."""
    from pyspark import SparkContext

    if SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    process = getattr(SparkContext._gateway, "proc", None)
    if process is not None and process.poll() is not None:
        raise ConfigError(
            f"Spark's JVM has ended (status {process.returncode}). Restart Python.\n{log.last_words()}".strip()
        )
    return SparkContext._jvm if SparkContext._gateway else None


def launch(settings: Mapping[str, str], platform: Platform, *, loopback: bool) -> Any:
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    conf = SparkConf(loadDefaults=False).setAll([item for item in settings.items() if LAUNCH_KEYS.fullmatch(item[0])])
    variables = {"SPARK_HOME": str(platform.home), **({"SPARK_LOCAL_IP": "127.0.0.1"} if loopback else {})}
    if archive := ClassArchive.of(find_java(platform), platform, settings):
        variables[VARIABLE] = archive.java_options()
    sink = log.open()
    try:
        try:
            with environment(**variables):
                gateway = launch_gateway(conf, popen_kwargs={"stderr": sink})  # type: ignore[no-untyped-call]
        finally:
            os.close(sink)
    except (RuntimeError, OSError) as error:
        raise ConfigError(
            f"Spark's JVM did not start. Check the profile's Spark settings.\n{log.last_words()}"
        ) from error
    SparkContext._ensure_initialized(gateway=gateway)
    if archive:
        archive.catch_up(gateway.jvm.java.lang.System.getProperty("java.class.path"))
    return SparkContext._jvm


def check_jars(jvm: Any, profile: Profile, platform: Platform) -> None:
    """Refuses a JVM that lacks one of the jars that the profile's catalogs and connectors need."""
    check_jvm(jvm, platform.spark)
    version = iceberg_version(jvm)
    planned = plan_jars(profile, platform, version if numbers(version) else None)
    if missing := [str(each) for each in planned if each.marker and not class_sources(jvm, each.marker)]:
        raise ConfigError(
            f"The profile {profile.name!r} needs {', '.join(missing)}, but Spark is already running without, and jars "
            "cannot be added to a running JVM. Restart Python and connect to this profile first, or give spark-submit "
            "the flags that `spark-ice conf --format submit` prints."
        )
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    for driver in {each.marker for each in planned} & {each.marker for each in JDBC_DRIVERS.values()}:
        # JDBC looks for drivers once, perhaps before --jars were added. Loading one registers it.
        jvm.java.lang.Class.forName(driver, True, loader)


def check_file_names(jvm: Any, settings: Mapping[str, str]) -> None:
    """In an ASCII locale, Java turns other letters into "?", and would write to the wrong folder."""
    paths = [
        value for value in settings.values() if value.startswith(("file:", "jdbc:sqlite:")) and not value.isascii()
    ]
    if (
        paths
        and "UTF" not in (encoding := str(jvm.java.lang.System.getProperty("sun.jnu.encoding")))
        and os.name != "nt"
    ):
        raise ConfigError(
            f"Java can't spell {paths[0]} in this locale ({encoding}). Set LC_ALL=C.UTF-8 and start again."
        )


def check_sql_settings(jvm: Any, settings: Mapping[str, str]) -> None:
    """Spark would start with a bad value, and then fail in every query and in reporting that failure."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    trial = jvm.org.apache.spark.sql.internal.SQLConf()
    for key, value in settings.items():
        try:
            if key.startswith("spark.sql.") and not key.startswith("spark.sql.catalog."):
                trial.setConfString(key, value)
        except (Py4JJavaError, PySparkException) as error:
            told = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
            raise ConfigError(redact(f"Spark did not start, because it refuses the setting {key}: {told}")) from None


@contextmanager
def environment(**defaults: str) -> Iterator[None]:
    """Sets for a while the variables that are not set. PySpark has no other way to be told these."""
    added = {name: value for name, value in defaults.items() if not os.environ.get(name)}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
