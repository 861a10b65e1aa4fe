"""Makes a user's filter mean on a table what it means to Spark on the rows.

Left alone, Spark hands the filter to Iceberg, which skips files by it and may judge whole files without Spark. But to
Iceberg a null is less than 5 and differs from it, and `ordering` tells which bounds can't be trusted.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.failures import translated
from spark_ice.engine.ordering import LEAST_IN_ORDER, is_one_per_file, may_bound, orders_alike, transforms
from spark_ice.engine.rowsql import between, decoded
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.fields import Field, shape
from spark_ice.iceberg.state import TableState
from spark_ice.names import quote

_ORDERS = {"LessThan": "<", "LessThanOrEqual": "<=", "GreaterThan": ">", "GreaterThanOrEqual": ">="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_SEPARATOR = "\x1f\x1e"


@dataclass(frozen=True)
class _Safe:
    """SQL that Iceberg may see. It holds for every wanted row; if `is_exact`, for no other, in Iceberg's eyes too."""

    sql: str = "true"
    is_exact: bool = False


def exact_filter(
    engine: Engine, table: TableState, rows: DataFrame, where: str, columns: Mapping[str, Field] | None = None
) -> str:
    """The condition in a form of which Iceberg sees only what is safe. `columns` are those of `rows`, if renamed."""
    condition = checked(engine, where)
    projected = engine.sql(f"SELECT {condition} AS _ice_keeps FROM {view('rows')}", {"rows": rows})
    named = {field["name"]: field for field in table.fields} if columns is None else columns
    with translated():
        execution: Any = projected._jdf.queryExecution()
        subquery = engine.jvm.cls("org.apache.spark.sql.catalyst.trees.TreePattern").PLAN_EXPRESSION()
        if projected.schema[0].dataType != T.BooleanType() or execution.analyzed().containsPattern(subquery):
            return condition  # Spark refuses the one, and can make a join of the other only as it stands
        plan = execution.optimizedPlan()  # with its constants worked out
        parts = _SafeParts(table, named, rows.schema)
        safe = parts.of(plan.expressions().head().child(), True) if plan.nodeName() == "Project" else _Safe()
    return safe.sql if safe.is_exact else f"{safe.sql} AND array_contains(array({condition}), true)"


class _SafeParts:
    def __init__(self, table: TableState, columns: Mapping[str, Field], schema: T.StructType) -> None:
        self._table = table
        self._columns = {field["name"]: (quote(name), field, schema[name].dataType) for name, field in columns.items()}

    def of(self, node: Any, wanted: bool) -> _Safe:
        """For the rows on which the expression is `wanted`, and so not null."""
        name, children = node.nodeName(), Jvm.items(node.children())
        if name == "Literal":
            return _Safe("true" if node.value() is wanted else "false", True)
        if name == "Not":
            return self.of(children[0], not wanted)
        if name in ("And", "Or"):
            left, right = (self.of(child, wanted) for child in children)
            word = "AND" if (name == "And") == wanted else "OR"
            return _Safe(f"({left.sql} {word} {right.sql})", left.is_exact and right.is_exact)
        if name == "AttributeReference":
            return self._test("EqualTo", node, ["true"], wanted)
        operator = _ORDERS.get(name, name)
        if name in (*_ORDERS, "EqualTo", "EqualNullSafe") and children[0].nodeName() == "Literal":
            operator, children = _MIRRORED.get(operator, operator), children[::-1]
        if name not in (*_ORDERS, "EqualTo", "EqualNullSafe", "In", "InSet", "StartsWith", "IsNull", "IsNotNull"):
            return _Safe()
        values = _set_values(node.hset()) if name == "InSet" else _literal_values(children[1:])
        return _Safe() if values is None else self._test(operator, children[0], values, wanted)

    def _test(self, operator: str, subject: Any, values: Sequence[str], wanted: bool) -> _Safe:
        if subject.nodeName() != "AttributeReference" or (name := subject.name()) not in self._columns:
            return _Safe()
        column, field, kind = self._columns[name]
        if operator in ("IsNull", "IsNotNull"):
            is_plain = shape(field) not in ("struct", "list", "map", "variant") and "initial-default" not in field
            test = f"{column} IS {'' if (operator == 'IsNull') == wanted else 'NOT '}NULL"
            return _Safe(test, True) if is_plain else _Safe()
        # U+FFFD may stand for bytes that are no UTF-8.
        if not (values and may_bound(field, kind)) or any("\ufffd" in value for value in values):
            return _Safe()
        if operator in _OPPOSITE:
            return self._order(name, operator if wanted else _OPPOSITE[operator], values[0])
        alone = operator != "StartsWith" and is_one_per_file(self._table, field)
        constants = [_constant(value, kind, alone=alone) for value in values]
        if not all(constants):
            texts = sorted(value.encode().hex() for value in values)
            span = between(column, texts[0], texts[-1], kind) if wanted and isinstance(kind, T.StringType) else None
            return _Safe(f"({span or 'true'})")
        if operator == "StartsWith":
            return _Safe(f"startswith({column}, {constants[0]})", True) if wanted else _Safe()
        listed = f"{column} IN ({', '.join(map(str, constants))})"
        nulls = "IS NULL OR" if operator == "EqualNullSafe" else "IS NOT NULL AND"
        return _Safe(listed if wanted else f"({column} {nulls} NOT {listed})", True)

    def _order(self, name: str, operator: str, value: str) -> _Safe:
        column, field, kind = self._columns[name]
        if isinstance(kind, T.BooleanType) or (constant := _constant(value, kind)) is None:
            return _Safe()
        test = f"({column} IS NOT NULL AND {column} {operator} {constant})"
        is_truncated = any(made.startswith("truncate") for spec in transforms(self._table, field) for made in spec)
        if not (is_truncated and isinstance(kind, T.IntegralType)):
            return _Safe(test, True)
        if int(value) < LEAST_IN_ORDER:
            return _Safe()
        # The least numbers lie in the highest partition.
        return _Safe(test if operator.startswith(">") else f"({test} OR {column} >= {-LEAST_IN_ORDER})")


def _literal_values(nodes: Sequence[Any]) -> list[str] | None:
    """Spark's own form of each constant, as text; None if one is null or no constant."""
    values = [node.value() if node.nodeName() == "Literal" else None for node in nodes]
    return None if any(value is None for value in values) else [str(value) for value in values]


def _set_values(values: Any) -> list[str] | None:
    """The same for a long IN list, in a few calls."""
    texts: list[str] = values.mkString(_SEPARATOR).split(_SEPARATOR)
    return None if values.contains(None) or len(texts) != values.size() else texts


def _constant(value: str, kind: T.DataType, *, alone: bool = False) -> str | None:
    if isinstance(kind, T.StringType):
        value = value.encode().hex()
    elif isinstance(kind, T.TimestampNTZType):
        if not orders_alike(value, kind):
            return None
        value = str(dt.datetime.fromisoformat("1970-01-01") + dt.timedelta(microseconds=int(value)))
    return decoded(value, kind, alone=alone)
