"""What main's manifests say about small files and deletes. Nothing here starts a Spark job."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import FILE, LOCATION
from spark_ice.engine.jvm.scans import unmoving
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.listing import drained, file_sizes
from spark_ice.engine.session import Engine

_CONTENT = "org.apache.iceberg.ContentFile"
_GROUP = "org.apache.iceberg.actions.RewriteGroupBase"
_SIZE = (_CONTENT, "fileSizeInBytes")


@dataclass(frozen=True)
class Candidates:
    """The data files that a compaction would rewrite, with their sizes. `groups` has the sizes in each group."""

    files: Mapping[str, int]
    groups: Sequence[Sequence[int]]
    with_deletes: int
    groups_java: Any = None


@dataclass(frozen=True)
class Deletes:
    """`stacked` is the most position delete files that apply to one data file. Deletion vectors are not among
    `position_files`. `dangling` apply to no data file, and `dangling_java` is their Java set."""

    position_files: Mapping[str, int] = field(default_factory=dict)
    stacked: int = 0
    dangling: Mapping[str, int] = field(default_factory=dict)
    dangling_java: Any = None


def check_filter(engine: Engine, table: LoadedTable, where: str | None) -> None:
    """Raises unless the rewriting procedures can take this condition."""
    file_filter(engine, table, where)


def file_filter(engine: Engine, table: LoadedTable, where: str | None) -> Any:
    """A SQL condition as the Iceberg filter that the rewriting procedures make of it."""
    with translated():
        if where is None:
            return engine.jvm.iceberg("expressions.Expressions").alwaysTrue()
        converter = engine.jvm.scala("org.apache.spark.sql.execution.datasources.SparkExpressionConverter")
        resolved = converter.collectResolvedSparkExpression(engine.java, table.name.sql, where)
        return converter.convertToIcebergExpression(resolved)


def compaction_candidates(
    engine: Engine, table: LoadedTable, options: Mapping[str, str], where: str | None
) -> Candidates:
    """Asks the planner that `rewrite_data_files` uses, so that the plan is what the procedure will do."""
    jvm, only = table.jvm, file_filter(engine, table, where)
    with translated():
        planner = jvm.iceberg("actions.BinPackRewriteFilePlanner")(unmoving(table), only)
        planner.init(dict(options))
        groups = jvm.list_of(planner.plan().groups())
        if groups.isEmpty():
            return Candidates({}, (), 0)
        tasks = jvm.list_of(jvm.chain(jvm.each(groups, (_GROUP, "fileScanTasks"))))
        files = file_sizes(table, jvm.each(tasks, FILE))
        counts = jvm.texts(tasks, ("org.apache.iceberg.FileScanTask", "deletes"), ("java.util.List", "size"))
        sizes = iter(files.values())
        grouped = [list(itertools.islice(sizes, int(n))) for n in jvm.texts(groups, (_GROUP, "inputFileNum"))]
        return Candidates(files, grouped, sum(count != "0" for count in counts), groups)


def survey_deletes(table: LoadedTable) -> Deletes:
    """Which delete files apply is decided by the planner of Iceberg's own reads."""
    jvm, head = table.jvm, table.state.head()
    if head is None:
        return Deletes()
    with translated():
        io, unused = table.java.io(), jvm.iceberg("util.DeleteFileSet").create()
        for manifest in jvm.objects(table.metadata.snapshot(head).deleteManifests(io)):
            unused.addAll(
                drained(table, jvm.iceberg("ManifestFiles").readDeleteManifest(manifest, io, table.java.specs()))
            )
        if unused.isEmpty():
            return Deletes()
        tasks = drained(table, table.java.newScan().useSnapshot(head).planFiles())
        lists = jvm.each(tasks, ("org.apache.iceberg.FileScanTask", "deletes"))
        applied = jvm.iceberg("util.DeleteFileSet").of(jvm.chain(lists))
        unused.removeAll(applied)
        positional = _position_files(table, applied)
        counts = map(int, jvm.texts(lists, ("java.util.List", "size")))
        paths = iter(jvm.texts(jvm.chain(lists), LOCATION))
        stacked = max((sum(path in positional for path in itertools.islice(paths, n)) for n in counts), default=0)
        return Deletes(positional, stacked, file_sizes(table, unused), unused)


def _position_files(table: LoadedTable, deletes: Any) -> dict[str, int]:
    getters = (LOCATION, _SIZE, (_CONTENT, "content"), (_CONTENT, "format"))
    rows = zip(*(table.jvm.texts(deletes, getter) for getter in getters), strict=True)
    return {path: int(size) for path, size, kind, form in rows if kind == "POSITION_DELETES" and form != "PUFFIN"}
