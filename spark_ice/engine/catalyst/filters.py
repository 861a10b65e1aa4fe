"""Makes a user's filter mean on a table what it means to Spark on the rows.

Left alone, Spark hands the filter to Iceberg, which skips files by it and may judge whole files without Spark. But to
Iceberg a null is less than 5 and differs from it, and `ordering` tells which bounds can't be trusted.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.catalyst.conditions import Condition, and_parts, columns_in
from spark_ice.engine.catalyst.row_only import Node
from spark_ice.engine.catalyst.trees import has_subquery, kinds, swaps
from spark_ice.engine.failures import translated
from spark_ice.engine.ordering import LEAST_IN_ORDER, is_one_per_file, may_bound, orders_alike, transforms
from spark_ice.engine.rowsql import between, decoded
from spark_ice.engine.session import Engine, Views, view
from spark_ice.iceberg.fields import Field, shape
from spark_ice.iceberg.state import TableState
from spark_ice.names import expression, quote, split

_ORDERS = {"LessThan": "<", "LessThanOrEqual": "<=", "GreaterThan": ">", "GreaterThanOrEqual": ">="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_REFERENCES = (
    "UnresolvedAttribute",
    "UnresolvedNamedLambdaVariable",
    "UnresolvedStar",
    "ExpressionWithUnresolvedIdentifier",
)
_KEYS = ("UnresolvedAttribute", "EqualTo", "IsNull", "And", "Or")
_HIDING = "array_contains(array("
_CASE_SENSITIVE = "spark.sql.caseSensitive"
_CLOCKS = {"current_date", "current_timestamp"}  # without brackets, these are parsed as columns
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
    checked(engine, where)
    parts = _SafeParts(table, columns, rows.schema)
    with translated():
        return _Guard(engine, parts, view("rows"), {"rows": rows}).where(where)


def skipping(table: TableState, schema: T.StructType, condition: Any) -> str:
    """SQL that Iceberg may see, and that holds wherever an optimized condition over the table's columns does."""
    return _SafeParts(table, None, schema).of(condition, True).sql


def exact_statements(engine: Engine, table: TableState, schema: T.StructType, target: str, text: str) -> list[str]:
    """A statement that writes to `target`, with the same done to its WHERE, or to the ON of a MERGE.

    Iceberg alone judges a REPLACE WHERE. One that it can't be trusted with becomes a DELETE and an INSERT.
    """
    with translated():
        if (found := Condition.of(engine, text)) is None:
            return [text]
        name = target if found.alias is None else quote(found.alias)
        source = target if found.alias is None else f"{target} AS {name}"
        is_replace = found.kind == "OverwriteByExpression"
        guard = _Guard(engine, _SafeParts(table, None, schema, "" if is_replace else f"{name}."), source, {})
        condition = text[found.start : found.end]
        exact = guard.on(condition, split(name)) if found.kind == "MergeIntoTable" else guard.where(condition)
    if is_replace and _HIDING in exact:
        return [f"DELETE FROM {target} WHERE {exact}", f"{text[: found.clause]} {text[found.end :]}"]
    return [f"{text[: found.start]} {exact} {text[found.end :]}"]


