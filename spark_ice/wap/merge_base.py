"""Finds where a branch's own work begins, so that adopting it takes no row twice. Where history is gone, it refuses."""

from __future__ import annotations

from collections.abc import Mapping

from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN, Snapshot, TableState
from spark_ice.operations.refs import adoption_pin
from spark_ice.publish.receipts import earlier_states


def new_work_begins(table: LoadedTable, branch: str, target: str, adopted: int | None, since: int | None) -> int | None:
    """The branch's last snapshot that is not new: the last adopted, `since`, or where it left the target or main."""
    state, earlier = table.state, earlier_states(table)
    known, head = dict(state.snapshots), state.head(branch)
    assert head is not None
    is_pinned = adopted is not None and state.head(adoption_pin(target, branch)) == adopted
    while True:
        own = _line(known, head)
        ids = _ids(own)
        others = [] if since is not None else [_line(known, state.head(ref)) for ref in (target, MAIN)]
        old = {adopted, since, *(key for line in others for key in _ids(line))} - {None}
        at = next((index for index, key in enumerate(ids) if key in old), len(ids) - 1)
        found = ids[at]
        if found is not None and (found in (adopted, since) or not at):
            break
        if (found in old or found is None) and all(_reaches_before(line, own[at - 1]) for line in others):
            break
        if (before := next(earlier, None)) is None:
            if is_pinned and adopted in table.manifest_authors(head):
                return adopted
            raise SnapshotNotFound(
                f"The history that shows where {branch!r} of {table.name} began is gone. Pass since=.",
                table=table.name,
                point=branch,
            )
        known = {**before.snapshots, **known}
    if since is not None and found is None:
        raise UsageError(f"Snapshot {since} is not in the history of {branch!r} of {table.name}.")
    if is_pinned and since is None and found != adopted and adopted is not None:
        # A branch that was made again after the adoption begins at a newer snapshot. One that was rewound does not.
        fork = known.get(found or 0)
        if found is None or (fork is not None and _age(fork) < _age(known[adopted])):
            raise UsageError(
                f"{branch!r} of {table.name} no longer descends from the snapshot {adopted} that was last adopted."
                " Pass since= to say where its new work begins."
            )
    return found


def require_one_route(state: TableState, branch: str, target: str) -> None:
    """Adoption copies rows, so a branch's work that could come by two routes would come twice."""
    branches = {MAIN, *(name for name, ref in state.refs.items() if ref.type == "branch")}

    def sources(start: str) -> set[str]:
        found, waiting = {start}, [start]
        while waiting:
            into = waiting.pop()
            more = {name for name in branches - found if adoption_pin(into, name) in state.refs}
            more -= {branch} if into == target else set()
            found |= more
            waiting += more
        return found

    if twice := sources(branch) & sources(target):
        raise UsageError(
            f"Rows of {min(twice)!r} would reach {target!r} by two routes, and so twice. Nothing was published. Make"
            " the branch again with create_branch(replace=True), or pass since= to say where its new work begins."
        )


def _line(known: Mapping[int, Snapshot], head: int | None) -> list[Snapshot]:
    line = []
    while head is not None and head in known:
        line.append(known[head])
        head = known[head].parent
    return line


def _ids(line: list[Snapshot]) -> list[int | None]:
    """With the parent of the oldest, which is None if the line is whole."""
    return [*(snapshot.id for snapshot in line), *(snapshot.parent for snapshot in line[-1:])]


def _reaches_before(line: list[Snapshot], commit: Snapshot) -> bool:
    """Whether enough of the line is known to be sure that the commit is not on it."""
    return not line or line[-1].parent is None or _age(line[-1]) < _age(commit) or line[-1].parent == commit.parent


def _age(snapshot: Snapshot) -> tuple[int, int]:
    return snapshot.sequence, snapshot.timestamp_ms
