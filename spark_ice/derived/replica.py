"""A keyed copy of a table, or of some of its rows and columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame
from typing_extensions import Unpack

from spark_ice.changes import SIGN, ChangeSet, net
from spark_ice.derived.catch_up import FollowSettings, SyncResult
from spark_ice.derived.following import Call, FollowOptions, follow
from spark_ice.derived.source import Source
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import KeyRange, row_text
from spark_ice.engine.session import view
from spark_ice.errors import DuplicateKey, UsageError
from spark_ice.iceberg.fields import Field, shape, walk
from spark_ice.names import expression, literal, quote, quote_all, same_keys
from spark_ice.operations.merge import run_merge
from spark_ice.operations.writes import Destination


def replicate(
    source: TableHandle,
    target: TableHandle,
    *,
    keys: str | Sequence[str],
    where: str | None = None,
    columns: Sequence[str] | None = None,
    **options: Unpack[FollowOptions],
) -> SyncResult:
    """See `Table.replicate_to`."""
    arguments = {"keys": keys, "where": where, "columns": columns}
    return follow(source, target, Call("replica", Replica, arguments), FollowSettings(**options))


class Replica:
    def __init__(
        self, source: Source, keys: str | Sequence[str], where: str | None, columns: Sequence[str] | None
    ) -> None:
        self._source, self._engine = source, source.engine
        key_fields = source.pick(keys)
        if not key_fields:
            raise UsageError("A replica needs at least one key column.")
        if any(shape(field) in ("map", "variant") for _, field in walk(key_fields)):
            raise UsageError("A replica's keys can't hold a map or a variant, since Spark can't compare those.")
        chosen = source.table.state.fields if columns is None else source.pick(columns)
        self.fields: Sequence[Field] = [*(field for field in key_fields if field not in chosen), *chosen]
        self._keys = [field["name"] for field in key_fields]
        self._columns = [field["name"] for field in self.fields]
        self.properties: Mapping[str, str] = {
            f"write.{verb}.mode": "merge-on-read" for verb in ("merge", "update", "delete")
        }
        self.meaning: Mapping[str, Any] = {
            "kind": "replica",
            "keys": sorted(field["id"] for field in key_fields),
            "columns": None if columns is None else sorted(field["id"] for field in self.fields),
            "where": None if where is None else source.examine([where])[1],
        }
        self._where = expression(source.condition(where))
        self._repeats = f"Several rows of {source.table.name} have the key "

    def compute(self, snapshots: Sequence[int | None]) -> DataFrame:
        return self._select(self._source.at(*snapshots), self._columns)

    def check(self, snapshots: Sequence[int | None]) -> None:
        keys = quote_all(self._keys)
        repeated = f"SELECT {row_text(self._keys)} FROM {view('rows')} GROUP BY {keys} HAVING count(*) > 1"
        rows = self.compute(snapshots)
        self._refuse(self._engine.rows(f"SELECT min(k) FROM ({repeated}) t(k)", {"rows": rows})[0][0])

    def cost(self, files: FileDiff) -> int:
        """A search for deleted rows is cheap beside writing a copy, so only rewritten files count."""
        return sum(scan.records for scan in (*files.added, *files.removed))

    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        return True

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        with self._engine.materialize(self._per_key(*changes)) as rows:
            span = KeyRange.of(self._keys, rows.schema, to.table.state.fields)
            repeated = f"min(IF(_ice_came > 1, {row_text(self._keys)}, NULL)) AS repeated"
            items = ", ".join(["count(*) AS `rows`", repeated, *span.aggregates()])
            survey = self._engine.rows(f"SELECT {items} FROM {view('rows')}", {"rows": rows})[0].asDict()
            self._refuse(survey["repeated"])
            if survey["rows"]:
                on = f"{same_keys(self._keys, 'target', 'source')} AND {span.condition(survey, 'target')}"
                run_merge(to, rows, on, self._clauses(), survey["rows"])
        return 0

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> None:
        """It is the MERGE that notices a repeated key."""

    def _per_key(self, changes: ChangeSet) -> DataFrame:
        """For each changed key its new row, or else its old one, with how many rows came and went."""
        signed = self._select(self._source.named(changes.signed), [*self._columns, SIGN])
        weighted = signed if changes.files.only_adds else net(self._engine, signed)
        window = f"OVER (PARTITION BY {quote_all(self._keys)})"
        counts = f"sum(greatest({SIGN}, 0)) {window} AS _ice_came, sum(greatest(-{SIGN}, 0)) {window} AS _ice_went"
        counted = f"SELECT *, {counts} FROM {view('rows')}"
        return self._engine.sql(f"SELECT * FROM ({counted}) WHERE {SIGN} > 0 OR _ice_came = 0", {"rows": weighted})

    def _clauses(self) -> str:
        # A key that the target has, and that gains a row without losing one, now names two rows of the source.
        repeat = raise_sql(
            DuplicateKey,
            literal(self._repeats),
            row_text(self._keys, "source"),
            literal(self._advice),
            table=literal(str(self._source.table.name)),
            key=row_text(self._keys, "source"),
        )
        values = ", ".join(f"{quote(name)} = {quote('source', name)}" for name in self._columns)
        return (
            f"WHEN MATCHED AND IF(_ice_went = 0, {repeat}, _ice_came = 0) THEN DELETE"
            f" WHEN MATCHED THEN UPDATE SET {values}"
            f" WHEN NOT MATCHED AND _ice_came > 0 THEN INSERT ({quote_all(self._columns)})"
            f" VALUES ({quote_all(self._columns, 'source')})"
        )

    def _select(self, rows: DataFrame, columns: Sequence[str]) -> DataFrame:
        return self._engine.sql(f"SELECT {quote_all(columns)} FROM {view('rows')} WHERE {self._where}", {"rows": rows})

    _advice = ". The replica and its position are as they were. Remove the repeat, or choose keys that are unique."

    def _refuse(self, key: str | None) -> None:
        if key is not None:
            raise DuplicateKey(f"{self._repeats}{key}{self._advice}", table=self._source.table.name, key=key)
