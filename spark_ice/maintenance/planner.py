"""Decides whether a step is worth doing, and says why. Nothing here reads or writes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spark_ice.common.durations import duration_text
from spark_ice.common.results import counted
from spark_ice.engine.maintenance.health import Candidates, Deletes
from spark_ice.engine.maintenance.listing import Manifest
from spark_ice.errors import UsageError
from spark_ice.iceberg.properties import DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX, number
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.iceberg.terms import sort_term
from spark_ice.maintenance.policy import Policy
from spark_ice.names import find_column, pick_columns, quote, quote_all
from spark_ice.wap.record import StageInfo, records

# Upkeep merges only files of like size. So a row is rewritten a few times in all, however large its table grows.
_SIZE_CLASSES = (256 << 10, 4 << 20, 48 << 20)
_MOST_FILES_AT_ONCE = 2000
LEAST_JOINED_ROW_GROUP = 1 << 20
"""Smaller row groups compress and scan badly, so their rows are worth encoding again."""
_POSITION_DELETES_COLUMNS = {"file_path", "pos", "row", "partition", "spec_id", "delete_file_path"}


@dataclass(frozen=True)
class Decision:
    """`files` are those that the step would rewrite or delete, with their sizes."""

    act: bool
    reason: str
    files: Mapping[str, int] = field(default_factory=dict)


def rewrite_obstacle(state: TableState) -> str | None:
    """Why main's files must stay as they are for now, if so."""
    if state.head() is None:
        return "the table has no snapshot"
    for record in records(state):
        # A stage that is still writing runs its writes again by itself. One that waits may have no way to.
        waits = record.state in ("written", "audited") and record.branch.target == MAIN
        if waits and any(step.reads != "nothing" for step in record.steps):
            return f"the stage {record.name!r} waits to be published, and changes files that this could rewrite"
    return None


