"""What the verdicts of some checks depend on besides the new rows, from their analyzed plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spark_ice.audits.flags import flagged
from spark_ice.audits.model import BatchCheck, Check, MeasureCheck, ReferenceCheck, RowCheck, UniqueCheck
from spark_ice.engine.catalyst.inputs import Inputs
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.names import quote


@dataclass(frozen=True)
class Dependence:
    on_table: bool
    on_others: bool

    @classmethod
    def of(cls, engine: Engine, table: LoadedTable, checks: Sequence[Check]) -> Dependence:
        if not checks:
            return cls(False, False)
        # The new rows are stood in for by one that comes from no table, so each table in a plan is the check's own.
        nulls = (f"CAST(NULL AS {type_sql(field.dataType)}) AS {quote(field.name)}" for field in spark_schema(table))
        row = engine.sql(f"SELECT {', '.join(nulls)}")
        by_row = {at: check for at, check in enumerate(checks) if isinstance(check, RowCheck | ReferenceCheck)}
        plans = [flagged(engine, row, by_row)]
        for check in checks:
            if isinstance(check, MeasureCheck):
                plans.append(engine.sql(f"SELECT {check.aggregate} FROM {view('rows')}", {"rows": row}))
            elif isinstance(check, BatchCheck) and check.plan:
                plans.append(check.plan(row))
        inputs = [Inputs.of(engine, plan, table) for plan in plans]
        on_table = any(map(_is_given_the_table, checks)) or any(found.branches for found in inputs)
        return cls(on_table, any(found.reads_elsewhere for found in inputs))


def _is_given_the_table(check: Check) -> bool:
    if isinstance(check, ReferenceCheck):
        return check.other is None
    return isinstance(check, UniqueCheck) or (isinstance(check, BatchCheck) and check.reads_table)
