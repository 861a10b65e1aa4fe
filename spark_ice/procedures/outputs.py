"""What the procedures return. Each field has the name of Iceberg's output column."""

from __future__ import annotations

from dataclasses import dataclass

from spark_ice.common.results import Result


@dataclass(frozen=True)
class SnapshotMoved(Result):
    previous_snapshot_id: int | None
    current_snapshot_id: int


@dataclass(frozen=True)
class SnapshotPicked(Result):
    source_snapshot_id: int
    current_snapshot_id: int


@dataclass(frozen=True)
class FastForwarded(Result):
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
    rewritten_data_files_count: int
    added_data_files_count: int
    rewritten_bytes_count: int
    failed_data_files_count: int
    removed_delete_files_count: int


@dataclass(frozen=True)
class ManifestsRewritten(Result):
    rewritten_manifests_count: int
    added_manifests_count: int


@dataclass(frozen=True)
class DeleteFilesRewritten(Result):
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
    imported_files_count: int


@dataclass(frozen=True)
class TableMigrated(Result):
    migrated_files_count: int


@dataclass(frozen=True)
class FilesAdded(Result):
    added_files_count: int
    changed_partition_count: int | None


@dataclass(frozen=True)
class TableRegistered(Result):
    current_snapshot_id: int | None
    total_records_count: int | None
    total_data_files_count: int | None


@dataclass(frozen=True)
class ChangelogView(Result):
    changelog_view: str


@dataclass(frozen=True)
class TableStats(Result):
    statistics_file: str | None


@dataclass(frozen=True)
class PartitionStats(Result):
    partition_statistics_file: str | None