def size_classes(state: TableState, policy: Policy) -> list[int]:
    """The sizes below which upkeep merges files, one pass for each."""
    return sorted({min(size, _target_size(state, policy) // 2) for size in _SIZE_CLASSES})


def _target_size(state: TableState, policy: Policy) -> int:
    return policy.target_file_size or number(state, "write.target-file-size-bytes", 512 << 20)


def fills_its_class(state: TableState, policy: Policy, found: Candidates, below: int) -> bool:
    """Whether a pass has enough files of its own size class, and not only the smaller ones of the latest batches.

    Batches that land during upkeep would otherwise have the large files rewritten in every round.
    """
    floor = max((size for size in size_classes(state, policy) if size < below), default=0)
    counts = (sum(size >= floor for size in group) for group in found.groups)
    return not floor or any(count >= policy.min_input_files - 1 for count in counts)


def may_join(state: TableState, policy: Policy, found: Candidates) -> bool:
    """Whether copying the files' row groups can stand in for a rewrite. The driver does it, so it must be little."""
    properties = state.properties
    return (
        state.format_version < 3  # from 3 on, a rewrite must store each row's id
        and not found.with_deletes
        and compaction_order(state, policy)[0] == "binpack"
        and properties.get("write.format.default", "parquet").lower() == "parquet"
        and not any(key.startswith(("write.parquet.bloom-filter-enabled.", "encryption.")) for key in properties)
        and sum(found.files.values()) <= _target_size(state, policy)
        and all(len(group) > 1 and sum(group) >= len(group) * LEAST_JOINED_ROW_GROUP for group in found.groups)
    )


def _clashing_field(state: TableState) -> str | None:
    """A partition field with the name of a column of Iceberg's `position_deletes` table, which then can't be read."""
    names = {field["name"] for spec in state.raw.get("partition-specs") or () for field in spec["fields"]}
    return min(names & _POSITION_DELETES_COLUMNS, default=None)


def compaction_options(state: TableState, policy: Policy, below: int | None) -> dict[str, str]:
    """With `below`, only smaller files count as badly sized, and the work of one pass is bounded."""
    size_class = {
        "min-file-size-bytes": below,
        "max-file-size-bytes": 2**62,
        "max-files-to-rewrite": _MOST_FILES_AT_ONCE,
    }
    delete_files = policy.min_delete_files
    if state.format_version == 2 and _clashing_field(state):  # the only way left to be rid of stacked deletes
        delete_files = min(delete_files, policy.min_position_files)
    chosen = {
        "min-input-files": policy.min_input_files,
        "delete-ratio-threshold": policy.delete_ratio,
        "delete-file-threshold": delete_files,
        "rewrite-all": policy.rewrite_all,
        "target-file-size-bytes": policy.target_file_size and int(policy.target_file_size),
        **({} if below is None else size_class),
    }
    return {key: str(value).lower() for key, value in chosen.items() if value is not None}


def compaction_order(state: TableState, policy: Policy) -> tuple[str, str | None]:
    """The strategy, and the procedure's `sort_order`. Raises if they don't fit the table."""
    is_sorted = bool(policy.sort_by or state.raw.get("default-sort-order-id"))
    strategy = policy.strategy or ("sort" if is_sorted else "binpack")
    if strategy == "binpack" and policy.sort_by:
        raise UsageError("The strategy binpack does not sort. Leave out sort_by, or choose sort or zorder.")
    if strategy != "binpack" and not (is_sorted if strategy == "sort" else policy.sort_by):
        raise UsageError(f"The strategy {strategy} needs columns. Name them in sort_by.")
    if strategy == "zorder":
        return strategy, f"zorder({quote_all(pick_columns(policy.sort_by, state.columns, 'The table'))})"
    return strategy, ", ".join(_sort_sql(text, state.columns) for text in policy.sort_by) or None


def _sort_sql(text: str, columns: Sequence[str]) -> str:
    if column := find_column(text, columns):
        return quote(column)
    term = sort_term(text, columns)
    if not any(term.column == column or term.column.startswith(f"{column}.") for column in columns):
        pick_columns(term.column, columns, "The table")  # raises, with the nearest name
    return text


def plan_compaction(state: TableState, policy: Policy, found: Candidates) -> Decision:
    if not found.files:
        scope = "no partition" if policy.where is None else f"no partition with {policy.where}"
        return Decision(False, f"{scope} has {policy.min_input_files} badly sized files, or a file with many deletes")
    why = "all were asked for" if policy.rewrite_all else "they are badly sized"
    why += f", or carry deletes ({found.with_deletes:,} do)" if found.with_deletes and not policy.rewrite_all else ""
    files = f"{counted(len(found.files), 'data file')} in {counted(len(found.groups), 'group')}"
    return Decision(True, f"{compaction_order(state, policy)[0]} {files}: {why}", found.files)


def plan_position_deletes(state: TableState, policy: Policy, deletes: Deletes) -> Decision:
    if not deletes.position_files:
        return Decision(False, "no position delete file is in use")
    if state.format_version != 2:
        return Decision(False, "in format version 3, writes and compaction replace position delete files")
    if name := _clashing_field(state):
        return Decision(False, f"Iceberg can't merge them with a partition field {name!r}; compaction applies them")
    found = f"a data file is read with up to {counted(deletes.stacked, 'position delete file')}"
    if deletes.stacked < policy.min_position_files:
        return Decision(False, f"{found}, and they are merged from {policy.min_position_files} on")
    return Decision(True, found, deletes.position_files)


def plan_dangling_deletes(deletes: Deletes) -> Decision:
    if not deletes.dangling:
        return Decision(False, "no delete file is dangling")
    return Decision(True, f"no data file is left for {counted(len(deletes.dangling), 'delete file')}", deletes.dangling)


def plan_manifests(state: TableState, policy: Policy, manifests: Sequence[Manifest]) -> Decision:
    target = max(1, number(state, "commit.manifest.target-size-bytes", 8 << 20))
    groups: dict[tuple[int, bool], dict[str, int]] = defaultdict(dict)
    for manifest in manifests:
        groups[manifest.spec_id, manifest.holds_deletes][manifest.path] = manifest.size
    files, needed = {}, 0
    for group in groups.values():
        enough = math.ceil(sum(group.values()) / target)
        if len(group) >= max(policy.min_manifests, 2 * enough):
            files.update(group)
            needed += enough
    if not files:
        found = counted(len(manifests), "manifest")
        return Decision(False, f"main has {found}, and it takes {policy.min_manifests} small ones of a kind")
    return Decision(True, f"{counted(len(files), 'manifest')} would fit in {needed:,}", files)


def plan_stages(stages: Sequence[StageInfo], policy: Policy) -> Decision:
    limit = duration_text(policy.stage_idle)
    if old := [repr(stage.name) for stage in stages if stage.idle >= policy.stage_idle]:
        return Decision(True, f"untouched for {limit}: {', '.join(old)}")
    return Decision(False, f"of {counted(len(stages), 'open stage')}, none has been untouched for {limit}")


def plan_metadata(state: TableState, policy: Policy, *, commits_often: bool) -> Decision:
    """Iceberg deletes old metadata files at each commit once it is told to. Their sizes are not known here.

    A table that commits often can't wait for its log to be full, since files would drop out of it before the next run.
    """
    setting, tracked = state.properties.get(DELETE_AFTER_COMMIT), state.earlier_metadata
    is_on, now = (setting or "").lower() == "true", max(1, number(state, PREVIOUS_VERSIONS_MAX, 100))
    most = policy.keep_metadata_files or now
    if setting is not None and not is_on and policy.keep_metadata_files is None:
        return Decision(False, f"the table sets {DELETE_AFTER_COMMIT} to {setting}")
    if is_on and most == now:
        return Decision(False, f"each commit already deletes all but the last {counted(most, 'metadata file')}")
    if len(tracked) < most and most <= now and not commits_often:
        return Decision(False, f"the table tracks {counted(len(tracked), 'old metadata file')}, and may keep {most:,}")
    going = [*tracked, state.metadata_location][:-most]
    reason = f"from now on, each commit deletes all but the last {counted(most, 'metadata file')}"
    return Decision(True, reason, dict.fromkeys(going, 0))
