"""What the procedures return. Each field has the name of Iceberg's output column."""

from __future__ import annotations

from dataclasses import dataclass

from spark_ice.common.results import Result


@dataclass(frozen=True)
class SnapshotMoved(Result):
    """Main's head before and after."""

    previous_snapshot_id: int | None
    current_snapshot_id: int


@dataclass(frozen=True)
class SnapshotPicked(Result):
    """The snapshot that was applied, and main's head after it."""

    source_snapshot_id: int
    current_snapshot_id: int


@dataclass(frozen=True)
class FastForwarded(Result):
    """The branch, and its head before and after."""

    branch_updated: str
    previous_ref: int | None
    updated_ref: int


@dataclass(frozen=True)
class Ancestor(Result):
    """`timestamp` is in milliseconds since the epoch."""

    snapshot_id: int
    timestamp: int


@dataclass(frozen=True)
class SnapshotsExpired(Result):
    """How many files of each kind were deleted."""

    deleted_data_files_count: int
    deleted_position_delete_files_count: int
    deleted_equality_delete_files_count: int
    deleted_manifest_files_count: int
    deleted_manifest_lists_count: int
    deleted_statistics_files_count: int


@dataclass(frozen=True)
class OrphanFiles(Result):
    """Iceberg's rows, as one column."""

    orphan_file_location: tuple[str, ...]


@dataclass(frozen=True)
class DataFilesRewritten(Result):
    """What a compaction replaced, wrote and failed on."""

    rewritten_data_files_count: int
    added_data_files_count: int
    rewritten_bytes_count: int
    failed_data_files_count: int
    removed_delete_files_count: int


@dataclass(frozen=True)
class ManifestsRewritten(Result):
    """How many manifests were replaced, and by how many."""

    rewritten_manifests_count: int
    added_manifests_count: int


@dataclass(frozen=True)
class DeleteFilesRewritten(Result):
    """The position delete files that were replaced, and those that replace them."""

    rewritten_delete_files_count: int
    added_delete_files_count: int
    rewritten_bytes_count: int
    added_bytes_count: int


@dataclass(frozen=True)
class TablePathRewritten(Result):
    """The two counts are None before Iceberg 1.11."""

    latest_version: str
    file_list_location: str
    rewritten_manifest_file_paths_count: int | None
    rewritten_delete_file_paths_count: int | None


@dataclass(frozen=True)
class TableSnapshotted(Result):
    """How many files the new table took in."""

    imported_files_count: int


@dataclass(frozen=True)
class TableMigrated(Result):
    """How many files the migrated table took in."""

    migrated_files_count: int


@dataclass(frozen=True)
class FilesAdded(Result):
    """How many files were added, and to how many partitions."""

    added_files_count: int
    changed_partition_count: int | None


@dataclass(frozen=True)
class TableRegistered(Result):
    """The head and the totals of the registered table. They are None if it is empty."""

    current_snapshot_id: int | None
    total_records_count: int | None
    total_data_files_count: int | None


@dataclass(frozen=True)
class ChangelogView(Result):
    """The name of the temporary view."""

    changelog_view: str


@dataclass(frozen=True)
class TableStats(Result):
    """The file that was committed; None for an empty table."""

    statistics_file: str | None


@dataclass(frozen=True)
class PartitionStats(Result):
    """The file that was committed; None for an empty table."""

    partition_statistics_file: str | None
