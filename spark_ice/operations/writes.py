"""Appends, overwrites, updates and deletes on one branch, named in full so that none can stray to main."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.catalyst.filters import exact_filter, exact_statements
from spark_ice.engine.catalyst.inputs import Analysis
from spark_ice.engine.catalyst.relations import reads
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.jvm.scans import read_snapshot, spark_schema
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import row_text, type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import DataError, UsageError
from spark_ice.names import find_column, literal, quote, quote_all, split
from spark_ice.operations.exactness import as_stored, loses, orc_moves
from spark_ice.operations.local_periods import require_written_periods


@dataclass(frozen=True)
class Destination:
    engine: Engine
    table: LoadedTable
    branch: str

    @property
    def sql(self) -> str:
        return self.table.name.child(f"branch_{self.branch}")

    @cached_property
    def schema(self) -> StructType:
        return spark_schema(self.table)

    @cached_property
    def empty(self) -> DataFrame:
        """No rows, in the table's schema."""
        return read_snapshot(self.engine, self.table, None)

    def aligned(self, rows: DataFrame, *, extra: bool = False) -> DataFrame:
        """The rows with the table's spelling of their columns. It is an error if a column or a digit would be lost."""
        rows, known = self.engine.adopt(rows), self.table.state.columns
        names = [find_column(name, known) or name for name in rows.columns]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise UsageError(f"The rows for {self.table.name} have several columns named {repeated[0]!r}.")
        if not extra and (unknown := [name for name in names if name not in known]):
            raise UsageError(
                f"{self.table.name} has no column {', '.join(map(repr, unknown))}. Nothing was written. Leave it out of"
                " the rows, add it to the table, or pass evolve=True."
            )
        rows = rows if names == rows.columns else rows.toDF(*names)
        return rows if extra else self.exact(rows)

    def exact(self, rows: DataFrame) -> DataFrame:
        """The rows, failing at a value that its column would round or cut."""
        stored, tests = self.schema, []
        is_orc = self.table.state.properties.get("write.format.default", "").lower() == "orc"
        for field in (field for field in rows.schema if field.name in stored.names):
            column, kind = quote(field.name), stored[field.name].dataType
            advice = f" exactly, as it is {kind.simpleString()} there. Nothing was written. Round or cast it first."
            if is_orc and field.dataType == kind and (test := orc_moves(column, kind)):
                advice = ": ORC would read it back a second later. Nothing was written. Round it, or use Parquet."
            else:
                test = loses(column, field.dataType, kind)
            if test:
                words = (literal(f"{self.table.name} can't hold "), row_text([field.name]), literal(advice))
                facts = {"table": literal(str(self.table.name)), "column": literal(field.name)}
                tests.append(f"IF({test}, {raise_sql(DataError, *words, **facts)}, true)")
        if not tests:
            return rows
        return self.engine.sql(f"SELECT * FROM {view('rows')} WHERE {' AND '.join(tests)}", {"rows": rows})

    def select_list(self, rows: DataFrame) -> list[str]:
        """Aligned rows in the table's order, with nulls for the columns that they lack.

        Spark does not arrange columns under accept-any-schema, and Spark 3.5 fills none in.
        """
        items = []
        for field in self.table.state.fields:
            if field["name"] in rows.columns:
                items.append(quote(field["name"]))
            elif not field["required"] and field.get("write-default") is None:
                kind = type_sql(self.schema[field["name"]].dataType)
                items.append(f"CAST(NULL AS {kind}) AS {quote(field['name'])}")
        return items

    def require_row_level(self) -> None:
        if self.table.state.properties.get("write.spark.accept-any-schema", "").lower() == "true":
            raise UsageError(
                f"{self.table.name} has write.spark.accept-any-schema=true, with which Spark can't resolve the columns"
                " of a MERGE or UPDATE. Unset that property; evolve=True adds columns without it."
            )


def append(to: Destination, rows: DataFrame) -> None:
    _insert(to, "INTO", to.aligned(rows))


