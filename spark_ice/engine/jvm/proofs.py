"""What the statistics in manifests prove about files without opening them."""

from __future__ import annotations

import datetime as dt
import decimal
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import Comparison

_EVALUATOR = "org.apache.iceberg.expressions.StrictMetricsEvaluator"


def no_nulls(files: Comparison, column: str) -> bool:
    """Whether no added file has a null in this top-level column. False means "not proved"."""
    return _all_rows(files, column, files.jvm.iceberg("expressions.Expressions").notNull(column))


def within(files: Comparison, column: str, low: object, high: object) -> bool:
    """Whether every added value lies in the range. Floats are never proved: their bounds leave out NaN."""
    kind = next(str(field["type"]) for field in files.table.state.fields if field["name"] == column)
    expressions = files.jvm.iceberg("expressions.Expressions")
    for compare, bound in ((expressions.greaterThanOrEqual, low), (expressions.lessThanOrEqual, high)):
        if bound is not None:
            value = _exact(kind, bound)
            if value is None or not _all_rows(files, column, compare(column, value)):
                return False
    return True


def _exact(kind: str, bound: object) -> Any:
    """The bound in a form that Iceberg converts to the column's type without rounding; else None."""
    if type(bound) is int and abs(bound) < 2**63 and kind in ("int", "long"):
        return bound
    if type(bound) is dt.date and kind == "date":
        return bound.isoformat()
    if type(bound) in (int, decimal.Decimal) and kind.startswith("decimal"):
        number = decimal.Decimal(str(bound))
        return format(number, "f") if number.is_finite() else None
    return None


def _all_rows(files: Comparison, column: str, condition: Any) -> bool:
    """The loop over the files runs in the JVM, so that any number of them costs the same few calls."""
    if "." in column:  # Iceberg would take a dotted name for a nested field
        return False
    jvm = files.jvm
    with translated():
        evaluator = jvm.cls(_EVALUATOR)(files.table.metadata.schema(), condition)
        method = jvm.hidden(_EVALUATOR, "eval", "org.apache.iceberg.ContentFile")
        handle = jvm.cls("java.lang.invoke.MethodHandles").publicLookup().unreflect(method).bindTo(evaluator)
        predicate = jvm.cls("py4j.reflection.ReflectionUtil").classForName("java.util.function.Predicate")
        unproved = jvm.list_of(files.data_files[1])
        unproved.removeIf(jvm.cls("java.lang.invoke.MethodHandleProxies").asInterfaceInstance(predicate, handle))
        return bool(unproved.isEmpty())
