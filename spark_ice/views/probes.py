"""A small set of keys, by which a large table is read in part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_ice.engine.key_sets import Keys
from spark_ice.operations.merge import BROADCAST_ROWS


@dataclass(frozen=True)
class Match:
    column: str
    key: str
    takes_nulls: bool


@dataclass(frozen=True)
class Probe:
    """The rows whose columns equal those of one of the keys."""

    keys: Keys
    matches: Sequence[Match]

    def through(self, names: Mapping[str, str | None]) -> Probe | None:
        """The same of an operator's input, given what that calls the columns which it passes on."""
        matches = [Match(name, m.key, m.takes_nulls) for m in self.matches if (name := names.get(m.column))]
        return Probe(self.keys, matches) if matches else None

    def among(self, columns: Sequence[str] | Mapping[str, object]) -> Probe | None:
        return self.through({name: name for name in columns})

    def applied(self, rows: DataFrame) -> DataFrame:
        if not self.keys.count:
            return rows.where("false")
        same = " AND ".join(f"{m.column} {'<=>' if m.takes_nulls else '='} {m.key}" for m in self.matches)
        keys = self.keys.rows.select(*dict.fromkeys(m.key for m in self.matches))
        return rows.join(small(keys, self.keys.count), F.expr(same), "semi")


def small(rows: DataFrame, count: int) -> DataFrame:
    """Held rows keep the estimated size of all that they were made from, so Spark is told."""
    return rows.hint("broadcast") if count <= BROADCAST_ROWS else rows
