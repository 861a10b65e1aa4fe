"""Spark's analyzed expressions, as handles that fetch from the JVM only what is asked of them.

Expressions are never turned back into text, which would lose time zones, ANSI modes and the identity of columns.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spark_ice.engine.session import Engine

_CATALYST = "org.apache.spark.sql.catalyst."


class Catalyst:
    """The classes of Spark's planner, and the Scala collections that they take."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.jvm = jvm = engine.jvm
        self.nil = jvm.scala("scala.collection.immutable.Nil")
        self.none = jvm.scala("scala.None")
        self.no_swaps = Swaps(jvm.scala("scala.collection.immutable.Map").empty())
        self._patterns: dict[str, Any] = {}

    def new(self, name: str, *arguments: Any) -> Any:
        return self.jvm.cls(_CATALYST + name)(*arguments)

    def single(self, name: str) -> Any:
        """A Scala `object` of the planner's."""
        return self.jvm.scala(_CATALYST + name)

    def some(self, value: Any) -> Any:
        return self.jvm.cls("scala.Some")(value)

    def seq(self, items: Iterable[Any]) -> Any:
        made = self.nil
        for item in reversed(list(items)):
            made = getattr(made, "$colon$colon")(item)
        return made

    def patterns(self, *names: str) -> Any:
        """For `containsAnyPattern`, which answers for a whole tree from bits that Spark has already computed."""
        key = " ".join(names)
        if key not in self._patterns:
            known = self.single("trees.TreePattern")
            self._patterns[key] = self.seq(known.withName(name) for name in names)
        return self._patterns[key]

    def bundle(self, sequence: Any) -> Any:
        """Several expressions under one parent, so that one call transforms them all. It is never evaluated."""
        return self.new("expressions.Coalesce", sequence)

    def alias(self, value: Any, attribute: Any) -> Any:
        """`value` under the name and identity of `attribute`, so that whatever read that column now reads this."""
        identity = (attribute.name(), attribute.exprId(), attribute.qualifier(), self.some(attribute.metadata()))
        return self.new("expressions.Alias", value, *identity, self.nil)

    def as_nullable_as(self, value: Any, attribute: Any) -> Any:
        """For a value that is known to equal the attribute."""
        if value.nullable() == (nullable := attribute.nullable()):
            return value
        return self.new("expressions.KnownNullable" if nullable else "expressions.KnownNotNull", value)

    def column_set(self, expressions: Iterable[Expr]) -> ColumnSet:
        """The columns that the expressions read, for `Expr.reads_only`."""
        return ColumnSet(self.bundle(self.seq(item.java for item in expressions)).references())


@dataclass(frozen=True, eq=False)
class ColumnSet:
    """Columns by their identity. Outside the engine it is only passed on."""

    java: Any


@dataclass(frozen=True, eq=False)
class Subplan:
    """A part of a logical plan. Outside the engine it is only passed on."""

    java: Any


class Swaps:
    """Replacements of whole subtrees. A Scala Map is a PartialFunction, so Spark's transforms take it as a rule."""

    def __init__(self, java: Any) -> None:
        self.java = java

    def plus(self, old: Expr, new: Expr) -> Swaps:
        return Swaps(self.java.updated(old.java, new.java))


class Index:
    """Finds an expression among known ones by Spark's own test of sameness, to which `a * b` is `b * a`."""

    def __init__(self, catalyst: Catalyst, expressions: Sequence[Expr]) -> None:
        self._positions = catalyst.jvm.cls("java.util.HashMap")()
        for position, item in enumerate(expressions):
            self._positions.putIfAbsent(item.java.canonicalized(), position)

    def find(self, expression: Expr) -> int | None:
        """The position of the first known expression that is the same."""
        position: int | None = self._positions.get(expression.java.canonicalized())
        return position


