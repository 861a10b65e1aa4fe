"""Puts a Column into the kit's SQL: as text where that is proved to be the same, and else as the expression itself."""

from __future__ import annotations

import uuid
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame

from spark_ice.engine.catalyst.trees import swaps
from spark_ice.engine.failures import raise_sql, translated
from spark_ice.engine.resources import Recent
from spark_ice.engine.session import Engine, view
from spark_ice.errors import QueryError, UsageError
from spark_ice.names import expression, literal, quote

_CATALYST = "org.apache.spark.sql.catalyst."
_MOST_HELD = 1000
# For all engines together, since some last for one call. A stage whose expression was let go refuses to run again.
_held: Recent[str, tuple[Any, Any]] = Recent(_MOST_HELD)


def as_sql(engine: Engine, rows: DataFrame, value: str | Column) -> str:
    """A condition or a value, given as text or as a Column over `rows`, as text.

    Spark's own text for an expression loses aliases, options and more. So unless it resolves to the same expression
    again, the text calls a temporary function that stands for the Column. `facts` never takes that for row-only, so
    no step with it is stored.
    """
    if not isinstance(value, Column):
        return value
    with translated():
        rows = engine.adopt(rows)
        if (tree := _selected(engine, rows.select(value.alias("value")))) is None:
            raise UsageError(
                f"{value} aggregates rows, looks at a window of them or makes several, so it gives no value for one"
                " row. Nothing was changed. Add it to the rows with withColumn first, or use a merge."
            )
        leaves = engine.jvm.items(tree.references().toSeq())
    return _proved_text(engine, rows, tree, leaves) or _hold(engine, tree, leaves)


def _selected(engine: Engine, projected: DataFrame) -> Any:
    """The one expression of a plain projection; None for any other plan."""
    plan = projected._jdf.queryExecution().analyzed()
    named = plan.expressions().head() if plan.nodeName() == "Project" else None
    return named.child() if named is not None and named.nodeName() == "Alias" else None


def _proved_text(engine: Engine, rows: DataFrame, tree: Any, leaves: list[Any]) -> str | None:
    with suppress(UsageError, QueryError), translated():
        nil = engine.jvm.scala("scala.collection.immutable.Nil")
        text = str(tree.transformUp(swaps(engine.jvm, [(leaf, leaf.withQualifier(nil)) for leaf in leaves])).sql())
        engine.require_same_reading(text)
        again = _selected(engine, engine.sql(f"SELECT {expression(text)} AS value FROM {view('rows')}", {"rows": rows}))
        if again is not None and again.semanticEquals(tree) and again.dataType().equals(tree.dataType()):
            return text
    return None


def _hold(engine: Engine, tree: Any, leaves: list[Any]) -> str:
    name, jvm = f"_ice_column_{uuid.uuid4().hex}", engine.jvm
    with translated():
        free = tree.transformUp(swaps(jvm, [(leaf, _by_name(engine, leaf)) for leaf in leaves]))
        registry = engine.session_state.functionRegistry()
        builder = jvm.scala("scala.collection.immutable.Map").empty().withDefaultValue(free)  # a constant function
        registry.createOrReplaceTempFunction(name, builder, "scala_udf")
        if oldest := _held.put(name, (registry, jvm.cls(_CATALYST + "FunctionIdentifier")(name))):
            with suppress(Py4JError, ConnectionError):  # it may be of a JVM that has ended
                oldest[0].dropFunction(oldest[1])
    return f"{name}()"


def _by_name(engine: Engine, leaf: Any) -> Any:
    """The column, failing if its type has changed: a resolved expression reads a struct's fields by their position."""
    name, then = leaf.name(), leaf.dataType().catalogString()
    now, made = f"typeof({quote(name)})", literal(f"A Column was made for {name!r} as {then}, but that is now ")
    refusal = raise_sql(UsageError, made, now, literal(". Nothing was written. Write with that Column again."))
    return engine.parsed("parseExpression", f"IF({now} = {literal(then)}, {quote(name)}, {refusal})")
