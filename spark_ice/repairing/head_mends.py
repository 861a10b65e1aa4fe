"""Plans the changes to one head's entries. Each mend is on a list of what is known to be safe."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pyroaring import BitMap64

from spark_ice.metadata.locations import absolute, parent
from spark_ice.metadata.manifests import DATA, EQUALITY_DELETES, POSITION_DELETES, Entry
from spark_ice.metadata.model import Snapshot
from spark_ice.repairing.entries import Gone, Witnesses, corrected_entry
from spark_ice.repairing.head import Head, Slot
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.results import Refusal
from spark_ice.repairing.vectors import write_vector
from spark_ice.verify.report import Finding
from spark_ice.verify.rules.deletes import applies, scope_of, sole_target

_LASTING = ("sequence", "first_row_id", "partition", "rows", "size")
_NUMBERS = ("sequence", "file_sequence", "first_row_id")


def suspects(head: Head, findings: Sequence[Finding], manifests: set[str]) -> list[Slot]:
    """The entries to read in full: those with a finding, and all of a manifest that its list had described wrongly."""
    paths = {finding.path for finding in findings}
    is_capped = any(finding.found == f"{finding.stands_for:,} more" for finding in findings)
    return [slot for slot, entry in head.live() if is_capped or entry.path in paths or slot[0].path in manifests]


class HeadMends:
    """`lost` has the data files that can only be dropped, each with why. `findings` are the errors at this head."""

    def __init__(self, head: Head, findings: Sequence[Finding], manifests: set[str]) -> None:
        self._head, self._findings, self._manifests = head, findings, manifests
        self._table = head.inventory.subject.table
        self.lost: dict[Slot, str] = {}
        self.refusals: list[Refusal] = []

    def run(self) -> None:
        steps = (
            ("A-SEQ", self._sequences),
            ("A-DUP", self._repeats),
            ("F-EXISTS", self._files),
            ("A-DV", self._vectors),
        )
        for rule, step in steps:
            try:
                step()
            except Unproved as doubt:
                self._refuse(rule, self._head.base.manifest_list or "", doubt)

    def _refuse(self, rule: str, path: str, doubt: object) -> None:
        rule = next((finding.rule for finding in self._findings if finding.path == path), rule)
        self.refusals.append(Refusal(rule, path, f"{doubt}.", self._head.ref))

    @cached_property
    def _parent(self) -> Snapshot | None:
        found = self._table.by_id.get(self._head.base.parent_id or 0)
        return found if found and self._head.inventory.is_whole(found) else None

    @cached_property
    def _before(self) -> dict[tuple[str, int | None], Entry]:
        inventory = self._head.inventory
        return {entry.key: entry for entry in inventory.live(inventory.rows(self._parent))} if self._parent else {}

    def _sequences(self) -> None:
        """A file keeps its numbers for as long as it is live, so the parent has them, or else its own commit."""
        head, changed = self._head, {finding.path for finding in self._findings if finding.rule == "A-STABLE"}
        for slot, entry in list(head.live()):
            old = self._before.get(entry.key) if changed or entry.sequence is None else None
            # The verifier lists only so many findings, and it does not compare a repair with its parent.
            differs = old and any(getattr(old, name) not in (None, getattr(entry, name)) for name in _LASTING)
            if entry.sequence is not None and entry.path not in changed and not differs:
                continue
            author = self._table.by_id.get(entry.snapshot_id or 0)
            if old and old.sequence is not None:
                right = head.entry(slot)._replace(**{name: getattr(old, name) for name in (*_NUMBERS, "snapshot_id")})
                if right.first_row_id is None:  # the parent may be from before the table had row ids
                    right = right._replace(first_row_id=entry.first_row_id)
                right = right._replace(partition=old.partition, rows=old.rows, size=old.size)
            elif author and author.operation in ("append", "overwrite", "delete"):
                right = head.entry(slot)._replace(sequence=author.sequence, file_sequence=author.sequence)
            else:
                raise Unproved(f"Nothing tells the sequence number of {entry.path}, which decides its deletes")
            head.correct(slot, right)
            head.note("correct_entry", entry.path, f"give the file its sequence number {right.sequence} back")

    def _repeats(self) -> None:
        """A data file keeps its oldest entry, and a delete file its newest, so that every delete still applies."""
        head, groups = self._head, defaultdict(list)
        for slot, entry in head.live():
            groups[entry.key].append((slot, entry))
        for group in (group for group in groups.values() if len(group) > 1):
            (_, kept), *others = sorted(
                group, key=lambda item: (item[1].sequence or 0) * (-1 if item[1].content else 1)
            )
            if len({(e.content, e.spec_id, e.partition, e.rows, e.size, e.equality_ids) for _, e in group}) > 1:
                self._refuse("A-DUP", kept.path, "The file is live twice, in entries that describe it differently")
                continue
            for slot, _ in others:
                head.omit(slot)
            head.note("drop_repeat", kept.path, "drop the repeated entry of a file that is registered twice")

    def _files(self) -> None:
        head, unreadable = self._head, dict[Slot, str]()
        witnesses = Witnesses(self._is_in_summary, lambda data: any(self._deletes_of(data)))
        for slot in suspects(head, self._findings, self._manifests):
            entry = head.entry(slot)
            try:
                right, changes, on_trust = corrected_entry(head.bench, head.reader, entry, witnesses)
                if changes:
                    self._require_safe(entry, right)
                    head.correct(slot, right)
                    detail = f"correct the entry's {', '.join(changes)}" + ", and take its rows on trust" * on_trust
                    head.note("correct_entry", entry.path, detail)
            except Gone as why:
                (self.lost if entry.content == DATA else unreadable)[slot] = str(why)
            except Unproved as doubt:
                self._refuse("D-OPEN", entry.path, doubt)
        for slot, reason in unreadable.items():
            self._lost_deletes(slot, reason)

    def _is_in_summary(self, right: Entry) -> bool:
        live = [right if entry.key == right.key else entry for _, entry in self._head.live()]
        totals = (sum(entry.bytes for entry in live), sum(entry.rows for entry in live if entry.content == DATA))
        return totals == (self._head.base.count("total-files-size"), self._head.base.count("total-records"))

    def _require_safe(self, entry: Entry, right: Entry) -> None:
        if right.partition != entry.partition and any((*self._deletes_of(entry), *self._deletes_of(right))):
            raise Unproved("Its rows are in another partition than its entry says, and that decides its deletes")
        twins = (other for other in self._by_size[right.size, right.rows] if other.path != entry.path)
        if twin := next((twin for twin in twins if self._are_equal(twin, right)), None):
            raise Gone(f"it was overwritten with the bytes of {twin.path}")

    @cached_property
    def _by_size(self) -> dict[tuple[int, int], list[Entry]]:
        found = defaultdict(list)
        for _, entry in self._head.live():
            found[entry.size, entry.rows].append(entry)
        return found

    def _are_equal(self, one: Entry, other: Entry) -> bool:
        bench = self._head.bench
        if not bench.exists(one.path):
            return False
        first, second = (bench.storage.chunks(absolute(entry.path), one.size) for entry in (one, other))
        return all(map(operator.eq, first, second))

    def _deletes_of(self, data: Entry) -> Iterator[Slot]:
        return (slot for slot, entry in self._deletes if self._may_apply(entry, data))

    @cached_property
    def _deletes(self) -> list[tuple[Slot, Entry]]:
        return [(slot, entry) for slot, entry in self._head.live() if entry.content != DATA]

    def _may_apply(self, delete: Entry, data: Entry) -> bool:
        if delete.content != EQUALITY_DELETES and (target := sole_target(delete)) is not None:
            return target == data.path
        return applies(delete, data.sequence) and scope_of(delete, self._table) in (
            None,
            (data.spec_id, data.partition),
        )

    def _lost_deletes(self, slot: Slot, why: str) -> None:
        head, delete = self._head, self._head.entry(slot)
        data = (entry for place, entry in head.live() if entry.content == DATA and place not in self.lost)
        if masked := [entry for entry in data if self._may_apply(delete, entry)]:
            known = f"It holds {delete.rows:,} deletes for {len(masked):,} live data files, such as {masked[0].path}"
            reason = f"The delete file is lost: {why}. {known}. Without it those rows would come back. Restore a copy"
            self._refuse("F-EXISTS", delete.path, reason)
        else:
            head.remove(slot)
            head.note("drop_deletes", delete.path, "drop a lost delete file that applies to no live data file")

    def _vectors(self) -> None:
        head, by_target = self._head, defaultdict(list)
        for slot, entry in head.live():
            if entry.is_vector:
                by_target[entry.target].append(slot)
        forgets = any(finding.expected == "all earlier deletes" for finding in self._findings)
        for slot, data in [item for item in head.live() if item[1].path in by_target and item[0] not in self.lost]:
            vectors = [head.entry(place) for place in by_target[data.path]]
            if (len(vectors) > 1 or forgets) and self._merge(head.entry(slot), by_target[data.path]):
                continue
            if vectors[0].spec_id == data.spec_id and vectors[0].partition != data.partition:
                head.correct(by_target[data.path][0], vectors[0]._replace(partition=data.partition))
                head.note("correct_entry", vectors[0].path, "put the vector into the partition of its data file")

    @cached_property
    def _position_deletes(self) -> dict[str | None, dict[tuple[str, int | None], Entry]]:
        """Those of this head and of its parent, by the one data file that they are for, if there is just one."""
        found: dict[str | None, dict[tuple[str, int | None], Entry]] = defaultdict(dict)
        for entry in (*self._before.values(), *(entry for _, entry in self._head.live())):
            if entry.content == POSITION_DELETES:
                found[sole_target(entry)][entry.key] = entry
        return found

    def _merge(self, data: Entry, vectors: list[Slot]) -> bool:
        """Whether the data file needed a new vector."""
        head, positions = self._head, BitMap64()
        for delete in (self._position_deletes[data.path] | self._position_deletes[None]).values():
            if self._may_apply(delete, data):
                positions |= head.reader.positions(delete).get(data.path, BitMap64())
        if len(vectors) == 1 and positions == head.reader.positions(head.entry(vectors[0]))[data.path]:
            return False
        path = head.new_file(parent(data.path), "-deletes.puffin")
        content, entry = write_vector(path, data, positions)
        head.files[path] = head.bench.scratch(content)
        head.added.append(entry)
        for slot in vectors:
            head.remove(slot)
        head.note("merge_vectors", data.path, f"merge the file's deletes into one vector of {len(positions):,} rows")
        return True
