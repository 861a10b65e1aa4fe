"""What a reflection would need to answer an aggregation. No value of the query is part of that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Catalyst, Expr
from spark_ice.engine.catalyst.joins import Joins, NotJoins
from spark_ice.names import display

_HARMLESS = ("0", "1", "100")
_WHOLE = {"tinyint", "smallint", "int", "bigint"}
_WITHIN_A_DAY = ("Hour", "Minute", "Second")


@dataclass(frozen=True)
class Shape:
    """`source` is a table, or the FROM clause of a view whose `columns` are these. The rest is as in a statement."""

    source: str
    columns: tuple[str, ...]
    dimensions: tuple[str, ...]
    measures: tuple[str, ...]


class _Unfit(Exception):
    """No reflection would answer it, or only one whose definition has a value of the query."""


def shape_of(catalyst: Catalyst, block: Block) -> Shape | None:
    try:
        joins = Joins(catalyst, block)
        return None if joins.obstacle else _Reader(joins).shape()
    except (NotJoins, _Unfit):
        return None


class _Reader:
    def __init__(self, joins: Joins) -> None:
        self._tables = sorted(joins.tables, key=lambda table: (table.is_optional, str(table.relation.name)))
        listed = [(at, column) for at, table in enumerate(self._tables) for column in table.columns]
        counts = Counter(column.name.lower() for _, column in listed)
        self._own = {column.identity: (at, column.name) for at, column in listed}
        self._names = {
            column.identity: column.name if counts[column.name.lower()] == 1 else f"t{at}_{column.name}"
            for at, column in listed
        }
        columns = [column.renamed(self._names[column.identity]) for table in joins.tables for column in table.columns]
        self._flat = joins.flat(joins.tables, joins.column_swaps(columns))
        self._on = dict(zip(joins.tables, self._flat.on, strict=True))
        self._dimensions: set[str] = set()
        self._measures: set[str] = set()
        self._read: set[int] = set()

    def shape(self) -> Shape:
        links = [condition for condition in self._flat.where if self._link(condition)]
        for item in (*self._flat.filtered_by([]).children, *(one for one in self._flat.where if one not in links)):
            self._visit(item)
        if not (self._dimensions or self._measures):
            raise _Unfit
        items = (
            f"t{self._own[one][0]}.{display(self._own[one][1])} AS {display(self._names[one])}" for one in self._read
        )
        source, is_one = self._source(links), len(self._tables) == 1
        return Shape(
            source,
            () if is_one else tuple(sorted(items)),
            *(tuple(sorted(s)) for s in (self._dimensions, self._measures)),
        )

    def _source(self, links: Sequence[Expr]) -> str:
        if len(self._tables) == 1:
            return str(self._tables[0].relation.name)
        text = ""
        for at, table in enumerate(self._tables):
            conditions = (
                self._on[table] if table.is_optional else [one for one in links if max(self._places(one)) == at]
            )
            if not all(map(self._link, conditions)):
                raise _Unfit
            equalities = sorted(" = ".join(sorted(map(self._qualified, one.children))) for one in conditions)
            join = "" if not at else " LEFT JOIN " if table.is_optional else " JOIN "
            text += f"{join}{table.relation.name} t{at}" + (f" ON {' AND '.join(equalities) or 'true'}" if at else "")
        return text

    def _link(self, condition: Expr) -> bool:
        is_equality = condition.kind == "EqualTo" and all(
            len(side.columns) == 1 and side.bare.kind == "AttributeReference" for side in condition.children
        )
        types = {side.bare.type for side in condition.children} if is_equality else set()
        return is_equality and (len(types) == 1 or types <= _WHOLE) and len(self._places(condition)) == 2

    def _places(self, item: Expr) -> set[int]:
        return {self._own[column.identity][0] for column in item.columns}

    def _qualified(self, side: Expr) -> str:
        at, name = self._own[side.bare.identity]
        return f"t{at}.{display(name)}"

    def _visit(self, item: Expr, *, exact: bool = False) -> None:
        if item.kind == "AggregateExpression":
            self._aggregate(item)
        elif item.kind == "AttributeReference":
            if item.type.startswith(("struct", "array", "map", "variant")):
                raise _Unfit
            if item.identity in self._names:  # and not the id of a grouping set
                self._read.add(item.identity)
                self._dimensions.add(display(item.name) + " BY DAY" * (item.type.startswith("timestamp") and not exact))
        else:
            for child in item.children:
                self._visit(child, exact=exact or item.kind in _WITHIN_A_DAY)

    def _aggregate(self, item: Expr) -> None:
        function, *conditions = item.children
        name, arguments = function.function.replace("mean", "avg"), function.children
        if name not in ("count", "sum", "avg", "min", "max"):
            raise _Unfit
        if name == "sum" and arguments[0].kind in ("If", "CaseWhen") and len(arguments[0].children) <= 3:
            test, value, *rest = arguments[0].children
            if all(one.is_null or one.constant == "0" for one in rest):
                conditions, arguments = [*conditions, test], [value.bare]
        for part in (*conditions, *(arguments if item.is_distinct else ())):
            self._visit(part, exact=item.is_distinct)
        if item.is_distinct or not (columns := arguments[0].columns):
            return
        if len(arguments) > 1 or not _is_without_values(arguments[0]):
            raise _Unfit
        self._read |= {column.identity for column in columns}
        self._measures.add(f"{name}({arguments[0].sql})")


def _is_without_values(item: Expr) -> bool:
    if item.kind == "Literal":
        return item.constant in _HARMLESS and item.type != "string"
    is_plain = item.kind in ("Add", "Subtract", "Multiply", "Divide", "Cast", "AttributeReference", "DateDiff", "Abs")
    return is_plain and all(map(_is_without_values, item.children))
