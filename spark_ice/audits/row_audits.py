"""Audits that judge each new row by itself. They share one pass over the rows.

Each takes `severity` ("block" or "warn"), `tolerate` (the share of new rows that may offend) and a `name`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pyspark.sql import Column
from pyspark.sql.types import DataType, DoubleType, FloatType

from spark_ice.audits.batch import Scope
from spark_ice.audits.comparisons import exceeds, is_none_of
from spark_ice.audits.model import Audit, RowCheck, Severity, Value, column_list, require_bounds
from spark_ice.common.options import public
from spark_ice.engine.catalyst.analysis import checked, facts
from spark_ice.engine.catalyst.columns import as_sql
from spark_ice.engine.jvm import proofs
from spark_ice.errors import UsageError
from spark_ice.iceberg.terms import column_path
from spark_ice.names import literal, quote


@public
def not_null(
    *columns: str | Sequence[str], severity: Severity = "block", tolerate: float = 0.0, name: str | None = None
) -> Audit:
    """No new row has a null in any of these columns. A dotted name is a field of a struct."""
    names = column_list("not_null", columns)

    def prepare(scope: Scope) -> RowCheck:
        paths = [_path(scope, column) for column in names]
        violation = " OR ".join(f"{quote(*path)} IS NULL" for path in paths)
        return RowCheck(violation, lambda files: all(len(p) == 1 and proofs.no_nulls(files, p[0]) for p in paths))

    return Audit("not_null", name or f"not_null({', '.join(names)})", {"columns": names}, prepare, severity, tolerate)


@public
def null_rate(column: str, *, max: float, severity: Severity = "block", name: str | None = None) -> Audit:
    """At most this share of the new rows has a null in the column."""
    return not_null(column, severity=severity, tolerate=max, name=name or f"null_rate({column})")


@public
def accepted_values(
    column: str,
    values: Iterable[Value | None],
    *,
    severity: Severity = "block",
    tolerate: float = 0.0,
    name: str | None = None,
) -> Audit:
    """The column holds only these values."""
    # A null in the list would turn NOT IN into null for every row, and so pass them all.
    listed = [] if isinstance(values, str) else [value for value in values if value is not None]
    if not listed:
        raise UsageError("accepted_values needs a list of one or more values.")

    def prepare(scope: Scope) -> RowCheck:
        path = _path(scope, column)
        return RowCheck(is_none_of(scope.engine, quote(*path), _type(scope, path), listed))

    options = {"column": column, "values": listed}
    return Audit("accepted_values", name or f"accepted_values({column})", options, prepare, severity, tolerate)


@public
def in_range(
    column: str,
    min: Value | None = None,
    max: Value | None = None,
    *,
    severity: Severity = "block",
    tolerate: float = 0.0,
    name: str | None = None,
) -> Audit:
    """The column lies between the bounds, both included. NaN lies in no range."""
    words = require_bounds("in_range", min, max)

    def prepare(scope: Scope) -> RowCheck:
        path = _path(scope, column)
        value, kind = quote(*path), _type(scope, path)
        bounds = (("<", min), (">", max))
        tests = [exceeds(scope.engine, value, kind, sign, b) for sign, b in bounds if b is not None]
        if isinstance(kind, FloatType | DoubleType):
            tests.append(f"isnan({value})")
        return RowCheck(" OR ".join(tests), lambda files: len(path) == 1 and proofs.within(files, path[0], min, max))

    options = {"column": column, "min": min, "max": max}
    return Audit("in_range", name or f"in_range({column}: {words})", options, prepare, severity, tolerate)


@public
def matches(
    column: str, pattern: str, *, severity: Severity = "block", tolerate: float = 0.0, name: str | None = None
) -> Audit:
    """The whole value matches a Java regular expression."""

    def prepare(scope: Scope) -> RowCheck:
        scope.engine.check_pattern(pattern)
        whole = literal(rf"\A(?:{pattern})\z")
        return RowCheck(f"NOT ({quote(*_path(scope, column))} RLIKE {whole})")

    options = {"column": column, "pattern": pattern}
    return Audit("matches", name or f"matches({column})", options, prepare, severity, tolerate)


@public
def holds(
    condition: str | Column, *, severity: Severity = "block", tolerate: float = 0.0, name: str | None = None
) -> Audit:
    """The condition is not false for any new row."""

    def prepare(scope: Scope) -> RowCheck:
        text = as_sql(scope.engine, scope.rows, condition)
        if (kind := facts(scope.engine, scope.rows, [text]).schema[0].dataType.simpleString()) != "boolean":
            raise UsageError(f"The condition is of type {kind}, not boolean.")
        return RowCheck(f"NOT {checked(scope.engine, text)}")

    options = {"condition": condition} if isinstance(condition, str) else None
    return Audit("holds", name or f"holds({condition})", options, prepare, severity, tolerate)


def _path(scope: Scope, column: str) -> tuple[str, ...]:
    path = column_path(column, scope.rows.columns) if "." in column else (column,)
    return (scope.column(path[0]), *path[1:])


def _type(scope: Scope, path: tuple[str, ...]) -> DataType:
    column = facts(scope.engine, scope.rows, [quote(*path)]).schema[0] if path[1:] else scope.rows.schema[path[0]]
    return column.dataType
