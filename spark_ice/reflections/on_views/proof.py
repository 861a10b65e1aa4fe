"""Proves, for the snapshots that a reflection was made from, which of its joins neither lose nor repeat a row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from spark_ice.derived.target import SourcePosition
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.state import TableState
from spark_ice.names import quote, quote_all
from spark_ice.records import keys
from spark_ice.records.model import Record
from spark_ice.reflections.candidate import size
from spark_ice.reflections.on_views.layout import rows_column
from spark_ice.reflections.on_views.prepared import Kept, Prepared
from spark_ice.reflections.on_views.shape import Proved


@dataclass(frozen=True)
class JoinProof(Record):
    """Tables go by their place in the view's joins. It holds for a position with this `definition` and `made_from`."""

    definition: str = ""
    made_from: Mapping[str, int | None] = field(default_factory=dict)
    root: int | None = None
    unique: tuple[int, ...] = ()
    lossless: bool = False

    @classmethod
    def of(cls, state: TableState) -> JoinProof:
        return cls.find(state.properties, keys.JOIN_PROOF) or cls()

    def holds_for(self, position: SourcePosition) -> bool:
        return (self.definition, self.made_from) == (position.definition, position.made_from)

    def proved_for(self, position: SourcePosition) -> Proved:
        return Proved(self.root, self.unique, self.lossless) if self.holds_for(position) else Proved()


def prove(engine: Engine, kept: Kept, prepared: Prepared) -> None:
    """A key is only read again in a table that has changed. The root is the largest table."""
    position, before, shape = kept.position(), JoinProof.of(kept.table.state), prepared.shape
    if len(shape.tables) == 1 or before.holds_for(position):
        return
    uuids = [table.relation.uuid for table in shape.tables]
    loaded = [engine.load(prepared.meaning.names[uuid]) for uuid in uuids]
    heads = [position.made_from[uuid] for uuid in uuids]
    if any(
        table.state.fields != prepared.meaning.sources[uuid].fields for uuid, table in zip(uuids, loaded, strict=True)
    ):
        return
    rows = [read_snapshot(engine, table, head) for table, head in zip(loaded, heads, strict=True)]
    inner = (at for at, table in enumerate(shape.tables) if not table.is_optional)
    root = max(inner, key=lambda at: size(loaded[at].state, heads[at])[0])
    is_alike, unique = (before.definition, before.root) == (position.definition, root), []
    for at, key in shape.keys(root).items():
        if is_alike and before.made_from.get(uuids[at], "") == heads[at]:
            unique += [at] * (at in before.unique)
            continue
        known = " AND ".join(f"{quote(column)} IS NOT NULL" for column in key)
        repeats = f"SELECT 1 FROM {view('rows')} WHERE {known} GROUP BY {quote_all(key)} HAVING count(*) > 1 LIMIT 1"
        unique += [at] * (not engine.rows(repeats, {"rows": rows[at]}))
    # With unique keys no row comes twice, and so equal counts show that none is lost.
    lossless = len(unique) == len(uuids) - 1
    if lossless:
        stored = read_snapshot(engine, kept.table, kept.table.state.head())
        views = {"root": shape.tables[root].filtered(rows[root], shape.conditions_on(root)), "stored": stored}
        counts = f"(SELECT count(*), sum(1) FROM {view('root')}), (SELECT sum({rows_column()}) FROM {view('stored')})"
        whole, _, joined = engine.rows(f"SELECT * FROM {counts}", views)[0]
        lossless = whole == (joined or 0)
    proof = JoinProof(position.definition, position.made_from, root, tuple(sorted(unique)), lossless)
    TableHandle(engine, kept.table.name).edit(lambda _: Edit(properties={keys.JOIN_PROOF: proof.text()}))
