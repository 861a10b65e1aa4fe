"""The SQL that merges a reflection's state columns into what Spark's own aggregates give, digit for digit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from spark_ice.derived.measures import ROWS, Argument, average, averages_as_double
from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.names import quote


@dataclass(frozen=True)
class _Input:
    role: Literal["dimension", "state", "sample"]
    column: str
    type: str


@dataclass(frozen=True)
class Answer:
    """One aggregate of the table's rows, as SQL over the stand-ins.

    An average of wide decimals has three parts: an average of that type, whose last step is borrowed, a total and
    a count. `always_known` is false where changes may force a reread of groups.
    """

    function: str
    argument: str
    parts: tuple[str, ...]
    always_known: bool


class Rollups:
    """`dimensions` gives the type of each grouping column. The first stand-ins are theirs, in that order."""

    def __init__(self, plan: SummaryPlan, dimensions: Mapping[str, str]) -> None:
        self._inputs = [_Input("dimension", name, kind) for name, kind in dimensions.items()]
        self._has_dimensions = bool(dimensions)
        self.rows = f"coalesce(sum({self._input('state', ROWS, T.LongType())}), 0L)"
        self.answers: list[Answer] = []
        known = plan.always_known().additives
        for argument in plan.arguments.values():
            if argument.count in plan.additives:
                count = f"sum({self._input('state', argument.count.name, T.LongType())})"
                self.answers.append(Answer("count", argument.sql, (f"coalesce({count}, 0L)",), argument.count in known))
                if argument.sum in plan.additives:
                    self.answers += self._totals(argument, count, always_known=argument.sum in known)
        for kept in plan.kept:
            if (function := kept.measure.function) in ("min", "max"):
                merge = f"{function}({self._input('state', kept.measure.name, kept.argument.type)})"
                self.answers.append(Answer(function, kept.argument.sql, (merge,), False))
        for sketch in plan.sketches.values():
            merge = f"approx_count_distinct({self._input('sample', sketch.sample, sketch.argument.type)})"
            self.answers.append(Answer("approx_count_distinct", sketch.argument.sql, (merge,), False))

    def stand_ins_sql(self) -> str:
        return "SELECT " + ", ".join(
            f"CAST(NULL AS {item.type}) AS _ice_in{at}" for at, item in enumerate(self._inputs)
        )

    def scan_sql(self, table: str, available: Collection[str], *, samples: bool) -> str:
        """With `samples`, a group has a row for each sampled value, and only the first carries its other states."""
        columns = []
        for at, item in enumerate(self._inputs):
            sql = quote(item.column)
            if item.column not in available or (item.role == "sample" and not samples):
                sql = "NULL"
            elif item.role == "sample":
                sql = f"get({sql}, _ice_at)"
            elif item.role == "state" and samples:
                sql = f"IF(_ice_at = 0, {sql}, NULL)"
            elif item.role == "dimension" and item.type in ("float", "double"):
                sql += " + 0F"  # keeps filters from Iceberg's statistics, which don't order NaN as Spark does
            columns.append(f"CAST({sql} AS {item.type}) AS _ice_read{at}")
        if samples:
            sizes = ", ".join(f"size({quote(item.column)})" for item in self._inputs if item.role == "sample")
            table += f" LATERAL VIEW explode(sequence(0, greatest(1, {sizes}) - 1)) AS _ice_at"
        # Without dimensions even an empty table has a row here, which GROUP BY would make a group of.
        return f"SELECT {', '.join(columns)} FROM {table}" + ("" if self._has_dimensions else f" WHERE {ROWS} > 0")

    def _input(self, role: Literal["state", "sample"], column: str, kind: T.DataType) -> str:
        self._inputs.append(_Input(role, column, kind.simpleString()))
        return f"_ice_in{len(self._inputs) - 1}"

    def _totals(self, argument: Argument, count: str, *, always_known: bool) -> list[Answer]:
        kind, stored = argument.type, argument.sum.type
        total = f"sum({self._input('state', argument.sum.name, stored)})"
        result = T.LongType() if isinstance(kind, T.IntegralType) else stored
        summed = f"IF({count} > 0, CAST({total} AS {result.simpleString()}), NULL)"
        if averages_as_double(kind):
            parts: tuple[str, ...] = (f"IF({count} > 0, {average(total, count, kind)}, NULL)",)
        else:
            # Unless the count is 0, Spark takes a null total for an overflow. Over no rows, a sum of counts is null.
            parts = (f"avg(CAST(NULL AS {kind.simpleString()}))", summed, f"coalesce({count}, 0L)")
        return [Answer("sum", argument.sql, (summed,), always_known), Answer("avg", argument.sql, parts, always_known)]
