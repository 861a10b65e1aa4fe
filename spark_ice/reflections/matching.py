"""Translates one aggregation's expressions into those over a reflection, or says what stands in the way."""

from __future__ import annotations

import re

from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Expr, Subplan
from spark_ice.names import display
from spark_ice.reflections.analyzed import AnalyzedDefinition
from spark_ice.reflections.definition import FUNCTIONS
from spark_ice.reflections.rollups import Answer

# These give the same answer over each distinct value as over every row, so they can run on dimensions as they are.
_BLIND_TO_REPEATS = ("Min", "Max", "HyperLogLogPlusPlus", "BitAndAgg", "BitOrAgg")
_WITH_DISTINCT = ("Count", "Sum", "Average")
# Grouping turns -0.0 into 0.0, so a floating-point dimension serves only where the two can't be told apart.
_BLIND_TO_SIGNED_ZERO = (
    *("EqualTo", "EqualNullSafe", "LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"),
    *("IsNull", "IsNotNull", "IsNaN", "Count"),
)


class NoFit(Exception):
    """The reflection can't answer the aggregation. The message says why."""


class Translation:
    """`expressions` reads the reflection's columns. `answers` are the stored measures that it relies on."""

    def __init__(self, analyzed: AnalyzedDefinition, block: Block, original: Expr) -> None:
        """`original` are the block's expressions, over the columns that the definition was analyzed on."""
        self._analyzed = analyzed
        self._swaps = analyzed.plain_swaps
        self.answers: list[Answer] = []
        self._in_seconds: list[Expr] = []
        self._plain, known = analyzed.plain, analyzed.known
        if extra := block.set_columns:
            self._plain = original.catalyst.column_set([*analyzed.plain_columns, *extra])
            known = original.catalyst.column_set([*analyzed.known_columns, *extra])
        if not original.reads_only(known):
            missing = sorted(map(display, original.columns_beyond(known)))
            raise NoFit(f"it has no dimension or measure on {', '.join(missing)}")
        for part in original.children:
            if not self._is_ready(part):
                for item in part.children:
                    self._visit(item, floats=True)
        self.expressions = original.swapped(self._swaps)

    def require_fit(self, scan: Subplan) -> None:
        """Before 1970 `unix_timestamp` rounds up, and so a day's last second counts as of the next. It reads rows."""
        if any(self._analyzed.has_days_before_1970(scan, start) for start in self._in_seconds):
            raise NoFit("it has days before 1970, where unix_timestamp may put a time into the next day")

    def _is_ready(self, item: Expr) -> bool:
        return not item.has_aggregate and item.reads_only(self._plain)

    def _visit(self, item: Expr, *, floats: bool = False) -> None:
        """Notes the replacements that `item` needs."""
        if item.kind == "AggregateExpression":
            self._aggregate(item)
            return
        if not item.has_aggregate:
            if item.reads_only(self._plain):
                return
            if (found := self._analyzed.dimension(item)) is not None:
                if found.type in ("float", "double") and not floats:
                    raise NoFit(f"{item} is a floating-point dimension, which can only be grouped by or compared")
                self._swaps = self._swaps.plus(item, found)
                return
            if (by_day := self._analyzed.days.translate(item)) is not None:
                self._swaps = self._swaps.plus(item, by_day)
                self._in_seconds += by_day.columns if item.kind == "FromUnixTime" else []
                return
            if item.kind == "AttributeReference":
                raise NoFit(self._analyzed.days.explain(item) or f"{item} is not one of its dimensions")
        widens = floats and item.kind == "Cast" and item.type == "double"
        for child in item.children:
            self._visit(child, floats=widens or item.kind in _BLIND_TO_SIGNED_ZERO)

    def _aggregate(self, item: Expr) -> None:
        function, *conditions = item.children
        for condition in conditions:
            self._visit(condition)
        if item.is_distinct and function.kind not in _BLIND_TO_REPEATS:
            if function.kind not in _WITH_DISTINCT:
                raise NoFit(f"{item} can't be computed from groups")
            self._visit(function)
        elif (merged := self._measure(function, conditions)) is not None or (
            function.function == "sum" and (merged := self._other_sum(function, conditions)) is not None
        ):
            self._swaps = self._swaps.plus(item, merged)
        elif function.kind in _BLIND_TO_REPEATS:
            try:
                self._visit(function)
            except NoFit:
                raise NoFit(f"it has no measure {function}") from None
        else:
            raise NoFit(f"it has no measure {function}")

    def _measure(self, function: Expr, conditions: list[Expr]) -> Expr | None:
        name = "avg" if function.function == "mean" else function.function
        if name not in FUNCTIONS or len(function.children) != 1:
            return None
        if name == "approx_count_distinct" and not function.has_default_precision:
            return None
        argument = function.children[0]
        merged = self._merged(name, argument)
        if merged is None and (guarded := _guarded(argument)) and self._is_over_dimensions(guarded[0]):
            merged, conditions = self._merged(name, guarded[1]), [*conditions, guarded[0]]
            if merged is None:
                conditions.pop()
        if merged is None and name == "count" and self._is_over_dimensions(argument):
            merged, conditions = self._analyzed.rows, [*conditions, argument.not_null()]
        return None if merged is None else _limited(merged, conditions)

    def _other_sum(self, function: Expr, conditions: list[Expr]) -> Expr | None:
        """That of a small whole number from dimensions, or of `CASE WHEN condition THEN measure ELSE 0 END`."""
        argument, analyzed = function.children[0], self._analyzed
        if argument.type in ("tinyint", "smallint", "int") and self._is_over_dimensions(argument, floats=False):
            return _limited(argument.summed(analyzed.weight), conditions)
        if argument.kind not in ("If", "CaseWhen") or len(argument.children) != 3:
            return None
        test, value, otherwise = argument.children
        is_zero = re.fullmatch(r"0(\.0*)?", otherwise.constant or "") and otherwise.bare.type != "string"
        if not (is_zero and self._is_over_dimensions(test)):
            return None
        total = self._merged("sum", value)
        if (
            total is None
            and value.kind == "Cast"
            and value.type.startswith(("decimal", "bigint"))
            and value.is_upcast()
        ):
            total = self._merged("sum", value.children[0])
        if total is None:
            return None
        others = _limited(analyzed.rows, [*conditions, test.not_true()])
        return _limited(total, [*conditions, test]).widened_to(function).or_zero_if_any(others)

    def _merged(self, name: str, argument: Expr) -> Expr | None:
        if name == "count" and argument.kind in ("Literal", "AttributeReference") and not argument.nullable:
            return self._analyzed.rows
        if (found := self._analyzed.measure(name, argument)) is None:
            return None
        self.answers.append(found[0])
        return found[1]

    def _is_over_dimensions(self, item: Expr, *, floats: bool = True) -> bool:
        try:
            self._visit(item, floats=floats)
        except NoFit:
            return False
        return True


def _limited(merged: Expr, conditions: list[Expr]) -> Expr:
    if not conditions:
        return merged
    return merged.where(conditions[0] if len(conditions) == 1 else conditions[0].both(conditions[1]))


def _guarded(argument: Expr) -> tuple[Expr, Expr] | None:
    """The condition and the value of `CASE WHEN condition THEN value END`, which works like FILTER."""
    if argument.kind not in ("If", "CaseWhen"):
        return None
    condition, value, *rest = argument.children
    return (condition, value) if not rest or (len(rest) == 1 and rest[0].is_null) else None
