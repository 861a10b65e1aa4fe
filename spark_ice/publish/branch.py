"""A private branch, and the atomic edits that open it, move it onto a newer head, publish it and drop it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, CommitStateUnknown, PublishConflict, SparkIceError
from spark_ice.iceberg.state import FOREVER_MS, MAIN, Ref, TableState
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import STAGE_REF_PREFIX


def kept(snapshot_id: int, kind: str = "branch") -> Ref:
    """A ref that expiry leaves alone. Iceberg counts a ref's age from its snapshot, which may be old already."""
    return Ref(snapshot_id, kind, max_ref_age_ms=FOREVER_MS)


@dataclass(frozen=True)
class Branch:
    """Work on top of `base`, bound for `target`. All refs of one piece of work share the prefix that `id` gives."""

    id: str
    target: str
    base: int | None
    suffix: str = ""

    @classmethod
    def new(cls, state: TableState, target: str) -> Branch:
        return cls(uuid.uuid4().hex[:12], target, state.head(target) or state.head(MAIN))

    @property
    def name(self) -> str:
        return f"{STAGE_REF_PREFIX}{self.id}{self.suffix}"

    def fork(self, base: int | None) -> Branch:
        """A second branch, on which the same work can be done anew while this one stays whole."""
        return replace(self, base=base, suffix="_" + uuid.uuid4().hex[:6])

    def opening(self, table: LoadedTable, start: int | None = None) -> Edit:
        if (start or self.base) is None:  # a branch needs a snapshot, and an empty table has none
            empty = drafts.draft(table, self.name, None, {})
            if empty.snapshot.parent is not None:
                raise CommitConflict(
                    f"{table.name} got its first rows while a stage was being opened.", table=table.name
                )
            return Edit(empty, {self.name: kept(empty.snapshot.id)})
        return Edit(refs=self._refs(start or self.base))

    def dropping(self, state: TableState, keep: Branch | None = None) -> dict[str, Ref | None]:
        """The removal of this work's refs. Its snapshots and files stay, for expiry to clear."""
        spared = () if keep is None else (keep.name, f"{keep.name}_base")
        return {name: None for name in state.refs if name.startswith(STAGE_REF_PREFIX + self.id) and name not in spared}

    def publishing(
        self,
        table: LoadedTable,
        files: Comparison,
        tokens: Mapping[str, int],
        positions: Mapping[str, Any],
        notes: Mapping[str, str],
    ) -> Edit:
        """The net files of the work as one snapshot on the target's head, with its receipt; the branch goes."""
        receipts = Receipts(table, self.target)
        receipt = receipts.next(tokens, positions)
        edit = self._recommitting(table, files, {**notes, **receipt.summary()})
        assert edit.draft is not None
        snapshot = edit.draft.snapshot
        moved = replace(table.state.refs.get(self.target) or Ref(0), snapshot_id=snapshot.id)
        refs = {self.target: moved, **self.dropping(table.state)}
        return replace(edit, refs=refs, properties=receipts.properties(receipt, snapshot))

    def rebasing(self, table: LoadedTable, files: Comparison) -> tuple[Branch, Edit]:
        """The same net files on top of the target's present head, still private."""
        edit = self._recommitting(table, files, {})
        assert edit.draft is not None
        moved = replace(self, base=edit.draft.snapshot.parent)
        return moved, replace(edit, refs={**self.dropping(table.state), **moved._refs(edit.draft.snapshot.id)})

    def _refs(self, head: int | None) -> dict[str, Ref | None]:
        assert head is not None
        base = {} if self.base is None else {f"{self.name}_base": kept(self.base, "tag")}
        return {self.name: kept(head), **base}

    def _recommitting(self, table: LoadedTable, files: Comparison, summary: Mapping[str, str]) -> Edit:
        # The staged snapshots go in the same commit. Were they left, the expiry of Iceberg 1.9 and earlier would
        # delete the files that they added, though the new snapshot holds them.
        staged = self._staged(table)
        if drafts.would_reorder_deletes(files):
            raise PublishConflict(
                f"Another engine wrote equality deletes to {self.name} of {table.name}, and their order would be lost"
                " in one commit. The stage is kept. Publish such a branch with table.adopt(branch).",
                table=table.name,
            )
        return Edit(drafts.draft(table, self.target, files, summary), remove_snapshots=staged)

    def _staged(self, table: LoadedTable) -> set[int]:
        """The snapshots of this work, with any abandoned ones that were built on them."""
        state, staged = table.state, set[int]()
        for snapshot in state.ancestors(state.head(self.name)):
            if snapshot.id == self.base:
                break
            staged.add(snapshot.id)
        while children := {s.id for s in state.snapshots.values() if s.parent in staged} - staged:
            staged |= children
        for name, ref in state.refs.items():
            if ref.snapshot_id in staged and not name.startswith(STAGE_REF_PREFIX + self.id):
                raise PublishConflict(
                    f"The ref {name!r} of {table.name} holds a snapshot of the stage on {self.name}, so the stage"
                    " can't be published safely. It is kept. Drop that ref, or discard the stage.",
                    table=table.name,
                )
        return staged


def land(engine: Engine, edits: Sequence[tuple[LoadedTable, Edit]], send: Callable[[], None] | None = None) -> None:
    """Commit an edit that may carry a new snapshot, and clear away whichever manifests that leaves unused.

    Several edits need a `send` that commits them all or none.
    """
    drafted = [(loaded, edit.draft) for loaded, edit in edits if edit.draft]
    try:
        send() if send else edits[0][0].commit(edits[0][1])
    except (CommitConflict, CommitStateUnknown) as failure:
        if not drafted:
            raise
        # A lost reply can also come back as a conflict, when the client's retry meets its own first try.
        name, snapshot = drafted[0][0].name, drafted[0][1].snapshot
        try:
            landed = snapshot.id in engine.load(name).state.snapshots
        except SparkIceError:
            raise CommitStateUnknown(
                f"The catalog did not say whether the commit to {name} landed, and can't be asked now."
                f" A rerun with the same token is safe. {failure}",
                table=name,
            ) from failure
        if not landed:
            for loaded, draft in drafted if isinstance(failure, CommitConflict) else ():
                drafts.delete_manifests(loaded, [draft])
            raise
    for loaded, edit in edits:
        drafts.delete_manifests(loaded, edit.remove_snapshots)
        drafts.delete_files(loaded, edit.unused_files)
