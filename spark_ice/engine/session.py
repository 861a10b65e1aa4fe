"""Runs the kit's SQL on a user's SparkSession, without touching or minding that session's settings."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from pyspark.sql import DataFrame, Row, SparkSession

from spark_ice.config import io_properties_from_spark
from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import SparkIceError, TableNotFound, UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.launch.setup_errors import remember_secrets
from spark_ice.names import TableName, quote, split

_WAP_SETTINGS = ("spark.wap.branch", "spark.wap.id")
_REMEMBERED_TABLES = 64

Views = Mapping[str, DataFrame]


def view(name: str) -> str:
    """How SQL text refers to the DataFrame that `Engine.sql` is given under `name`."""
    return f"_ice_{name}_{threading.get_ident()}"


class Engine:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.jvm = Jvm(spark)
        self.version = tuple(int(part) for part in spark.version.split(".")[:2])
        self.java: Any = spark._jsparkSession
        self.session_state: Any = self.java.sessionState()
        self._settings = self.session_state.conf()
        self._views = self.session_state.catalog()
        self._catalogs = self.session_state.catalogManager()
        self._plugins: dict[str, Any] = {}
        self._states: dict[TableName, TableState] = {}
        self.resources = ExitStack()  # what DataFrames in users' hands still need; Lake.close() lets go of it

    def sql(self, text: str, views: Views | None = None, settings: Mapping[str, str] | None = None) -> DataFrame:
        """Run a command, or prepare a query. `settings` apply to this statement alone."""
        overrides = dict(settings or {})
        if "${" in text:  # Spark would substitute it, even inside a quoted name
            overrides["spark.sql.variable.substitute"] = "false"
        with translated():
            try:
                for name, rows in (views or {}).items():
                    self.adopt(rows).createTempView(view(name))
                return self._session(overrides).sql(text)
            finally:
                for name in views or ():
                    self._views.dropTempView(view(name))  # spark.catalog's way would also uncache the DataFrame

    def user_sql(self, text: str) -> DataFrame:
        """A statement under all of the user's settings."""
        with translated():
            return self.spark.sql(text)

    def table(self, name: str) -> DataFrame:
        """A table by its SQL name, with its hidden columns (`_file`, `_pos`) still within reach."""
        return self.sql(f"TABLE {name}")

    def fresh(self, name: str) -> DataFrame:
        """Any table or view by a user's name for it, with other writers' latest commits."""
        resolved = self.resolve(name)
        with translated():
            self.catalog(resolved.catalog).invalidateTable(self.identifier(resolved))
        return self.table(quote(*split(name)))

    def analyzed(self, text: str) -> Any:
        """The plan that `sql` would run, without running it."""
        session = self._session({"spark.sql.variable.substitute": "false"} if "${" in text else {})._jsparkSession
        skip = self.jvm.cls("org.apache.spark.sql.execution.CommandExecutionMode").SKIP()
        with self._active():
            state = session.sessionState()
            return state.executePlan(state.sqlParser().parsePlan(text), skip).analyzed()

    def check_pattern(self, pattern: str) -> None:
        try:
            with translated():
                self.jvm.cls("java.util.regex.Pattern").compile(pattern)
        except SparkIceError as failure:
            raise UsageError(f"{pattern!r} is not a valid regular expression: {failure}") from None

    def rows(self, text: str, views: Views | None = None) -> list[Row]:
        """The answer to a query for counts, bounds or a few sample rows; never for data."""
        with translated():
            return self.sql(text, views).collect()

    def estimated_rows(self, rows: DataFrame) -> int | None:
        """For a filtered table, the rows in the files that the filter leaves. No Spark job runs."""
        with translated():
            scan = rows._jdf.queryExecution().optimizedPlan().collectLeaves().head()
            count = scan.stats().rowCount()
            return int(count.get()) if count.isDefined() else None

    @contextmanager
    def materialize(self, rows: DataFrame) -> Iterator[DataFrame]:
        """The rows, computed once and kept by the executors for the length of the block."""
        with translated():
            kept = rows.localCheckpoint(eager=False)
        try:
            yield kept
        finally:
            kept._jdf.queryExecution().logical().rdd().unpersist(False)

    def adopt(self, rows: DataFrame) -> DataFrame:
        """A DataFrame of any session of this JVM (a stream's batches have their own), as one of this session."""
        if not isinstance(rows, DataFrame):
            raise UsageError(f"Expected a Spark DataFrame, not {type(rows).__name__}. Use spark.createDataFrame.")
        return rows if rows.sparkSession is self.spark else self.frame(rows._jdf.queryExecution().analyzed())

    def frame(self, plan: Any, *, plain: bool = False) -> DataFrame:
        """A logical plan as a DataFrame; a command runs at once. `plain` shuts out `spark.wap.*`."""
        spark = self._session({}) if plain else self.spark
        dataset = "org.apache.spark.sql.classic.Dataset" if self.version >= (4, 0) else "org.apache.spark.sql.Dataset"
        return DataFrame(self.jvm.cls(dataset).ofRows(spark._jsparkSession, plan), spark)

    def setting(self, key: str) -> str | None:
        with translated():
            value: str | None = self._settings.getConfString(key, None)
        return value

    def io_properties(self, catalog: str) -> dict[str, str]:
        """How a reader without the JVM gets at this catalog's files."""
        return io_properties_from_spark(self._all_settings(), catalog)

    def remember_secrets(self) -> None:
        """So that the session's passwords and keys are kept out of errors."""
        remember_secrets(self._all_settings())

    def _all_settings(self) -> dict[str, str]:
        pairs = self._settings.getAllConfs().toSeq()
        keys, values = (
            self.jvm.texts(self.jvm.cls("scala.collection.JavaConverters").seqAsJavaList(pairs), ("scala.Tuple2", part))
            for part in ("_1", "_2")
        )
        return dict(zip(keys, values, strict=True))

    @property
    def time_zone(self) -> str:
        with translated():
            return str(self._settings.sessionLocalTimeZone())

    def namespace(self, text: str | None) -> tuple[str, ...]:
        """The catalog and the parts of a namespace named as in Spark SQL; with no name, the current one."""
        with self._active():
            parts = split(text) if text is not None else tuple(self._catalogs.currentNamespace())
            if text is not None and self._is_catalog(parts[0]):
                return parts
            return (self._catalogs.currentCatalog().name(), *parts)

    def has_namespace(self, parts: Sequence[str]) -> bool:
        with translated():
            return bool(self.catalog(parts[0]).namespaceExists(self.jvm.array("java.lang.String", parts[1:])))

    def namespaces(self, parent: Sequence[str]) -> list[tuple[str, ...]]:
        with translated():
            found = self.catalog(parent[0]).listNamespaces(self.jvm.array("java.lang.String", parent[1:]))
            return [tuple(parts) for parts in found]

    def namespace_properties(self, parts: Sequence[str]) -> dict[str, str]:
        with translated():
            return dict(self.catalog(parts[0]).loadNamespaceMetadata(self.jvm.array("java.lang.String", parts[1:])))

    def listed(self, catalog: str, namespace: Sequence[str], method: str) -> list[str]:
        """The names that `listTables` or `listViews` gives."""
        with translated():
            found = getattr(self.catalog(catalog), method)(self.jvm.array("java.lang.String", namespace))
            return [identifier.name() for identifier in found]

    def resolve(self, text: str) -> TableName:
        """A table's full name, by Spark's rules."""
        *path, name = split(text)
        with self._active():
            if not path:
                path = list(self.namespace(None))
            elif not self._is_catalog(path[0]):
                path.insert(0, self._catalogs.currentCatalog().name())
        return TableName(path[0], tuple(path[1:]), name)

    def catalog(self, name: str) -> Any:
        """Spark's catalog plugin."""
        if name not in self._plugins:
            with self._active():
                self._plugins[name] = self._catalogs.catalog(name)
        return self._plugins[name]

    def identifier(self, name: TableName) -> Any:
        namespace = self.jvm.array("java.lang.String", name.namespace)
        return self.jvm.cls("org.apache.spark.sql.connector.catalog.Identifier").of(namespace, name.name)

    def load(self, name: TableName) -> LoadedTable:
        """The table as the catalog has it now, whether or not the catalog caches tables."""
        try:
            with self._active():
                catalog, identifier = self.catalog(name.catalog), self.identifier(name)
                # A cached table never sees other writers' commits, nor that it was dropped and made again.
                catalog.invalidateTable(identifier)
                found = catalog.loadTable(identifier)
                if not found.getClass().getName().endswith(".SparkTable"):
                    raise UsageError(f"{name} is not an Iceberg table. The procedure `migrate` converts one.")
                loaded = LoadedTable(self.jvm, name, found.table(), self._states.get(name), catalog)
        except TableNotFound as missing:
            raise TableNotFound(f"The table {name} does not exist.", table=name) from missing.__cause__
        if len(self._states) >= _REMEMBERED_TABLES:
            self._states.clear()
        self._states[name] = loaded.state
        return loaded

    def find(self, name: TableName) -> LoadedTable | None:
        try:
            return self.load(name)
        except TableNotFound:
            return None

    def refresh_cached(self, name: TableName) -> None:
        """Bring `df.cache()` copies of a table up to date, as Spark does after a write of its own."""
        if not self.java.sharedState().cacheManager().isEmpty():
            self.sql(f"REFRESH TABLE {name.sql}")

    @contextmanager
    def _active(self) -> Iterator[None]:
        """Spark finds and loads catalogs by the thread's active session, whichever session is asked."""
        sessions = self.jvm.cls("org.apache.spark.sql.SparkSession")
        with translated():
            before = sessions.getActiveSession()
            sessions.setActiveSession(self.java)
            try:
                yield
            finally:
                sessions.setActiveSession(before.get()) if before.isDefined() else sessions.clearActiveSession()

    def _is_catalog(self, name: str) -> bool:
        return name == "spark_catalog" or self.setting(f"spark.sql.catalog.{name}") is not None

    def _session(self, overrides: Mapping[str, str]) -> SparkSession:
        # spark.wap.* would send a staged write elsewhere. Unsetting it for a moment would send another thread's
        # write to main, so the statement runs in a copy of the session.
        if not overrides and not any(self._settings.contains(key) for key in _WAP_SETTINGS):
            return self.spark
        java = self.java.cloneSession()
        for key in _WAP_SETTINGS:
            java.conf().unset(key)
        for key, value in overrides.items():
            java.conf().set(key, value)
        catalogs = java.sessionState().catalogManager()
        # The copy shares the open catalogs, as new ones would each hold connections that nothing closes.
        getattr(self.jvm.field(catalogs, "catalogs"), "$plus$plus$eq")(self.jvm.field(self._catalogs, "catalogs"))
        current, *namespace = self.namespace(None)
        with self._active():
            catalogs.setCurrentCatalog(current)
            if current != "spark_catalog" and namespace:
                catalogs.setCurrentNamespace(self.jvm.array("java.lang.String", namespace))
        copy = object.__new__(type(self.spark))  # the constructor would make the copy Python's active session
        vars(copy).update({key: value for key, value in vars(self.spark).items() if key in ("_sc", "_jsc", "_jvm")})
        copy._jsparkSession = java
        return copy
