"""Row audits on a plain DataFrame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame

from spark_ice.audits.auditor import prepare
from spark_ice.audits.batch import Scope
from spark_ice.audits.flags import flag, flagged
from spark_ice.audits.model import Audit, BatchCheck, Check, MeasureCheck, audit_list
from spark_ice.common.options import public
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.names import literal, quote_all

REASONS = "_ice_reasons"


@public
def split(rows: DataFrame, audits: Sequence[Audit]) -> tuple[DataFrame, DataFrame]:
    """The good rows, and the bad ones with the names of the blocking audits they fail in `_ice_reasons`.

    It commits nothing, and both are lazy. If `rows` can differ between two reads, checkpoint it first.
    """
    engine, audits = Engine(rows.sparkSession), audit_list(audits)
    checks = prepare(Scope(engine, rows), audits)
    for audit, check in zip(audits, checks, strict=True):
        if isinstance(check, MeasureCheck | BatchCheck):
            raise UsageError(f"{audit.name} judges a whole batch, so it can't tell good rows from bad ones.")
    blocking = {index: check for index, check in enumerate(checks) if audits[index].blocking}
    return partition(with_reasons(engine, rows, audits, blocking))


def with_reasons(
    engine: Engine,
    rows: DataFrame,
    audits: Sequence[Audit],
    checks: Mapping[int, Check],
    table: DataFrame | None = None,
) -> DataFrame:
    names = ", ".join(["CAST(NULL AS STRING)", *(f"IF({flag(i)}, {literal(audits[i].name)}, NULL)" for i in checks)])
    reasons = f"filter(array({names}), x -> x IS NOT NULL) AS {REASONS}"
    return engine.sql(
        f"SELECT {quote_all(rows.columns)}, {reasons} FROM {view('rows')}",
        {"rows": flagged(engine, rows, checks, table)},
    )


def partition(judged: DataFrame) -> tuple[DataFrame, DataFrame]:
    return judged.where(f"size({REASONS}) = 0").drop(REASONS), judged.where(f"size({REASONS}) > 0")
