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
        elif isinstance(check, ReferenceCheck):
            views[f"other{index}"] = views["table"] if check.other is None else check.other
            pairs = zip(check.other_columns, check.columns, strict=True)
            on = " AND ".join(f"{quote('_ice_other', there)} = {quote('_ice_row', here)}" for there, here in pairs)
            tests = [f"{quote(column)} IS NOT NULL" for column in check.columns]
            tests.append(f"NOT EXISTS (SELECT 1 FROM {view(f'other{index}')} _ice_other WHERE {on})")
            flags.append(f"{' AND '.join(tests)} AS {flag(index)}")
        elif isinstance(check, UniqueCheck):
            # The other side's columns get names of their own, so that users' conditions stay unambiguous.
            alias = f"_ice_keys{index}"
            keys = ", ".join(f"{quote(column)} AS {alias}_{at}" for at, column in enumerate(check.columns))
            on = " AND ".join(f"{quote(column)} = {alias}_{at}" for at, column in enumerate(check.columns))
            repeated = f"SELECT {keys} FROM {view('table')} GROUP BY {quote_all(check.columns)} HAVING count(*) > 1"
            joins.append(f" LEFT JOIN ({repeated}) {alias} ON {on}")
            flags.append(f"{alias}_0 IS NOT NULL AS {flag(index)}")
    return engine.sql(f"SELECT {', '.join(['_ice_row.*', *flags])} FROM {view('rows')} _ice_row{''.join(joins)}", views)
