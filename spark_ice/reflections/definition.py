"""What a reflection keeps, and how that is stored in a property of its source table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from spark_ice.derived.summary import DAY_START
from spark_ice.errors import ConfigError
from spark_ice.names import TableName, quote
from spark_ice.records.keys import REFLECTION_PREFIX
from spark_ice.records.model import Record

ROW_COUNT = "row_count"
TIME_ZONE = "spark.sql.session.timeZone"
UNTRACEABLE = {
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.legacy.timeParserPolicy": "legacy",
}
"""Settings, each with the value under which an expression gives other results though its plan looks the same."""
SETTINGS = (TIME_ZONE, "spark.sql.ansi.enabled", *UNTRACEABLE)
"""What the value of an expression depends on besides the row. A reflection keeps those of its creation."""
FUNCTIONS = ("count", "sum", "avg", "min", "max", "approx_count_distinct")
NAME = re.compile(r"[^\W_]\w{0,99}")


@dataclass(frozen=True)
class Dimension:
    """`by_day` keeps only the day of a timestamp."""

    name: str
    sql: str
    by_day: bool = False

    def __str__(self) -> str:
        return f"{self.name} BY DAY" if self.by_day else self.name


@dataclass(frozen=True)
class MeasureColumn:
    name: str
    function: str
    argument: str

    @property
    def sql(self) -> str:
        return f"{self.function}({self.argument})"


@dataclass(frozen=True)
class Partition:
    """A dimension, or one of Iceberg's transforms of it. `size` is for `bucket` and `truncate`."""

    column: str
    transform: str | None = None
    size: int | None = None

    @property
    def sql(self) -> str:
        size = "" if self.size is None else f"{self.size}, "
        return f"{self.transform}({size}{quote(self.column)})" if self.transform else quote(self.column)


@dataclass(frozen=True)
class Definition(Record):
    """The fields from `source_uuid` on are filled in at creation.

    Expressions keep the column names of that day; `fields` gives the field ids that those names stood for.
    """

    name: str
    dimensions: tuple[Dimension, ...]
    measures: tuple[MeasureColumn, ...]
    partition_by: tuple[Partition, ...] = ()
    sort_by: tuple[str, ...] = ()
    source_uuid: str = ""
    namespace: tuple[str, ...] = ()
    table: str = ""
    view: str = ""
    fields: Mapping[str, int] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def groups(self) -> dict[str, str]:
        """The grouping columns of the reflection's table, each with its SQL."""
        groups = {item.name: f"CAST({item.sql} AS DATE)" if item.by_day else item.sql for item in self.dimensions}
        # Where clocks go back over midnight a day has two starts, so the start can't be derived from the date.
        days = (item for item in self.dimensions if item.by_day)
        return groups | {DAY_START + item.name: f"date_trunc('DAY', {item.sql})" for item in days}

    @property
    def aggregates(self) -> dict[str, str]:
        """The finished measures of the reflection's table, each with its SQL."""
        return {ROW_COUNT: "count(*)"} | {item.name: item.sql for item in self.measures}

    def table_in(self, catalog: str) -> TableName:
        """The catalog's name is not stored, because each session picks its own."""
        return TableName(catalog, self.namespace, self.table)

    def view_in(self, catalog: str) -> TableName:
        return TableName(catalog, self.namespace, self.view)


def stored(properties: Mapping[str, str]) -> dict[str, str]:
    """The stored definitions among a table's properties, by the lower-case names of their reflections."""
    ours = sorted(key for key in properties if key.startswith(REFLECTION_PREFIX))
    return {key.removeprefix(REFLECTION_PREFIX): properties[key] for key in ours}


def readable(text: str | None) -> Definition | None:
    """The stored definition, unless there is none, or it is damaged or of a later release."""
    try:
        return None if text is None else Definition.parse(text, "The definition")
    except ConfigError:
        return None


def name_of(key: str, text: str) -> str:
    """A reflection's name as it was written, or else as its property has it."""
    return definition.name if (definition := readable(text)) else key
