"""What the statistics in manifests prove about files without opening them."""

from __future__ import annotations

import datetime as dt
import decimal
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import Comparison

_MOST_FILES = 2000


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
        return format(decimal.Decimal(str(bound)), "f")
    return None


def _all_rows(files: Comparison, column: str, condition: Any) -> bool:
    added = files.data_files[1]
    if "." in column or added.size() > _MOST_FILES:  # Iceberg would take a dotted name for a nested field
        return False
    with translated():
        evaluator = files.jvm.iceberg("expressions.StrictMetricsEvaluator")(files.table.metadata.schema(), condition)
        return all(evaluator.eval(file) for file in files.jvm.objects(added))