def overwrite(to: Destination, rows: DataFrame, where: str | None) -> None:
    """Replace the rows that match `where` (None: all). A new row that does not match it is an error."""
    rows = to.aligned(rows)
    if where is None:
        _insert(to, "OVERWRITE", rows, mode="static")
        return
    inside = _inside(to, rows, where)
    with ExitStack() as cleanup:
        if reads(to.engine, rows, to.table):  # they may be read from the very rows that are about to go
            inside = cleanup.enter_context(to.engine.materialize(inside))
            to.engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": inside})
        delete(to, where)
        _insert(to, "INTO", inside)


def _inside(to: Destination, rows: DataFrame, where: str) -> DataFrame:
    """The rows, failing at one that will not match the condition once it is stored."""
    stray = raise_sql(
        DataError,
        literal(f"A new row lies outside {where}: "),
        row_text(rows.columns, "_ice_given"),
        table=literal(str(to.table.name)),
    )
    stored = (
        f"{as_stored(quote(f.name), f.dataType, to.schema[f.name].dataType)} AS {quote(f.name)}" for f in rows.schema
    )
    both = f"SELECT {', '.join(stored)}, struct({quote_all(rows.columns)}) AS _ice_given FROM {view('rows')}"
    tested = f"SELECT _ice_given.* FROM ({both}) WHERE IF({checked(to.engine, where)}, true, {stray})"
    return to.engine.sql(tested, {"rows": rows})


def overwrite_partitions(to: Destination, rows: DataFrame) -> None:
    """Replace the partitions that the rows fall into."""
    state = to.table.state
    if not any(field["transform"] != "void" for field in state.partition_fields):
        raise UsageError(f"{to.table.name} has no partitions, so this would replace every row. Use overwrite for that.")
    default = state.raw.get("default-spec-id")
    if len(state.raw.get("partition-specs") or ()) > 1 and to.table.spec_ids(state.head(to.branch)) - {default}:
        raise UsageError(
            f"{to.table.name} has files under an earlier partitioning, whose rows this would leave in place."
            " Use overwrite(rows, where=...), or rewrite the table's files first."
        )
    _insert(to, "OVERWRITE", to.aligned(rows), mode="dynamic")
    require_written_periods(to.engine, to.table, to.branch)


def delete(to: Destination, where: str) -> None:
    to.engine.sql(f"DELETE FROM {to.sql} WHERE {exact_filter(to.engine, to.table.state, to.empty, where)}")


def update(to: Destination, values: Mapping[str, str], where: str | None) -> None:
    to.require_row_level()
    condition = "true" if where is None else exact_filter(to.engine, to.table.state, to.empty, where)
    to.engine.sql(f"UPDATE {to.sql} SET {assignments(to, values)} WHERE {condition}")


def run(to: Destination, statement: str) -> None:
    """A user's own INSERT, UPDATE, DELETE or MERGE on this branch."""
    steps = exact_statements(to.engine, to.table.state, to.schema, to.sql, statement)
    if len(steps) > 1 and to.branch in Analysis.of(to.engine, steps[-1], to.table, to.branch).inputs.branches:
        raise UsageError(
            "Iceberg could replace the wrong rows by this condition, and the new rows are read from the table itself."
            f" The statement was not run. Use stage.overwrite(rows, where): {statement.strip()[:200]}"
        )
    for step in steps:
        to.engine.sql(step)


def assignments(to: Destination, values: Mapping[str, str]) -> str:
    """`column = expression` pairs. A dotted name that is no column's own is a field of a struct."""
    if not values:
        raise UsageError("An update needs at least one column and its new value.")
    pairs = []
    for name, value in values.items():
        column = find_column(name, to.table.state.columns)
        pairs.append(f"{quote(column) if column else quote(*split(name))} = {checked(to.engine, value)}")
    return ", ".join(pairs)


def _insert(to: Destination, verb: str, rows: DataFrame, mode: str | None = None) -> None:
    columns = ", ".join(to.select_list(rows))
    key = "spark.sql.sources.partitionOverwriteMode"
    settings = {key: mode} if mode and (to.engine.setting(key) or "static").lower() != mode else None
    to.engine.sql(f"INSERT {verb} {to.sql} BY NAME SELECT {columns} FROM {view('rows')}", {"rows": rows}, settings)
