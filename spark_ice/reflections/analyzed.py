"""A definition as Spark's analyzer sees it: what matching needs, prepared once for all queries."""

from __future__ import annotations

from pyspark.sql import DataFrame

from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Catalyst, Expr, Index, Subplan
from spark_ice.engine.catalyst.plans import Plan, column_of
from spark_ice.engine.session import view
from spark_ice.names import expression
from spark_ice.reflections.days import Days
from spark_ice.reflections.definition import TIME_ZONE, Definition
from spark_ice.reflections.rollups import Answer, Rollups


def as_block(catalyst: Catalyst, definition: Definition, plan: SummaryPlan, source: DataFrame) -> Block:
    """The dimensions and arguments within an aggregation, so that they are folded just as a query's are.

    `source` has the column names that the definition uses.
    """
    counts = ", ".join(f"count({expression(text)})" for text in (*plan.dimensions.values(), *plan.arguments))
    rows = catalyst.engine.sql(f"SELECT {counts} FROM {view('rows')}", {"rows": source}, definition.settings)
    return Plan(catalyst, rows).blocks()[0]


class AnalyzedDefinition:
    """`counted` are the expressions of its `as_block`.

    Its own read stand-ins for the reflection's columns, so it outlives refreshes; `scan` connects the two.
    """

    def __init__(self, catalyst: Catalyst, definition: Definition, plan: SummaryPlan, counted: Expr) -> None:
        self._engine = catalyst.engine
        self._catalyst = catalyst
        self.known_columns = [output.children[0].children[0] for output in counted.children[1].children]
        self.known = catalyst.column_set(self.known_columns)
        dimensions = self.known_columns[: len(plan.dimensions)]
        self._rollups = Rollups(plan, {name: item.type for name, item in zip(plan.dimensions, dimensions, strict=True)})
        inputs = self._engine.sql(self._rollups.stand_ins_sql())
        self._inputs = Plan(catalyst, inputs).outputs()
        self._prepare_dimensions(dimensions, definition.settings[TIME_ZONE])
        self._prepare_measures(dict(zip(plan.arguments, self.known_columns[len(dimensions) :], strict=True)), inputs)

    def dimension(self, item: Expr) -> Expr | None:
        """The reflection's column for a dimension."""
        position = self._dimension_index.find(item)
        return None if position is None else self._dimensions[position]

    def measure(self, function: str, argument: Expr) -> tuple[Answer, Expr] | None:
        """The aggregate over the reflection's rows that equals this one over the table's."""
        return self._measures.get((function, self._argument_index.find(argument)))

    def scan(self, stored: DataFrame, *, samples: bool) -> Subplan:
        """The reflection's rows as a plan that the translated expressions can read."""
        text = self._rollups.scan_sql(view("stored"), stored.columns, samples=samples)
        return Plan(self._catalyst, self._engine.sql(text, {"stored": stored})).posing_as(self._inputs)

    def has_days_before_1970(self, scan: Subplan, start: Expr) -> bool:
        """`start` is the column with each day's first instant. The answer is kept for the last scan."""
        known = self._early.get(start.identity)
        if known is None or known[0] != scan:
            early = column_of(scan, start).toDF("start").where("unix_micros(start) < 0")
            known = self._early[start.identity] = (scan, not early.isEmpty())
        return known[1]

    def _prepare_dimensions(self, dimensions: list[Expr], zone: str) -> None:
        self._dimensions = [
            column.with_nullable(item.nullable) for item, column in zip(dimensions, self._inputs, strict=False)
        ]
        self._dimension_index = Index(self._catalyst, dimensions)
        self.days = Days(self._catalyst, list(zip(dimensions, self._dimensions, strict=True)), zone)
        self._early: dict[int, tuple[Subplan, bool]] = {}
        # Any expression over plain columns carries over as it is, with no need to look inside it.
        self.plain_columns: list[Expr] = []
        self.plain_swaps = self._catalyst.no_swaps
        for item, column in zip(dimensions, self._dimensions, strict=True):
            if item.kind == "AttributeReference" and item.type not in ("float", "double"):
                self.plain_columns.append(item)
                self.plain_swaps = self.plain_swaps.plus(item, column)
        self.plain = self._catalyst.column_set(self.plain_columns)

    def _prepare_measures(self, arguments: dict[str, Expr], inputs: DataFrame) -> None:
        texts = [self._rollups.rows, *(part for answer in self._rollups.answers for part in answer.parts)]
        merged = inputs.selectExpr(*(f"{text} AS _ice_merge{at}" for at, text in enumerate(texts)))
        values = iter(Plan(self._catalyst, merged).values())
        self.rows = next(values)
        self.weight = self._inputs[len(self._dimensions)]
        self._argument_index = Index(self._catalyst, list(arguments.values()))
        self._measures: dict[tuple[str, int | None], tuple[Answer, Expr]] = {}
        for answer in self._rollups.answers:
            first, *rest = (next(values) for _ in answer.parts)
            merge = first.children[0].finished(*rest) if rest else first
            self._measures[answer.function, self._argument_index.find(arguments[answer.argument])] = (answer, merge)