@dataclass(frozen=True)
class _Guard:
    """`source` is the SQL for the rows that the conditions are about."""

    engine: Engine
    parts: _SafeParts
    source: str
    views: Views

    def where(self, text: str) -> str:
        jvm = self.engine.jvm
        if not has_subquery(jvm, self.engine.parsed("parseExpression", text)):
            return self._exact([text])
        plain, others = [], []
        for part, parsed in and_parts(self.engine, text):
            if not has_subquery(jvm, parsed):
                plain.append(part)
            else:  # Spark makes its best join of IN and EXISTS only as they stand, and Iceberg sees nothing of a join
                is_join = next(kind for kind in kinds(jvm, parsed) if kind != "Not") in ("InSubquery", "Exists")
                others.append(expression(part) if is_join else _hidden(expression(part)))
        return " AND ".join([self._exact(plain), *others])

    def on(self, text: str, target: Sequence[str]) -> str:
        """Spark hands Iceberg the parts that are about the target alone, and what it can derive from the others."""
        plain, others = [], []
        for part, parsed in and_parts(self.engine, text):
            nodes = list(Node.of(self.engine, parsed).walk())
            names = {node.spelling for node in nodes if node.kind in _REFERENCES}
            own = {name: column for name in names if (column := self._own(name.split(", "), target)) is not None}
            if own and all(name in own or name.lower() in _CLOCKS for name in names):
                plain.append(part)
            elif not own and not any(self._own(name.split(", ")[:1], target) for name in names):
                others.append(expression(part))
            elif not _is_key(nodes):
                others.append(_hidden(expression(part)))
            elif own and all(map(self.parts.takes_any_constant, own.values())):
                others.append(expression(part))
            else:
                others.append(expression(self._with_opaque_source(part, parsed, target)))
        return " AND ".join([*others, self._exact(plain)])

    def _own(self, name: Sequence[str], target: Sequence[str]) -> str | None:
        """The target's column that a name stands for. It is empty for what else lies under the target's name."""
        fold = str if (self.engine.setting(_CASE_SENSITIVE) or "").strip().lower() == "true" else str.lower
        columns, parts = {fold(column): column for column in self.parts.names}, list(map(fold, name))
        for prefix in (list(map(fold, target[at:])) for at in range(len(target))):
            if parts[: len(prefix)] == prefix and (rest := parts[len(prefix) :]):
                return columns.get(", ".join(rest), "")
        return columns.get(", ".join(parts))

    def _with_opaque_source(self, text: str, parsed: Any, target: Sequence[str]) -> str:
        """The same join, across which Spark carries neither a constant of the source nor a filter on it."""
        spans = {(start, end) for name, start, end in columns_in(self.engine, parsed) if not self._own(name, target)}
        for start, end in sorted(spans, reverse=True):
            text = f"{text[:start]} transform(array({text[start:end]}), _ice_same -> _ice_same)[0] {text[end:]}"
        return text

    def _exact(self, texts: Sequence[str]) -> str:
        if not (condition := " AND ".join(map(expression, texts))):
            return "true"
        projected = self.engine.sql(f"SELECT {condition} AS _ice_keeps FROM {self.source}", self.views)
        if projected.schema[0].dataType != T.BooleanType():
            return condition  # for Spark to refuse
        jvm, plan = self.engine.jvm, projected._jdf.queryExecution().analyzed()
        if hiding := _with_subqueries(jvm, plan.expressions().head()):  # in a Column or a function
            true = self.engine.parsed("parseExpression", "true")
            projected = self.engine.frame(plan.transformExpressionsDown(swaps(jvm, ((part, true) for part in hiding))))
        plan = projected._jdf.queryExecution().optimizedPlan()  # with its constants worked out
        safe = self.parts.of(plan.expressions().head().child(), True) if plan.nodeName() == "Project" else _Safe()
        return safe.sql if safe.is_exact and not hiding else f"{safe.sql} AND {_hidden(condition)}"


def _hidden(condition: str) -> str:
    """True where the condition is, in a form that Spark hands to no source."""
    return f"{_HIDING}{condition}), true)"


def _is_key(nodes: Sequence[Node]) -> bool:
    """Whether Spark joins by this part. It also does by `a = b OR a IS NULL AND b IS NULL`."""
    is_equality = nodes[0].kind in ("EqualTo", "EqualNullSafe") or nodes[0].name == "equal_null"
    return is_equality or all(node.kind in _KEYS for node in nodes)


def _with_subqueries(jvm: Jvm, node: Any) -> list[Any]:
    """Those of the AND-ed parts that have one."""
    if not has_subquery(jvm, node):
        return []
    if node.nodeName() not in ("Alias", "And"):
        return [node]
    return [part for child in jvm.items(node.children()) for part in _with_subqueries(jvm, child)]


class _SafeParts:
    def __init__(
        self, table: TableState, columns: Mapping[str, Field] | None, schema: T.StructType, prefix: str = ""
    ) -> None:
        named = {field["name"]: field for field in table.fields} if columns is None else columns
        self._table = table
        self._columns = {f["name"]: (prefix + quote(name), f, schema[name].dataType) for name, f in named.items()}

    @property
    def names(self) -> Collection[str]:
        return self._columns.keys()

    def takes_any_constant(self, name: str) -> bool:
        """Whether no filter on the column makes Iceberg skip a row that it holds for."""
        if name not in self._columns:
            return False
        _, field, kind = self._columns[name]
        return isinstance(kind, T.NumericType) and may_bound(field, kind) and not self._is_truncated(field)

    def _is_truncated(self, field: Field) -> bool:
        return any(made.startswith("truncate") for spec in transforms(self._table, field) for made in spec)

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
        if wanted and isinstance(kind, T.BooleanType):  # Spark turns `= false` into NOT, which to Iceberg a null is too
            return _Safe(f"({column} IS NOT NULL AND {listed})", True)
        nulls = "IS NULL OR" if operator == "EqualNullSafe" else "IS NOT NULL AND"
        return _Safe(listed if wanted else f"({column} {nulls} NOT {listed})", True)

    def _order(self, name: str, operator: str, value: str) -> _Safe:
        column, field, kind = self._columns[name]
        if isinstance(kind, T.BooleanType) or (constant := _constant(value, kind)) is None:
            return _Safe()
        test = f"({column} IS NOT NULL AND {column} {operator} {constant})"
        if not (self._is_truncated(field) and isinstance(kind, T.IntegralType)):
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
