"""The rows that the planners work on, and how they map onto a target's columns.

Inside a plan a column goes by its Iceberg field id (`c7`), so that no user's name can meet one of the plan's, and
what is remembered outlives a rename. An event has the keys and values, and:

- `kind`: one of the constants below, which also rank the events of one sequence;
- `seq`: its sequence;
- `unset`: the ids of the columns that it leaves as they are;
- `move`: a name shared by the delete and the insert that make up a change of key.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from spark_ice.engine.failures import raise_sql
from spark_ice.engine.rowsql import comparable, type_sql
from spark_ice.errors import DataError
from spark_ice.names import literal, quote, same_keys

TRUNCATE, UPSERT, DELETE, SNAPSHOT = range(4)

SEQUENCE = "_ice_sequence"
COLUMN_SEQUENCES = "_ice_column_sequences"
DELETED_AT = "_ice_deleted_at"
START_AT, END_AT = "__START_AT", "__END_AT"

NONE_UNSET = "CAST(array() AS array<int>)"


@dataclass(frozen=True)
class Column:
    id: int
    name: str
    type: T.DataType

    def __str__(self) -> str:
        return f"c{self.id}"

    @property
    def null(self) -> str:
        return f"CAST(NULL AS {type_sql(self.type)})"

    def of(self, alias: str) -> str:
        """The target's own column."""
        return quote(alias, self.name)


@dataclass(frozen=True)
class Layout:
    """`adopted` is the sequence of a row that something else wrote, as SQL over the alias `target`."""

    table: str
    keys: Sequence[Column]
    values: Sequence[Column]
    sequence_type: T.DataType
    history: bool = False
    tracked: Sequence[Column] = ()
    per_column: bool = False
    deleted_flag: str | None = None
    check_ties: bool = True
    adopted: str | None = None

    @property
    def key(self) -> str:
        return listed(self.keys)

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *self.values]

    @property
    def no_sequence(self) -> str:
        return f"CAST(NULL AS {type_sql(self.sequence_type)})"

    @property
    def row_sequence(self) -> str:
        own = quote("target", SEQUENCE)
        return f"coalesce({own}, {self.adopted})" if self.adopted else own

    def same_key(self, left: str, right: str) -> str:
        return same_keys(map(str, self.keys), left, right)

    def matches_source(self, *, null_keys: bool = True) -> str:
        """The join of a MERGE. Only with a plain `=` does Spark reuse the source's shuffle and sort by key."""
        return " AND ".join(f"{key.of('target')} {'<=>' if null_keys else '='} source.{key}" for key in self.keys)

    def stored(self, target: str, *extra: str) -> str:
        """The target's rows under the plan's names."""
        renamed = [f"{column.of('target')} AS {column}" for column in self.columns]
        return f"SELECT {listed([*renamed, *extra])} FROM {target} target"

    def keyed(self, alias: str, kind: int | str, sequence: str) -> str:
        """The select list of an event without values, for the key of the row `alias`."""
        keys = [f"{alias}.{key}" for key in self.keys]
        nulls = [f"{column.null} AS {column}" for column in self.values]
        rest = [f"{kind} AS kind", f"{sequence} AS seq", f"{NONE_UNSET} AS unset", "CAST(NULL AS STRING) AS move"]
        return listed([*keys, *nulls, *rest])

    def tie(self, sequence: str, alias: str | None = None) -> str:
        """An expression that fails the query for two different events at one place."""
        key = listed(f"{literal(key.name)}, {f'{alias}.' if alias else ''}{key}" for key in self.keys)
        return raise_sql(
            DataError,
            "'Two different events have the key '",
            f"to_json(named_struct({key}), map('ignoreNullFields', 'false'))",
            "' and the sequence '",
            sequence,
            literal(
                f". Nothing of the batch was applied to {self.table}. Correct or filter the source, leave out columns"
                " that differ between copies with except_column_list, or pass on_tie='any'."
            ),
        )

    def untied(self, events: str) -> str:
        """The events with their `place` among their key's, newest first. Two different ones at one sequence fail."""
        window = f"OVER (PARTITION BY {self.key} ORDER BY seq DESC, kind DESC, fresh DESC)"
        if not self.check_ties:
            return f"SELECT *, row_number() {window} AS place FROM ({events})"
        values = (f"IF(kind = {UPSERT}, {digest(str(column), column.type)}, 0)" for column in self.values)
        marked = f"SELECT *, xxhash64({listed(['kind', *values])}) AS digest FROM ({events})"
        tied = f"seq = lag(seq) {window} AND digest <> lag(digest) {window}"
        ranked = f"SELECT *, row_number() {window} AS number, {tied} AS tied FROM ({marked})"
        return f"SELECT *, IF(tied, {self.tie('seq')}, number) AS place FROM ({ranked})"


@dataclass(frozen=True)
class Merge:
    """A query for the source, and the rest of the statement, over the aliases `target` and `source`."""

    source: str
    on: str
    clauses: str


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def digest(value: str, kind: T.DataType) -> str:
    """A hash by which to notice a tie. It never decides what a row holds."""
    return f"xxhash64({comparable(value, kind)}, {value} IS NULL)"


def same_values(columns: Iterable[Column], left: str, right: str) -> str:
    pairs = (f"{comparable(f'{left}.{c}', c.type)} <=> {comparable(f'{right}.{c}', c.type)}" for c in columns)
    return every(list(pairs))


def every(conditions: Sequence[str]) -> str:
    """A conjunction, balanced so that a wide table does not overflow Spark's stack."""
    if len(conditions) < 2:
        return conditions[0] if conditions else "true"
    middle = len(conditions) // 2
    return f"({every(conditions[:middle])} AND {every(conditions[middle:])})"


def write_clauses(layout: Layout, bookkeeping: dict[str, str], update_if: str = "true", insert_if: str = "true") -> str:
    """The UPDATE and INSERT of a MERGE, which copy the source's columns."""
    changed = {column.name: f"source.{column}" for column in layout.values} | bookkeeping
    whole = {key.name: f"source.{key}" for key in layout.keys} | changed
    # An update sets the keys too, so that merge-on-read need not carry them over from the target.
    return (
        f"WHEN MATCHED AND {update_if} THEN UPDATE SET {listed(f'{quote(k)} = {v}' for k, v in whole.items())} "
        f"WHEN NOT MATCHED AND {insert_if} THEN INSERT ({listed(map(quote, whole))}) VALUES ({listed(whole.values())})"
    )
