"""A pandas DataFrame as a Spark one. `createDataFrame` would store a missing string as the text "NaN"."""

from __future__ import annotations

import sys
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from spark_ice.engine.failures import translated
from spark_ice.errors import DataError, UsageError


class PandasFrame(Protocol):
    """A `pandas.DataFrame`. Its missing values, NaN among them, are nulls, and a named index is a column."""

    @property
    def iloc(self) -> object:
        """What tells it from other frames."""


Rows = DataFrame | PandasFrame


def is_pandas(rows: object) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def from_pandas(spark: SparkSession, frame: Any) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema  # it is slow to import

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=named) if named else frame
    names = list(frame.columns)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise UsageError(f"The columns of a pandas DataFrame need names, each a string of its own, not {names!r}.")
    table = pa.table([_column(name, frame[name]) for name in names], names=names)
    with translated():
        schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
        return spark.createDataFrame(table.to_pylist() if spark.version.startswith("3.") else table, schema)


def _column(name: str, values: Any) -> Any:
    try:
        array = pa.array(values, from_pandas=True)
        return array.cast(_storable(array.type))
    except (pa.ArrowException, OverflowError) as failure:
        message = (
            f"The pandas column {name!r} can't be stored as it is. Nothing was written. Convert it first: {failure}"
        )
        raise DataError(message, column=name) from None


def _storable(kind: Any) -> Any:
    """The nearest type that Spark has. Arrow's cast to it fails where a value would change."""
    if pa.types.is_dictionary(kind):
        return _storable(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storable(field.type)) for field in kind])
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary(), pa.float16(): pa.float32()}.get(kind, kind)
