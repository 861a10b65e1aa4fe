"""Creates, replaces, renames and drops tables, and sets their properties."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.common.options import require_choice
from spark_ice.engine.catalyst.analysis import parse_schema
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import create_table, update_properties
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, TableExists, UsageError
from spark_ice.names import TableName, quote
from spark_ice.records import keys

_ROW_LEVEL = ("write.delete.mode", "write.update.mode", "write.merge.mode")
_KIT_PROPERTIES = (keys.LEDGER_PREFIX, keys.STAGE_PREFIX, keys.CONSUMER_PREFIX, keys.NEWCOMER_PREFIX, keys.PART_PREFIX)

Schema = T.StructType | str | DataFrame


class CreateOptions(TypedDict, total=False):
    """How a new table is laid out, and what happens if its name is taken."""

    partition_by: str | Sequence[str]
    sort_by: str | Sequence[str]
    identifier_fields: str | Sequence[str]
    properties: Mapping[str, object] | None
    format_version: Literal[1, 2, 3] | None
    file_format: Literal["parquet", "orc", "avro"] | None
    mode: Literal["copy-on-write", "merge-on-read"] | None
    location: str | None
    replace: bool
    if_not_exists: bool


def table_properties(
    properties: Mapping[str, object] | None, format_version: int | None, file_format: str | None, mode: str | None
) -> dict[str, str]:
    for label, value, allowed in (
        ("format_version", format_version, (1, 2, 3)),
        ("file_format", file_format, ("parquet", "orc", "avro")),
        ("mode", mode, ("copy-on-write", "merge-on-read")),
    ):
        if value is not None:
            require_choice(label, value, allowed)
    chosen = {"format-version": format_version, "write.format.default": file_format, **dict.fromkeys(_ROW_LEVEL, mode)}
    return {key: property_text(value) for key, value in {**chosen, **(properties or {})}.items() if value is not None}


def as_struct(engine: Engine, schema: Schema) -> T.StructType:
    """A DataFrame's columns all become optional: that one batch has no nulls says nothing of the next."""
    if isinstance(schema, DataFrame):
        return T.StructType([T.StructField(f.name, optional(f.dataType), True, f.metadata) for f in schema.schema])
    if isinstance(schema, str):
        return parse_schema(engine, schema)
    if not isinstance(schema, T.StructType):
        raise UsageError(f"A schema is a StructType, DDL text or a DataFrame, not {type(schema).__name__}.")
    return schema


def optional(kind: T.DataType) -> T.DataType:
    if isinstance(kind, T.StructType):
        return T.StructType([T.StructField(f.name, optional(f.dataType), True, f.metadata) for f in kind])
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(optional(kind.elementType), True)
    if isinstance(kind, T.MapType):
        return T.MapType(optional(kind.keyType), optional(kind.valueType), True)
    return kind


def create(
    table: TableHandle,
    schema: Schema,
    *,
    partition_by: str | Sequence[str] = (),
    sort_by: str | Sequence[str] = (),
    identifier_fields: str | Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
    location: str | None = None,
    rows: DataFrame | None = None,
    replace: bool = False,
    if_not_exists: bool = False,
) -> bool:
    """Make the table, with its rows if any, in one commit; and its namespace if need be. False if it was there."""
    if replace and if_not_exists:
        raise UsageError("Pass replace or if_not_exists, not both.")
    engine, name = table.engine, table.name
    try:
        if not replace and table.find() is not None:
            raise TableExists(f"The table {name} exists already. Pass replace=True or if_not_exists=True.", table=name)
        create_namespace(engine, (name.catalog, *name.namespace))
        layout = [
            [item] if isinstance(item, str) else list(item) for item in (partition_by, sort_by, identifier_fields)
        ]
        settings = {**(properties or {}), **({"location": location} if location else {})}
        create_table(engine, name, as_struct(engine, schema), layout[0], layout[1], layout[2], settings, rows, replace)
    except TableExists:
        if not if_not_exists:
            raise
        return False
    return True


def create_namespace(engine: Engine, parts: Sequence[str]) -> None:
    if len(parts) < 2 or engine.has_namespace(parts):
        return
    try:
        engine.sql(f"CREATE NAMESPACE IF NOT EXISTS {quote(*parts)}")
    except SparkIceError:
        if not engine.has_namespace(parts):
            raise  # else another job made it in the same moment


def rename(table: TableHandle, new: TableName) -> None:
    if new.catalog != table.name.catalog:
        raise UsageError(f"{table.name} can't be renamed to {new}, which is in another catalog.")
    table.load()
    create_namespace(table.engine, (new.catalog, *new.namespace))
    table.engine.sql(f"ALTER TABLE {table.name.sql} RENAME TO {quote(*new.namespace, new.name)}")


def drop(table: TableHandle, *, purge: bool, if_exists: bool) -> bool:
    if (table.find() if if_exists else table.load()) is None:
        return False
    kinds = (table.engine.setting(f"spark.sql.catalog.{table.name.catalog}.{key}") for key in ("type", "catalog-impl"))
    if not purge and any((kind or "").lower().endswith(("hadoop", ".hadoopcatalog")) for kind in kinds):
        raise UsageError(f"A Hadoop catalog deletes the files of {table.name} with it. Pass purge=True to accept that.")
    table.engine.sql(f"DROP TABLE {table.name.sql}{' PURGE' if purge else ''}")
    return True


def set_properties(table: TableHandle, properties: Mapping[str, object]) -> None:
    """A value of None removes the property."""
    if own := [key for key in properties if key.startswith(_KIT_PROPERTIES) or key in (keys.DERIVED, keys.DEFINITION)]:
        raise UsageError(f"The property {own[0]} is the kit's own record of publishes, and can't be set by hand.")
    texts = {key: None if value is None else property_text(value) for key, value in properties.items()}
    update_properties(table.load(), texts)


def property_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
