"""Creates and evolves tables through Iceberg's API, where SQL would need a commit for each change."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.scans import relation
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import walk
from spark_ice.iceberg.terms import Term, column_path, partition_term, sort_term
from spark_ice.names import TableName, display
from spark_ice.records.parts import split

Path = tuple[str, ...]

_CATALYST = "org.apache.spark.sql.catalyst"


@dataclass(frozen=True)
class Evolution:
    """Columns go by the names they had before it, except in the partition, sort and identifier fields."""

    add: Mapping[Path, T.StructField] = field(default_factory=dict)
    drop: Sequence[Path] = ()
    rename: Mapping[Path, str] = field(default_factory=dict)
    widen: Mapping[Path, T.DataType] = field(default_factory=dict)
    make_optional: Sequence[Path] = ()
    comment: Mapping[Path, str | None] = field(default_factory=dict)
    move: Mapping[Path, Path | None] = field(default_factory=dict)
    add_partition: Sequence[str] = ()
    drop_partition: Sequence[str] = ()
    sort_by: Sequence[str] | None = None
    identifier_fields: Sequence[str] | None = None


def evolve(engine: Engine, table: LoadedTable, change: Evolution) -> None:
    fields = walk(table.state.fields)
    require_droppable(table, {f["id"] for path, f in fields if any(path[: len(gone)] == gone for gone in change.drop)})
    with translated():
        transaction = table.java.newTransaction()
        _apply(engine, transaction, change)
        transaction.commitTransaction()


def require_droppable(table: LoadedTable, field_ids: Collection[int]) -> None:
    """Iceberg lets the column of an earlier partitioning go, and then fails at row-level writes and at maintenance."""
    specs = table.state.raw.get("partition-specs") or ()
    sources = {part["source-id"] for spec in specs for part in spec["fields"] if part["transform"] != "void"}
    for path, column in walk(table.state.fields):
        if column["id"] in field_ids and column["id"] in sources:
            raise UsageError(
                f"{table.name} is or was partitioned by {display(*path)}, and Iceberg could not write to it without"
                " that column. Nothing was changed. First drop the partition field, and rewrite all data files. After"
                " the next write, expire the older snapshots with expire_snapshots(clean_expired_metadata=True).",
                table=table.name,
            )


def update_properties(table: LoadedTable, properties: Mapping[str, str | None]) -> None:
    with translated():
        update = table.java.updateProperties()
        for key, value in split(properties, table.state.stored_properties).items():
            update.remove(key) if value is None else update.set(key, value)
        update.commit()


def create_table(
    engine: Engine,
    name: TableName,
    schema: T.StructType,
    partition_by: Sequence[str],
    sort_by: Sequence[str],
    identifier_fields: Sequence[str],
    properties: Mapping[str, str],
    rows: DataFrame | None,
    replace: bool,
) -> None:
    jvm, columns = engine.jvm, schema.fieldNames()
    settings = split(properties, {})
    with translated():
        converted = iceberg_type(engine, schema)
        iceberg_schema = jvm.iceberg("Schema")(converted.fields())
        spec = jvm.iceberg("PartitionSpec").builderFor(iceberg_schema)
        for term in (partition_term(text, columns) for text in partition_by):
            getattr(spec, term.transform)(term.column, *(part for part in (term.width, term.alias) if part))
        catalog = engine.catalog(name.catalog)
        if "icebergCatalog" not in dir(catalog):
            raise UsageError(f"{name.catalog} is not an Iceberg catalog. Put one in front of the name {name.name!r}.")
        identifier = jvm.iceberg("catalog.TableIdentifier").of(jvm.array("java.lang.String", name.parts[1:]))
        builder = catalog.icebergCatalog().buildTable(identifier, iceberg_schema).withPartitionSpec(spec.build())
        builder.withLocation(settings.pop("location", None)).withProperties(settings)
        transaction = builder.createOrReplaceTransaction() if replace else builder.createTransaction()
        _apply(engine, transaction, Evolution(sort_by=sort_by or None, identifier_fields=identifier_fields or None))
        if rows is not None:
            write_in(engine, name.catalog, transaction, rows)
        transaction.commitTransaction()
        catalog.invalidateTable(engine.identifier(name))


def write_in(engine: Engine, catalog: str, transaction: Any, rows: DataFrame, *, overwrite: bool = False) -> None:
    """Write rows as files, and add these inside a transaction that is yet to be committed."""
    jvm = engine.jvm
    target = relation(engine, jvm.iceberg("spark.source.StagedSparkTable")(transaction), {}, catalog)
    options = jvm.scala("scala.collection.immutable.Map").empty()
    query = engine.adopt(rows)._jdf.queryExecution().analyzed()
    if overwrite:
        always = jvm.scala(f"{_CATALYST}.expressions.Literal").TrueLiteral()
        command = jvm.scala(f"{_CATALYST}.plans.logical.OverwriteByExpression").byName(target, query, always, options)
    else:
        command = jvm.scala(f"{_CATALYST}.plans.logical.AppendData").byName(target, query, options)
    engine.frame(command, plain=True)


def iceberg_type(engine: Engine, kind: T.DataType) -> Any:
    spark_type = engine.jvm.scala("org.apache.spark.sql.catalyst.util.CharVarcharUtils").replaceCharVarcharWithString(
        engine.java.parseDataType(kind.json())
    )
    converted = engine.jvm.iceberg("spark.SparkSchemaUtil").convert(spark_type)
    return converted.asStruct() if isinstance(kind, T.StructType) else converted


def _apply(engine: Engine, transaction: Any, change: Evolution) -> None:
    # Partition fields and the sort order let go of a column before it is dropped, and take it up after it is added.
    jvm = engine.jvm
    if change.drop_partition:
        update, names = transaction.updateSpec(), _columns(jvm, transaction)
        fields = jvm.texts(transaction.table().spec().fields(), ("org.apache.iceberg.PartitionField", "name"))
        for text in change.drop_partition:
            update.removeField(text if text in fields else _term(jvm, partition_term(text, names)))
        update.commit()
    if change.sort_by is not None and change.drop:
        transaction.replaceSortOrder().commit()
    if change.identifier_fields is not None and (change.drop or change.make_optional):
        transaction.updateSchema().setIdentifierFields([]).commit()
    _change_columns(engine, transaction, change)
    names = _columns(jvm, transaction)
    if change.identifier_fields is not None:
        paths = [".".join(column_path(text, names)) for text in change.identifier_fields]
        transaction.updateSchema().setIdentifierFields(paths).commit()
    if change.add_partition:
        update = transaction.updateSpec()
        for term in (partition_term(text, names) for text in change.add_partition):
            update.addField(term.alias, _term(jvm, term))
        update.commit()
    if change.sort_by is not None:
        order, nulls = transaction.replaceSortOrder(), jvm.iceberg("NullOrder")
        for term in (sort_term(text, names) for text in change.sort_by):
            add = order.desc if term.descending else order.asc
            add(_term(jvm, term), nulls.NULLS_FIRST if term.nulls_first else nulls.NULLS_LAST)
        order.commit()


def _change_columns(engine: Engine, transaction: Any, change: Evolution) -> None:
    parts = (change.add, change.drop, change.rename, change.widen, change.make_optional, change.comment, change.move)
    if not any(parts):
        return
    update, dotted = transaction.updateSchema(), ".".join
    for path in change.drop:
        update.deleteColumn(dotted(path))
    for path, column in change.add.items():
        kind = iceberg_type(engine, column.dataType)
        update.addColumn(dotted(path[:-1]) or None, path[-1], kind, (column.metadata or {}).get("comment"))
    for path, wider in change.widen.items():
        update.updateColumn(dotted(path), iceberg_type(engine, wider))
    for path in change.make_optional:
        update.makeColumnOptional(dotted(path))
    for path, text in change.comment.items():
        update.updateColumnDoc(dotted(path), text)
    for path, name in change.rename.items():
        update.renameColumn(dotted(path), name)
    for path, after in change.move.items():
        update.moveFirst(dotted(path)) if after is None else update.moveAfter(dotted(path), dotted(after))
    update.commit()


def _columns(jvm: Jvm, transaction: Any) -> list[str]:
    return jvm.texts(transaction.table().schema().columns(), ("org.apache.iceberg.types.Types$NestedField", "name"))


def _term(jvm: Jvm, term: Term) -> Any:
    function = getattr(
        jvm.iceberg("expressions.Expressions"), "ref" if term.transform == "identity" else term.transform
    )
    return function(term.column, *(() if term.width is None else (term.width,)))
