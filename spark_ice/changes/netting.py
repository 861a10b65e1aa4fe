"""Cancels signed rows against each other."""

from __future__ import annotations

from pyspark.sql import DataFrame

from spark_ice.engine.rowsql import comparable
from spark_ice.engine.session import Engine, view
from spark_ice.names import quote, quote_all

SIGN = "_ice_sign"
_CHUNK = 10_000


def net(engine: Engine, signed: DataFrame) -> DataFrame:
    """Each distinct row once, with the sum of its signs in `SIGN`; rows that cancel out are gone."""
    keys, values = [], []
    for field in signed.schema:
        if field.name != SIGN:
            column = quote(field.name)
            keys.append(comparable(column, field.dataType, in_order=True))
            values.append(column if keys[-1] == column else f"first({column}) AS {column}")
    grouped = f"SELECT {', '.join(values)}, sum({SIGN}) AS {SIGN} FROM {view('signed')} GROUP BY {', '.join(keys)}"
    return engine.sql(f"SELECT * FROM ({grouped}) WHERE {SIGN} <> 0", {"signed": signed})


def expand(engine: Engine, weighted: DataFrame) -> DataFrame:
    """Each row as many times as its weight says, with a sign of +1 or -1."""
    columns = quote_all(name for name in weighted.columns if name != SIGN)
    # Two steps, so that a row with a billion copies needs no array of that length.
    return engine.sql(
        f"SELECT {columns}, IF({SIGN} > 0, 1, -1) AS {SIGN} FROM {view('weighted')}"
        f" LATERAL VIEW explode(sequence(0L, abs({SIGN}) - 1, {_CHUNK}L)) AS _ice_done"
        f" LATERAL VIEW explode(array_repeat(true, CAST(least({_CHUNK}, abs({SIGN}) - _ice_done) AS INT))) AS _ice_n",
        {"weighted": weighted},
    )
