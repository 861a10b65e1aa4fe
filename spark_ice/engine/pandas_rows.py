"""A pandas DataFrame as a Spark one. `createDataFrame` would store a missing string as the text "NaN"."""

from __future__ import annotations

import datetime as dt
import sys
from itertools import chain
from numbers import Number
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
        objects = values.cat.categories if values.dtype == "category" else values
        if objects.dtype == object:
            _check_objects(objects.tolist())
        array = pa.array(values, from_pandas=True)
        return array.cast(_storable(array.type))
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as failure:
        message = (
            f"The pandas column {name!r} can't be stored as it is. Nothing was written. Convert it first: {failure}"
        )
        raise DataError(message, column=name) from None


def _check_objects(values: list[Any]) -> None:
    """Raises ValueError where Arrow would change a value: it forces all into one type, and cuts off nanoseconds."""
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    checked_by_arrow = {int, float, numpy.int64, numpy.float64}
    types = set(map(type, values)) - {type(None)}
    if types <= checked_by_arrow or types <= {str}:
        return
    present = pandas.Series(values, dtype=object).dropna().tolist()
    types = set(map(type, present))
    sorts = set(map(_sort, types))
    if len(sorts) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in types))}.")
    if sorts == {list}:
        objects = numpy.dtype(object)
        dtypes = {getattr(value, "dtype", objects) for value in present}
        if any(issubclass(kind, numpy.ma.MaskedArray) for kind in types):
            raise ValueError("Arrow would store what a masked array hides.")
        if len(dtypes - {objects}) > 1 and any(dtype.kind in "mM" for dtype in dtypes):  # Arrow may crash on these
            raise ValueError(f"it mixes arrays of {' and '.join(sorted(map(str, dtypes)))}.")
        if len(dtypes) > 1 or objects in dtypes:
            _check_objects(list(chain.from_iterable(present)))
    elif sorts == {dict}:
        for key in set(chain.from_iterable(present)):
            _check_objects([value.get(key) for value in present])
    elif sorts == {dt.datetime} and len({value.tzinfo is None for value in present}) > 1:
        raise ValueError("it mixes times with and without a zone.")
    elif sorts == {dt.time} and any(value.tzinfo for value in present):
        raise ValueError("a time of day has a zone.")
    elif types & {pandas.Timestamp, pandas.Timedelta}:
        if any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in present):
            raise ValueError("a value has nanoseconds.")
    elif sorts == {Number} and len(types) > 1 and not types <= checked_by_arrow:
        for given, kept in zip(present, pa.array(present).to_pylist(), strict=True):
            if kept != (given.item() if hasattr(given, "item") else given):
                raise ValueError(f"beside numbers of other types, {given!r} would become {kept!r}.")


def _sort(kind: type) -> type:
    """The class that stands for all those whose values may share a column."""
    numpy = sys.modules["numpy"]
    sorts: dict[type, tuple[type, ...]] = {
        bool: (numpy.bool_,),
        numpy.timedelta64: (),  # it counts as a number
        Number: (),
        str: (),
        bytes: (bytearray, memoryview),
        dt.datetime: (),
        dt.timedelta: (),
        list: (tuple, set, numpy.ndarray),
        dict: (),
    }
    return next((sort for sort, others in sorts.items() if issubclass(kind, (sort, *others))), kind)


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
