"""A source as a definition sees it: under its present column names, and under those it had at the last run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.analysis import Facts, facts
from spark_ice.engine.catalyst.filters import exact_filter
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import Field, shape, walk
from spark_ice.names import find_column, pick_columns, quote


class Source:
    """`former` maps names to field ids. A name that no column has now follows its id; with `bound`, every name does."""

    def __init__(self, engine: Engine, table: LoadedTable, former: Mapping[str, int], *, bound: bool = False) -> None:
        self.engine, self.table = engine, table
        by_id = {field["id"]: field for field in table.state.fields}
        self.fields: dict[str, Field] = {} if bound else {field["name"]: field for field in table.state.fields}
        for name, field_id in former.items():
            if field_id in by_id and find_column(name, list(self.fields)) is None:
                self.fields[name] = by_id[field_id]
        self.used: dict[str, int] = {}

    @cached_property
    def empty(self) -> DataFrame:
        return self.at(None)

    def at(self, snapshot: int | None) -> DataFrame:
        return self.named(read_snapshot(self.engine, self.table, snapshot))

    def named(self, rows: DataFrame) -> DataFrame:
        """Rows in the table's schema, under the definition's names. Further columns, such as the sign, are kept."""
        columns = self.table.state.columns
        if [(name, field["name"]) for name, field in self.fields.items()] == [(name, name) for name in columns]:
            return rows
        listed = [f"{quote(field['name'])} AS {quote(name)}" for name, field in self.fields.items()]
        listed += [quote(name) for name in rows.columns[len(columns) :]]
        return self.engine.sql(f"SELECT {', '.join(listed)} FROM {view('rows')}", {"rows": rows})

    def pick(self, names: str | Sequence[str]) -> list[Field]:
        picked = pick_columns(names, self.fields, self.table.name)
        self.used |= {name: self.fields[name]["id"] for name in picked}
        return [self.fields[name] for name in picked]

    def condition(self, where: str | None) -> str:
        """A definition's filter, as SQL that keeps the same rows of a whole snapshot and of its changes."""
        return "true" if where is None else exact_filter(self.engine, self.table.state, self.empty, where, self.fields)

    def examine(self, texts: Sequence[str]) -> tuple[Facts, dict[str, Any]]:
        """Facts about a definition's expressions, and all that their values depend on besides the row's data."""
        found = facts(self.engine, self.empty, texts)
        if not found.row_only:
            raise UsageError(
                f"One of {', '.join(map(repr, texts))} depends on more than the row: on {found.outside}. So its"
                " value could not be kept current. Nothing was changed."
            )
        fields = self.pick(sorted({find_column(name, list(self.fields)) or name for name in found.columns}))
        types = [[path[1:], field["id"], shape(field)] for path, field in walk(fields)]
        return found, {
            "sql": list(texts),
            "fields": types,
            "zone": self.engine.time_zone if found.uses_time_zone else None,
            **({"settings": found.settings} if found.settings else {}),
        }