class Expr:
    def __init__(self, catalyst: Catalyst, java: Any) -> None:
        self.catalyst = catalyst
        self.java = java

    def __str__(self) -> str:
        text = re.sub(r"`?_ice_\w+`?\.", "", str(self.java.sql()))
        return text if len(text) <= 120 else text[:117] + "..."

    @cached_property
    def kind(self) -> str:
        """The name of Spark's class, such as `Cast`."""
        return str(self.java.nodeName())

    @cached_property
    def children(self) -> list[Expr]:
        return [self._wrap(child) for child in self.catalyst.jvm.items(self.java.children())]

    @cached_property
    def conjuncts(self) -> list[Expr]:
        return [part for child in self.children for part in child.conjuncts] if self.kind == "And" else [self]

    @cached_property
    def identity(self) -> int:
        """Of a column."""
        return int(self.java.exprId().id())

    @property
    def name(self) -> str:
        """Of a column."""
        return str(self.java.name())

    @property
    def sql(self) -> str:
        return str(self.java.sql())

    @property
    def bare(self) -> Expr:
        """Without the casts around it."""
        return self.children[0].bare if self.kind == "Cast" else self

    def renamed(self, name: str) -> Expr:
        """Of a column."""
        return self._wrap(self.java.withName(name).withQualifier(self.catalyst.nil))

    @property
    def columns(self) -> list[Expr]:
        """Those that it reads."""
        return [self._wrap(column) for column in self.catalyst.jvm.items(self.java.references().toSeq())]

    @property
    def constant(self) -> str | None:
        """The value as text, if it is a number or a string under any casts."""
        if self.kind == "Cast":
            return self.children[0].constant
        return str(self.java.toString()) if self.kind == "Literal" and not self.is_null else None

    @cached_property
    def type(self) -> str:
        return str(self.java.dataType().catalogString())

    @cached_property
    def function(self) -> str:
        """The SQL name, which tells `try_sum` from `sum` where the class does not."""
        return str(self.java.prettyName())

    @property
    def nullable(self) -> bool:
        return bool(self.java.nullable())

    @property
    def zone(self) -> str:
        """The time zone of a cast or a date function."""
        return str(self.java.timeZoneId().get())

    @property
    def text(self) -> str | None:
        """The value of a string literal."""
        return str(self.java.toString()) if self.kind == "Literal" and self.type == "string" else None

    @cached_property
    def has_aggregate(self) -> bool:
        return bool(self.java.containsAnyPattern(self.catalyst.patterns("AGGREGATE_EXPRESSION")))

    @cached_property
    def is_distinct(self) -> bool:
        """Of an `AggregateExpression`, whose children are the function and perhaps a FILTER condition."""
        return bool(self.java.isDistinct())

    @property
    def has_default_precision(self) -> bool:
        """Of `approx_count_distinct`."""
        return bool(self.java.relativeSD() == 0.05)

    def reads_only(self, columns: ColumnSet) -> bool:
        return bool(self.java.references().subsetOf(columns.java))

    def columns_beyond(self, columns: ColumnSet) -> list[str]:
        beyond = getattr(self.java.references(), "$minus$minus")(columns.java)
        return [column.name() for column in self.catalyst.jvm.items(beyond.toSeq())]

    def swapped(self, swaps: Swaps) -> Expr:
        return self._wrap(self.java.transformDown(swaps.java))

    def replacing(self, old: Expr, new: Expr) -> Expr:
        return self.swapped(self.catalyst.no_swaps.plus(old, new))

    def with_nullable(self, nullable: bool) -> Expr:
        """Of a column."""
        return self._wrap(self.java.withNullability(nullable))

    def cast_like(self, other: Expr, zone: str) -> Expr:
        return self._new("Cast", self.java, other.java.dataType(), self.catalyst.some(zone))

    def widened_to(self, other: Expr) -> Expr:
        """A number as one of the other's type."""
        return self._new("Cast", self.java, other.java.dataType(), self.catalyst.some("UTC"))

    def is_upcast(self) -> bool:
        """Of a cast: whether it keeps every value."""
        return bool(
            self.catalyst.single("expressions.Cast").canUpCast(self.java.child().dataType(), self.java.dataType())
        )

    def summed(self, weight: Expr) -> Expr:
        """The sum of a small whole number, with each row counted `weight` times."""
        product = self._new("Multiply", self.widened_to(weight).java, weight.java).java
        return self._wrap(self.catalyst.new("expressions.aggregate.Sum", product).toAggregateExpression())

    def or_zero_if_any(self, rows: Expr) -> Expr:
        """A sum, to which a count of `rows` each add 0."""
        zero = self.catalyst.single("expressions.Literal").default(self.java.dataType())
        some = self._new(
            "GreaterThan", rows.java, self.catalyst.single("expressions.Literal").default(rows.java.dataType())
        )
        return self._new("Coalesce", self.catalyst.seq([self.java, self._new("If", some.java, zero, self._null).java]))

    @property
    def _null(self) -> Any:
        return self.catalyst.new("expressions.Literal", None, self.java.dataType())

    def not_true(self) -> Expr:
        true = self.catalyst.single("expressions.Literal").TrueLiteral()
        return self._new("Not", self._new("EqualNullSafe", self.java, true).java)

    def not_null(self) -> Expr:
        return self._new("IsNotNull", self.java)

    def both(self, other: Expr) -> Expr:
        """Like AND, but `other` is evaluated only where this is true."""
        return self._new("If", self.java, other.java, self.catalyst.single("expressions.Literal").FalseLiteral())

    def where(self, condition: Expr) -> Expr:
        """This, with every aggregate in it limited to the rows that meet the condition."""
        swaps = self.catalyst.no_swaps
        for found in self.aggregates:
            java, identity = found.java, self.catalyst.single("expressions.NamedExpression").newExprId()
            # Each instance of a function owns a buffer; two aggregates that shared one would mix up their results.
            function = java.aggregateFunction().clone()
            limited = java.copy(function, java.mode(), False, self.catalyst.some(condition.java), identity)
            swaps = swaps.plus(found, self._wrap(limited))
        return self.swapped(swaps)

    @cached_property
    def aggregates(self) -> list[Expr]:
        if self.kind == "AggregateExpression":
            return [self]
        return [found for child in self.children for found in child.aggregates]

    def finished(self, total: Expr, count: Expr) -> Expr:
        """Of an `Average`: Spark's own last step, with its rounding, applied to a total and a count."""
        swaps = self.catalyst.no_swaps.plus(self._wrap(self.java.sum()), total).plus(
            self._wrap(self.java.count()), count
        )
        return self._wrap(self.java.evaluateExpression()).swapped(swaps)

    def is_constant_equal_to(self, other: Expr) -> bool:
        same = self._new("EqualTo", self.java, other.java).java
        # current_date() and its like claim to be constants, but have no value until the optimizer gives them one.
        if not same.foldable() or same.containsAnyPattern(self.catalyst.patterns("CURRENT_LIKE")):
            return False
        return same.eval(None) is True

    @property
    def is_null(self) -> bool:
        """Whether this is the constant NULL, of any type."""
        if self.kind == "Cast":
            return self.children[0].is_null
        return self.kind == "Literal" and self.java.value() is None

    def _new(self, name: str, *arguments: Any) -> Expr:
        return self._wrap(self.catalyst.new("expressions." + name, *arguments))

    def _wrap(self, java: Any) -> Expr:
        return Expr(self.catalyst, java)


def days_are_unbroken(catalyst: Catalyst, zone: str) -> bool:
    """Whether each day of the zone is one stretch of time. Newfoundland's clocks once went from 00:01 to 23:01."""
    rules = catalyst.single("util.DateTimeUtils").getZoneId(zone).getRules()
    changes = re.findall(r"Overlap at \S+T(\d\d:\d\d(?::\d\d)?)(\S+) to ([^\]]+)", rules.getTransitions().toString())
    return not any(0 < _seconds(clock) < _seconds(before) - _seconds(after) for clock, before, after in changes)


def _seconds(clock: str) -> int:
    parts = [int(part) for part in re.findall(r"\d+", clock)]
    size = sum(part * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))
    return -size if clock.startswith("-") else size
