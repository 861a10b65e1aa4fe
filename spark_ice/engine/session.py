"""Runs the kit's SQL on a user's SparkSession, without touching or minding that session's settings."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from typing import Any

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.types import StructType

from spark_ice.config import io_properties_from_spark
from spark_ice.engine import dialect
from spark_ice.engine.batch_views import BatchViews
from spark_ice.engine.bridge import Jvm
from spark_ice.engine.copies import OWN_VIEWS, InheritedViews, copy_session, view_names
from spark_ice.engine.failures import translated
from spark_ice.engine.interrupts import cancellable, mend_pysparks_handler
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.local_rows import Rows, from_local
from spark_ice.engine.resources import Recent, Resources
from spark_ice.engine.settings import Settings, is_icebergs_own
from spark_ice.errors import SparkIceError, TableNotFound, UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.launch.settings import SHARED_CODE
from spark_ice.launch.setup_errors import remember_secrets
from spark_ice.names import TableName, mentions, quote, split

WAP_SETTINGS = ("spark.wap.branch", "spark.wap.id")
_REMEMBERED_TABLES = 64
_CATALOG = "spark.sql.catalog."

Views = Mapping[str, DataFrame]


def view(name: str) -> str:
    """How SQL text refers to the DataFrame that `Engine.sql` is given under `name`."""
    return f"{OWN_VIEWS}{name}_{threading.get_ident()}"


class Engine:
    def __init__(self, spark: SparkSession, original: Engine | None = None) -> None:
        """`original` is the engine whose session this one's is a copy of."""
        self.spark, self._original = spark, original
        self.jvm: Jvm = original.jvm if original else Jvm(spark)
        self.version = tuple(int(part) for part in spark.version.split(".")[:2])
        self.java: Any = spark._jsparkSession
        self.session_state: Any = self.java.sessionState()
        self.settings = Settings(self.jvm, self.session_state.conf())
        self.resources: Resources = original.resources if original else Resources(self.jvm)
        self._context = self.java.sparkContext()
        self._views: Any = self.session_state.catalog()
        self._inherited = InheritedViews(original._views, self._views) if original else None
        self._catalogs = self.session_state.catalogManager()
        self._plugins: dict[str, Any] = {}
        self._states: Recent[TableName, TableState] = Recent(_REMEMBERED_TABLES)
        self.overlaid: set[TableName] = original.overlaid if original else set()
        self._written_for: Mapping[str, str] | None = None
        self._batch_views: BatchViews | None = None
        mend_pysparks_handler()

    def for_stream(self) -> Engine:
        """An engine on the same session, for a stream that runs each of its batches within `batch`."""
        engine = copy(self)
        engine._batch_views = BatchViews(self._views)
        return engine

    def batch(self) -> AbstractContextManager[None]:
        """In this block, no other stream's temporary view takes the place of one that the block has made."""
        return self._batch_views.batch() if self._batch_views else nullcontext()

    def fork(self) -> Engine:
        """An engine on a session of its own, with the settings and functions of this moment.

        It sees this session's temporary views as they change, unless it has made its own of the same name.
        """
        with translated():
            return Engine(self._copy({}), self)

    def plain(self, defaults: Mapping[str, str] | None = None) -> Engine:
        """An engine whose DataFrames read the kit's SQL as `sql` does, for code that uses `selectExpr` or `where`.

        `defaults` are further settings to put back, where the session has changed them.
        """
        settings = self.settings.all()
        changed = {key: value for key, value in (defaults or {}).items() if settings.get(key, value) != value}
        if not (fixed := {**dialect.to_fix(settings), **changed}):
            return self
        with translated():
            plain = Engine(self._copy(fixed), self)
        plain._written_for = settings
        return plain

    def configured(self, settings: Mapping[str, str], namespace: Sequence[str]) -> Engine:
        """An engine as `plain` gives it, for work that was defined in another session.

        `settings` are what `Settings.of_meaning` gave there, and `namespace` is where names are looked up.
        """
        present = self.settings.of_meaning()
        if present == settings and self.namespace(None) == tuple(namespace):
            return self.plain()
        changes = {**dict.fromkeys(present), dialect.ANSI: "true", **settings, **dialect.to_fix(self.settings.all())}
        with translated():
            return Engine(self._copy(changes, namespace), self)

    def apart(self, namespace: Sequence[str], settings: Mapping[str, str] | None = None) -> Engine:
        """An engine on a session of its own that has no temporary view, and looks names up in `namespace`."""
        with translated():
            engine = Engine(self._copy(settings or {}, namespace), self)
        engine._inherited = None
        engine.drop_temporary_views()
        return engine

    def use(self, namespace: Sequence[str]) -> None:
        """For a session of its own: look names up in this catalog and namespace."""
        with self.activated():
            self._move(self._catalogs, namespace)

    def drop_temporary_views(self) -> list[str]:
        """Returns their names."""
        with translated():
            return [name for name in view_names(self._views) if self._views.dropTempView(name)]

    def empty(self, schema: StructType) -> DataFrame:
        with self.activated():
            nothing = self.jvm.cls("java.util.ArrayList")()
            return self.frame(self.java.createDataFrame(nothing, self.java.parseDataType(schema.json())).logicalPlan())

    def use_catalog(self, name: str, plugin: Any) -> None:
        """For a session of its own: this plugin takes the place of the catalog's."""
        self.jvm.field(self._catalogs, "catalogs").update(name, plugin)
        self._plugins[name] = plugin

    def require_same_reading(self, text: str) -> None:
        """For a user's SQL that goes into `sql`, and so is not read under the parser settings of their session."""
        dialect.require_same_reading(text, self._written_for or self.settings.all())

    def sql(self, text: str, views: Views | None = None, settings: Mapping[str, str] | None = None) -> DataFrame:
        """Run a command, or prepare a query. `settings` apply to this statement alone.

        The text means the same whatever the session's parser settings are. The result has the session's own again.
        """
        with translated(), self._own_views(text), cancellable(self._context):
            try:
                for name, rows in (views or {}).items():
                    self.adopt(rows).createOrReplaceTempView(view(name))
                session = self._session(settings or {})
                if not (fixed := self._to_fix(text)):
                    return session.sql(text)
                return self._moved(self._session({**(settings or {}), **fixed}).sql(text), session)
            finally:
                for name in views or ():
                    self._views.dropTempView(view(name))  # spark.catalog's way would also uncache the DataFrame

    def stored_sql(self, text: str) -> DataFrame:
        """A query that was written in another session, so that no temporary view takes the place of its tables."""
        with translated():
            if not (hiding := self.hiding(text)):
                return self.sql(text)
            session = self._copy(self._to_fix(text))
            for name in hiding:
                session._jsparkSession.sessionState().catalog().dropTempView(name)
            return self._moved(session.sql(text), self.spark)

    def hiding(self, text: str) -> list[str]:
        """The temporary views that the text may read."""
        with translated(), self._own_views(text):
            return [name for name in view_names(self._views) if mentions(text, name)]

    def user_sql(self, text: str) -> DataFrame:
        """A statement under all of the user's settings."""
        with self.running():
            return self.spark.sql(text)

    def parsed(self, method: str, text: str, *, as_user: bool = False) -> Any:
        """What a method of Spark's parser makes of the text: as `sql` reads it, or as the user's session does."""
        with translated():
            fixed = {} if as_user else self._to_fix(text)
            java = self._copy(fixed)._jsparkSession if fixed else self.java
            with self.activated(java):
                return getattr(java.sessionState().sqlParser(), method)(text)

    def table(self, name: str) -> DataFrame:
        """A table by its SQL name, with its hidden columns (`_file`, `_pos`) still within reach."""
        return self.sql(f"TABLE {name}")

    def fresh(self, name: str) -> DataFrame:
        """Any table or view by a user's name for it, with other writers' latest commits."""
        with translated():
            self._forget(self.resolve(name))
        return self.table(quote(*split(name)))

    def analyzed(self, text: str) -> Any:
        """The plan that `sql` would run, without running it."""
        with translated(), self._own_views(text):
            session = self._session(self._to_fix(text))._jsparkSession
            skip = self.jvm.cls("org.apache.spark.sql.execution.CommandExecutionMode").SKIP()
            with self.activated(session):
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
        with self.running():
            return self.sql(text, views).collect()

    def count(self, rows: DataFrame) -> int:
        with self.running():
            return rows.count()

    @contextmanager
    def running(self) -> Iterator[None]:
        """For a block that starts Spark jobs: a failure is one of the kit's errors, and Ctrl-C cancels them."""
        with translated(), cancellable(self._context):
            yield

    def estimated_rows(self, rows: DataFrame) -> int | None:
        """For a filtered table, the rows in the files that the filter leaves. No Spark job runs."""
        with translated():
            scan = rows._jdf.queryExecution().optimizedPlan().collectLeaves().head()
            count = scan.stats().rowCount()
            return int(count.get()) if count.isDefined() else None

    @contextmanager
    def materialize(self, rows: DataFrame) -> Iterator[DataFrame]:
        """The rows, computed once and kept by the executors for the length of the block."""
        with self.running():
            kept = rows.localCheckpoint(eager=False)
        try:
            yield kept
        finally:
            with translated():
                kept._jdf.queryExecution().logical().rdd().unpersist(False)

    def adopt(self, rows: Rows) -> DataFrame:
        """A DataFrame of any session of this JVM (a stream's batch has its own), or a local frame, as one of this."""
        if not isinstance(rows, DataFrame):
            return from_local(self.spark, rows)
        return rows if rows.sparkSession is self.spark else self._moved(rows, self.spark)

    def frame(self, plan: Any, *, plain: bool = False) -> DataFrame:
        """A logical plan as a DataFrame; a command runs at once. `plain` shuts out `spark.wap.*`."""
        if not plain:
            return self._of_plan(plan, self.spark)
        with self.running():
            return self._of_plan(plan, self._session({}))

    def setting(self, key: str) -> str | None:
        return self.settings.get(key)

    def io_properties(self, catalog: str) -> dict[str, str]:
        """How a reader without the JVM gets at this catalog's files."""
        return io_properties_from_spark(dict(self.settings.all()), catalog)

    def remember_secrets(self) -> None:
        """So that the session's passwords and keys are kept out of errors."""
        remember_secrets(dict(self.settings.all()))

    @property
    def copies_share_code(self) -> bool:
        """Whether a statement with `settings` of its own can reuse the code that Spark has compiled."""
        return self.version < (4, 0) or SHARED_CODE.items() <= self.settings.all().items()

    @property
    def time_zone(self) -> str:
        return self.settings.time_zone

    def namespace(self, text: str | None) -> tuple[str, ...]:
        """The catalog and the parts of a namespace named as in Spark SQL; with no name, the current one."""
        with self.activated():
            parts = split(text) if text is not None else tuple(self._catalogs.currentNamespace())
            if text is not None and self._is_catalog(parts[0]):
                return parts
            return (self._catalogs.currentCatalog().name(), *parts)

    def iceberg_catalogs(self) -> list[str]:
        """Those whose plugin is Iceberg's, by name, without those that Iceberg adds to a session for itself."""
        settings = self.settings.all().items()
        plugins = ((key.removeprefix(_CATALOG), value) for key, value in settings if not is_icebergs_own(key))
        return sorted(name for name, plugin in plugins if "." not in name and "iceberg" in plugin.lower())

    def has_namespace(self, parts: Sequence[str]) -> bool:
        with translated():
            return bool(self.catalog(parts[0]).namespaceExists(self.jvm.array("java.lang.String", parts[1:])))

    def namespaces(self, parent: Sequence[str]) -> list[tuple[str, ...]]:
        try:
            with translated():
                found = self.catalog(parent[0]).listNamespaces(self.jvm.array("java.lang.String", parent[1:]))
                return [tuple(parts) for parts in found]
        except UsageError as failure:
            if len(parent) == 1 and "SCHEMA_NOT_FOUND" in str(failure):  # a Hadoop catalog that has no folder yet
                return []
            raise

    def all_namespaces(self, parent: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """In any depth, and without their catalog."""
        for namespace in sorted(self.namespaces(parent)):
            if len(namespace) >= len(parent):
                yield namespace
                yield from self.all_namespaces((parent[0], *namespace))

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
        with self.activated():
            if not path:
                path = list(self.namespace(None))
            elif not self._is_catalog(path[0]):
                path.insert(0, self._catalogs.currentCatalog().name())
        return TableName(path[0], tuple(path[1:]), name)

    def catalog(self, name: str) -> Any:
        """Spark's catalog plugin."""
        if name not in self._plugins:
            with self.activated():
                if self._original:  # a second instance would have connections, and a cache of tables, of its own
                    self.jvm.field(self._catalogs, "catalogs").update(name, self._original.catalog(name))
                self._plugins[name] = self._catalogs.catalog(name)
        return self._plugins[name]

    def identifier(self, name: TableName) -> Any:
        namespace = self.jvm.array("java.lang.String", name.namespace)
        return self.jvm.cls("org.apache.spark.sql.connector.catalog.Identifier").of(namespace, name.name)

    def load(self, name: TableName) -> LoadedTable:
        """The table as the catalog has it now, whether or not the catalog caches tables."""
        try:
            with self.activated():
                catalog, identifier = self.catalog(name.catalog), self._forget(name)
                found = catalog.loadTable(identifier)
                if not found.getClass().getName().endswith(".SparkTable"):
                    raise UsageError(f"{name} is not an Iceberg table. The procedure `migrate` converts one.")
                loaded = LoadedTable(self.jvm, name, found.table(), self._states.get(name), catalog)
        except TableNotFound as missing:
            raise TableNotFound(f"The table {name} does not exist.", table=name) from missing.__cause__
        self._states.put(name, loaded.state)
        return loaded

    def find(self, name: TableName) -> LoadedTable | None:
        try:
            return self.load(name)
        except TableNotFound:
            return None

    def refresh_cached(self, name: TableName) -> None:
        """Bring `df.cache()` copies of a table up to date, as Spark does after a write of its own.

        The catalog's copy goes too. If another thread loaded it during the write, it lacks the commit.
        """
        with self.activated():
            self._forget(name)
        if not self.java.sharedState().cacheManager().isEmpty():
            self.sql(f"REFRESH TABLE {name.sql}")

    def _forget(self, name: TableName) -> Any:
        """A cached table never sees other writers' commits, nor that it was made again. Returns its identifier."""
        identifier = self.identifier(name)
        if name not in self.overlaid:  # an `Overlay` keeps its stand-ins in the cache
            self.catalog(name.catalog).invalidateTable(identifier)
        return identifier

    @contextmanager
    def activated(self, java: Any = None) -> Iterator[None]:
        """Spark parses, and finds and loads catalogs, by the thread's active session, whichever session is asked."""
        sessions = self.jvm.cls("org.apache.spark.sql.SparkSession")
        with translated():
            before = sessions.getActiveSession()
            sessions.setActiveSession(self.java if java is None else java)
            try:
                yield
            finally:
                sessions.setActiveSession(before.get()) if before.isDefined() else sessions.clearActiveSession()

    def _own_views(self, text: str) -> AbstractContextManager[None]:
        """A fork takes up its original's views. A stream's statement reads its batch's, on whatever thread."""
        if self._inherited:
            self._inherited.renew(text)
        return self._batch_views.watching() if self._batch_views else nullcontext()

    def _is_catalog(self, name: str) -> bool:
        return name == "spark_catalog" or self.setting(f"spark.sql.catalog.{name}") is not None

    def _to_fix(self, text: str) -> dict[str, str]:
        fixed = dialect.to_fix(self.settings.all())
        return {**fixed, dialect.SUBSTITUTION: "false"} if "${" in text else fixed  # even inside a quoted name

    def _moved(self, rows: DataFrame, spark: SparkSession) -> DataFrame:
        with translated():
            return self._of_plan(rows._jdf.queryExecution().commandExecuted(), spark)  # or a command would run again

    def _of_plan(self, plan: Any, spark: SparkSession) -> DataFrame:
        dataset = "org.apache.spark.sql.classic.Dataset" if self.version >= (4, 0) else "org.apache.spark.sql.Dataset"
        return DataFrame(self.jvm.cls(dataset).ofRows(spark._jsparkSession, plan), spark)

    def _session(self, overrides: Mapping[str, str]) -> SparkSession:
        # spark.wap.* would send a staged write elsewhere. Unsetting it for a moment would send another thread's
        # write to main, so the statement runs in a copy of the session.
        if not overrides and self.settings.all().keys().isdisjoint(WAP_SETTINGS):
            return self.spark
        return self._copy({**dict.fromkeys(WAP_SETTINGS), **overrides})

    def _copy(self, settings: Mapping[str, str | None], place: Sequence[str] = ()) -> SparkSession:
        current, *namespace = place or self.namespace(None)
        with self.activated():
            session = copy_session(self.jvm, self.spark, settings)
            self._move(session._jsparkSession.sessionState().catalogManager(), (current, *namespace))
        return session

    def _move(self, catalogs: Any, place: Sequence[str]) -> None:
        """Spark's own setter refuses a namespace that is still to be made."""
        catalogs.setCurrentCatalog(place[0])
        parts = self.jvm.cls("scala.Some")(self.jvm.array("java.lang.String", place[1:]))
        self.jvm.set_field(catalogs, "_currentNamespace", parts if place[1:] else self.jvm.scala("scala.None"))
