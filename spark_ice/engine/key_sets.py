"""Keys that the executors hold, as several ranges by which Iceberg can skip a table's files."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from spark_ice.engine.ordering import may_bound
from spark_ice.engine.rowsql import between, encoded
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.fields import Field
from spark_ice.names import quote

ONE_TASK_ROWS = 500_000
"""One task gets through so many rows sooner than several could exchange them."""
_RANGES, _BUCKETS = 16, 1024
_COUNTABLE = T.IntegralType | T.DecimalType | T.DateType | T.TimestampType
_numbers = itertools.count()


class Keys:
    """Some values of each of some rows, which the executors hold. Only their count and ranges reach the driver."""

    def __init__(self, engine: Engine, held: DataFrame, values: Sequence[Column | str]) -> None:
        self._engine, self.names = engine, [f"_ice_key{next(_numbers)}" for _ in values]
        self.rows = held.select(*values).toDF(*self.names)
        self._types = {column.name: column.dataType for column in self.rows.schema}
        items = ["count(*) AS `rows`"]
        for name, kind in self._types.items():
            if isinstance(kind, _COUNTABLE | T.TimestampNTZType | T.StringType):
                items += [f"{encoded(f'{end}({name})', kind)} AS {name}_{end}" for end in ("min", "max")]
            items.append(f"bool_or({name} IS NULL) AS {name}_nulls")
        self._survey = self._rows(f"SELECT {', '.join(items)} FROM {view('keys')}")[0]
        self.count: int = self._survey["rows"]
        self._ranges: dict[str, list[tuple[str, str]]] = {}

    def condition(
        self, name: str, column: Field, *, takes_nulls: bool, alias: str | None = None, finely: bool = True
    ) -> str:
        """SQL that Iceberg may see, and that holds wherever a table's column has one of the values of `name`.

        `finely` spends a Spark job on finding several ranges.
        """
        kind, quoted = self._types[name], quote(alias, column["name"]) if alias else quote(column["name"])
        if f"{name}_min" not in self._survey or not may_bound(column, kind):
            return "true"
        if finely and name not in self._ranges:
            self._ranges[name] = self._spans(name, kind)
        terms = [between(quoted, *span, kind) or "true" for span in self._ranges.get(name, self._whole(name))]
        terms += [f"{quoted} IS NULL"] if takes_nulls and self._survey[f"{name}_nulls"] else []
        return " OR ".join(f"({term})" for term in terms) or "false"

    def _whole(self, name: str) -> list[tuple[str, str]]:
        low, high = self._survey[f"{name}_min"], self._survey[f"{name}_max"]
        return [] if low is None else [(low, high)]

    def _spans(self, name: str, kind: T.DataType) -> list[tuple[str, str]]:
        """Old keys go as new ones come, so one range would often cover the whole table."""
        low, high = self._survey[f"{name}_min"], self._survey[f"{name}_max"]
        if low is None or low == high or not isinstance(kind, _COUNTABLE):
            return self._whole(name)
        width = float(Decimal(high) - Decimal(low)) / _BUCKETS
        bucket = f"floor((CAST({encoded(name, kind)} AS DOUBLE) - {float(low)!r}D) / {width!r}D)"
        ends = ", ".join(f"{encoded(f'{end}({name})', kind)} AS {end}" for end in ("min", "max"))
        rows = f"(SELECT /*+ COALESCE(1) */ * FROM {view('keys')})" if self.count <= ONE_TASK_ROWS else view("keys")
        found = self._rows(f"SELECT {ends} FROM {rows} WHERE {name} IS NOT NULL GROUP BY {bucket}")
        return merged([(row["min"], row["max"]) for row in found], _RANGES)

    def _rows(self, text: str) -> list[dict[str, Any]]:
        return [row.asDict() for row in self._engine.rows(text, {"keys": self.rows})]


def merged(spans: Sequence[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    """Ranges of numbers that don't overlap, joined but for their widest gaps."""
    spans = sorted(spans, key=lambda span: Decimal(span[0]))
    gaps = sorted(range(1, len(spans)), key=lambda at: Decimal(spans[at - 1][1]) - Decimal(spans[at][0]))
    cuts = [0, *sorted(gaps[: most - 1]), len(spans)]
    return [(spans[start][0], spans[end - 1][1]) for start, end in itertools.pairwise(cuts)]
