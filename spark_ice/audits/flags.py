"""Marks each row with the row-level checks that it violates."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import DataFrame

from spark_ice.audits.model import Check, ReferenceCheck, RowCheck, UniqueCheck
from spark_ice.engine.session import Engine, view
from spark_ice.names import quote, quote_all


def flag(index: int) -> str:
    return f"_ice_bad{index}"


def flagged(engine: Engine, rows: DataFrame, checks: Mapping[int, Check], table: DataFrame | None = None) -> DataFrame:
    """The rows, with a boolean column `flag(index)` for each check.

    `table` is all rows, these included, or at least all that share a key with them; None if there are no others.
    """
    views, flags, joins = {"rows": rows, "table": rows if table is None else table}, [], []
    for index, check in checks.items():
        if isinstance(check, RowCheck):
            flags.append(f"coalesce({check.violation}, false) AS {flag(index)}")
        elif isinstance(check, ReferenceCheck | UniqueCheck):
            found, alias = f"_ice_found{index}", f"_ice_keys{index}"
            if isinstance(check, UniqueCheck):
                there, source, having, violation = (
                    check.columns,
                    "table",
                    " HAVING count(*) > 1",
                    f"{found} IS NOT NULL",
                )
            else:
                there, source, having = check.other_columns, f"other{index}", ""
                views[source] = views["table"] if check.other is None else check.other
                violation = " AND ".join([f"{found} IS NULL", *(f"{quote(c)} IS NOT NULL" for c in check.columns)])
            # The other side's columns get names of their own, so that users' conditions stay unambiguous.
            keys = "".join(f"{quote(column)} AS {alias}_{at}, " for at, column in enumerate(there))
            on = " AND ".join(f"{quote(column)} = {alias}_{at}" for at, column in enumerate(check.columns))
            grouped = f"SELECT {keys}true AS {found} FROM {view(source)} GROUP BY {quote_all(there)}{having}"
            joins.append(f" LEFT JOIN ({grouped}) {alias} ON {on}")
            flags.append(f"{violation} AS {flag(index)}")
    return engine.sql(f"SELECT {', '.join(['_ice_row.*', *flags])} FROM {view('rows')} _ice_row{''.join(joins)}", views)
