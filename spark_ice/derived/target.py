"""A derived table's ownership, schema and position."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.changes import repair_between, replaced_column
from spark_ice.derived.mirror import Mirror, differences
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import ReceiptUnprovable, UsageError
from spark_ice.iceberg.fields import Field, can_become, walk
from spark_ice.iceberg.properties import MERGE_MODE
from spark_ice.iceberg.state import TableState
from spark_ice.operations import definition
from spark_ice.operations.merge import BROADCAST_ROWS
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Evidence, Receipts
from spark_ice.records import keys
from spark_ice.records.model import Ownership, Record, digest

OTHER_INPUTS = "its rows were last made without its present state tables"


@dataclass(frozen=True)
class DerivedRecord(Record):
    """That the kit made this table, and from what. `ids` pairs the source's field ids with a replica's own."""

    kind: str | None = None
    source: str | None = None
    source_uuid: str | None = None
    ids: Sequence[tuple[int, int]] = ()

    @classmethod
    def of(cls, target: TableState) -> DerivedRecord:
        return cls.find(target.properties, keys.DERIVED) or cls()


@dataclass(frozen=True)
class Reached:
    """How far a target has come in one source, which `source` names by its UUID."""

    source: str
    snapshot: int | None
    schema_id: int


@dataclass(frozen=True)
class SourcePosition(Record):
    """The position's stored value. The two `last_id`s tell which columns of each side were added since.

    Its own fields are about the first source, if there is one. `upstream` has the snapshot of each table, by UUID, that
    the rows were made from, through other derived tables too.
    """

    source: str
    snapshot: int | None
    definition: str
    columns: Mapping[str, int]
    schema_id: int
    source_last_id: int
    target_last_id: int
    others: tuple[Reached, ...] = ()
    upstream: Mapping[str, int | None] = field(default_factory=dict)
    target_schema_id: int | None = None

    def fits(self, target: TableState) -> bool:
        """Whether the target has the columns with which this was published."""
        is_same_schema = self.target_schema_id in (None, target.schema["schema-id"])
        return is_same_schema and self.target_last_id == target.raw["last-column-id"]

    @property
    def reached(self) -> list[Reached]:
        return [Reached(self.source, self.snapshot, self.schema_id), *self.others] if self.source else []

    @property
    def made_from(self) -> Mapping[str, int | None]:
        return self.upstream or {one.source: one.snapshot for one in self.reached}


@dataclass(frozen=True)
class TargetPosition:
    """Where a target stands. `lost` says why its rows can't be built on, if they can't."""

    receipt: Receipt | None = None
    progress: SourcePosition | None = None
    lost: str | None = None
    unprovable: bool = False

    @classmethod
    def of(cls, target: Evidence | None) -> TargetPosition:
        if target is None:
            return cls(lost="first run")
        receipts = Receipts(target)
        try:
            receipt = receipts.position(keys.SOURCE_POSITION)
        except ReceiptUnprovable:
            return cls(lost="the target's history no longer shows whether its position stands", unprovable=True)
        if receipt is None:
            return cls(lost="first run" if target.state.head() is None else "the target has no position")
        progress, since = receipt.position(keys.SOURCE_POSITION, SourcePosition), receipts.since(receipt)
        if since is None:
            return cls(receipt, progress, "the target's history no longer shows whether others wrote to it")
        if any(commit.operation != "replace" for commit in since):
            return cls(receipt, progress, "the target was written to from outside")
        return cls(receipt, progress)

    def obstacle(
        self,
        sources: Sequence[TableState],
        meaning: Mapping[str, Any],
        ids: Mapping[int, int],
        wanted: Sequence[Field],
        heads: Sequence[int | None] = (),
    ) -> str | None:
        """Why the changes since the position would not give what a recompute gives.

        `ids` are the target's. `heads` are the sources' snapshots to reach, by default those of main.
        """
        progress = self.progress
        is_same = progress is None or [one.source for one in progress.reached] == [state.uuid for state in sources]
        if not is_same and meaning["kind"] in ("replica", "summary"):
            return "the source is another table than before: it was recreated, or the name changed"
        if self.lost or progress is None:
            return self.lost
        if progress.definition != fingerprint(meaning):
            return "the definition changed, or a column that it uses did"
        if not is_same:
            return OTHER_INPUTS
        heads = heads or [source.head() for source in sources]
        if why := next(filter(None, map(_obstacle_in, sources, progress.reached, heads)), None):
            return why
        for path, column in walk(wanted):
            if ids[column["id"]] > progress.target_last_id:
                was_null = meaning["kind"] == "replica" and column["id"] > progress.source_last_id
                if not was_null or column.get("initial-default") is not None:
                    return f"the column {'.'.join(path)} is new in the target, and old rows have values for it"
        return None


def _obstacle_in(source: TableState, reached: Reached, head: int | None) -> str | None:
    if reached.snapshot is not None and reached.snapshot not in source.snapshots:
        return f"the position was lost: snapshot {reached.snapshot} of the source has expired"
    if repair := repair_between(source, reached.snapshot, head):
        return f"the source was repaired: {repair.reason}"
    schemas = (schema for schema in source.raw["schemas"] if schema["schema-id"] == reached.schema_id)
    then = {f["id"]: f for schema in schemas for _, f in walk(schema["fields"])}
    retyped = any(f["id"] in then and not can_become(then[f["id"]], f) for _, f in walk(source.fields))
    if not then or retyped or replaced_column(source, reached.snapshot):
        return "the source's columns were replaced"
    if any(f["required"] and not then.get(f["id"], f)["required"] for _, f in walk(source.fields)):
        return "a column of the source became required, and rows that went may have had nulls in it"
    return None


def fingerprint(meaning: Mapping[str, Any]) -> str:
    return digest(json.dumps(meaning, sort_keys=True))


def check_ownership(source: LoadedTable | None, target: LoadedTable | None, overwrite: bool) -> None:
    """`source` is None for a view, whose sources may change with its query."""
    if target is None:
        return
    if source and target.state.uuid == source.state.uuid:
        raise UsageError(f"{source.name} can't be derived from itself.")
    if overwrite:
        return
    if keys.DERIVED not in target.state.properties:
        raise UsageError(
            f"{target.name} exists and spark-ice did not make it, so it was left alone. Choose another name, or pass"
            " overwrite=True to replace its columns and rows."
        )
    stored = DerivedRecord.of(target.state)
    if source and stored.kind in ("view", "state"):
        raise UsageError(f"{target.name} belongs to a materialized view. Pass overwrite=True to replace it.")
    if stored.source is not None and not (
        source and (stored.source == str(source.name) or stored.source_uuid == source.state.uuid)
    ):
        raise UsageError(f"{target.name} follows {stored.source}. Pass overwrite=True to make it follow another.")


def create_target(
    target: TableHandle, shape: DataFrame, sources: Sequence[TableState], options: Mapping[str, Any]
) -> None:
    """`options` are those of `definition.create`."""
    version = max([2, *(source.format_version for source in sources), 3 if '"variant"' in shape.schema.json() else 2])
    properties = {"format-version": str(version), keys.DERIVED: Ownership().text(), **options.get("properties", {})}
    definition.create(target, shape, **{**options, "properties": properties})


def mirroring(
    target: TableState, source: LoadedTable | None, kind: str, wanted: Sequence[Field]
) -> tuple[Edit, dict[int, int], list[str]]:
    """The edit that gives the target the wanted columns; their ids there; and the change in words."""
    stored = DerivedRecord.of(target)
    name, uuid = (str(source.name), source.state.uuid) if source else (None, None)
    by_id = kind == stored.kind == "replica" and stored.source_uuid == uuid
    mirror = Mirror(target.raw["last-column-id"], dict(stored.ids) if by_id else None)
    fields = mirror.fields(wanted, target.fields)
    ids = list(mirror.ids.items()) if kind == "replica" else []
    owner = DerivedRecord(kind, name, uuid, ids).text()
    owned = {} if owner == target.properties.get(keys.DERIVED) else {keys.DERIVED: owner}
    edit = Edit(
        properties={**owned, **_write_mode(target)},
        schema=None if fields == target.fields else {"type": "struct", "schema-id": 0, "fields": fields},
        last_column_id=mirror.last_id,
    )
    return edit, mirror.ids, differences(target.fields, fields)


def _write_mode(target: TableState) -> dict[str, str]:
    """A small table is quickest rewritten. One that has grown gets delete files, unless its owner chose a mode."""
    head = target.snapshots.get(target.head() or 0)
    is_large = head is not None and head.count("total-records") > BROADCAST_ROWS
    is_open = target.format_version >= 2 and MERGE_MODE not in target.properties
    return {MERGE_MODE: "merge-on-read"} if is_large and is_open else {}


def sparing_columns(edit: Edit, target: TableState) -> Edit:
    """The edit without its drops, which wait until a rebuild is published. A column whose name is needed can't wait."""
    if edit.schema is None or target.head() is None:
        return edit
    fields = edit.schema["fields"]
    taken = {value for column in fields for value in (column["id"], column["name"].lower())}
    spared = [{**old, "required": False} for old in target.fields if taken.isdisjoint((old["id"], old["name"].lower()))]
    return replace(edit, schema={**edit.schema, "fields": [*fields, *spared]})
