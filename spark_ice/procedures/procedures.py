"""The procedures' signatures. An argument left at None takes Iceberg's default."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from spark_ice.common.options import public
from spark_ice.procedures import outputs as out
from spark_ice.procedures.arguments import Location, Pairs, When
from spark_ice.procedures.calling import Caller


@public
class Procedures(Caller):
    """`orders.procedures.rewrite_data_files(where="region = 'EU'")`. The argument `table` is always this table.

    These do what Iceberg does, without audits. `Table.maintain` also minds the table's consumers and receipts.
    """

    def rollback_to_snapshot(self, snapshot_id: int) -> out.SnapshotMoved:
        """Move main back to one of its ancestors, in one commit."""
        return self._one("rollback_to_snapshot", out.SnapshotMoved, locals())

    def rollback_to_timestamp(self, timestamp: When) -> out.SnapshotMoved:
        """Move main back to its last ancestor from before an instant, or from before so long ago, in one commit."""
        return self._one("rollback_to_timestamp", out.SnapshotMoved, locals())

    def set_current_snapshot(self, snapshot_id: int | None = None, *, ref: str | None = None) -> out.SnapshotMoved:
        """Move main to any snapshot, named by exactly one of its id and a ref, in one commit."""
        return self._one("set_current_snapshot", out.SnapshotMoved, locals())

    def cherrypick_snapshot(self, snapshot_id: int) -> out.SnapshotPicked:
        """Apply an append or a dynamic overwrite to main, in one commit."""
        return self._one("cherrypick_snapshot", out.SnapshotPicked, locals())

    def publish_changes(self, wap_id: str) -> out.SnapshotPicked:
        """Apply the snapshot that was staged under `spark.wap.id` to main, in one commit."""
        return self._one("publish_changes", out.SnapshotPicked, locals())

    def fast_forward(self, branch: str, to: str) -> out.FastForwarded:
        """Move `branch` to the head of `to`, which must descend from it, in one commit."""
        return self._one("fast_forward", out.FastForwarded, locals())

    def ancestors_of(self, snapshot_id: int | None = None) -> list[out.Ancestor]:
        """A snapshot (by default main's head) and its retained ancestors, newest first. Commits nothing."""
        return self._rows("ancestors_of", out.Ancestor, locals())

    def expire_snapshots(
        self,
        *,
        older_than: When | None = None,
        retain_last: int | None = None,
        max_concurrent_deletes: int | None = None,
        stream_results: bool | None = None,
        snapshot_ids: Sequence[int] | None = None,
        clean_expired_metadata: bool | None = None,
    ) -> out.SnapshotsExpired:
        """Remove old snapshots, and `snapshot_ids` too, in one commit. Then delete the files that only they use."""
        return self._one("expire_snapshots", out.SnapshotsExpired, locals())

    def remove_orphan_files(
        self,
        *,
        older_than: When | None = None,
        location: Location | None = None,
        dry_run: bool | None = None,
        max_concurrent_deletes: int | None = None,
        file_list_view: str | None = None,
        equal_schemes: Mapping[str, str] | None = None,
        equal_authorities: Mapping[str, str] | None = None,
        prefix_mismatch_mode: Literal["ERROR", "IGNORE", "DELETE"] | None = None,
        prefix_listing: bool | None = None,
        stream_results: bool | None = None,
    ) -> out.OrphanFiles:
        """Delete old files under the location that the table does not use. Commits nothing.

        Refuses if another table or a checkpoint lies there. `prefix_listing` is on where Hadoop is not the FileIO.
        """
        rows = self._call("remove_orphan_files", self._for_orphans(dict(locals())))
        return out.OrphanFiles(tuple(row["orphan_file_location"] for row in rows))

    def rewrite_data_files(
        self,
        *,
        strategy: Literal["binpack", "sort"] | None = None,
        sort_order: str | None = None,
        options: Pairs | None = None,
        where: str | None = None,
        branch: str | None = None,
    ) -> out.DataFilesRewritten:
        """Compact, and commit one `replace` snapshot, or several with partial progress.

        `sort_order` is `"a DESC, b"` or `"zorder(a, b)"`; `where` chooses files, not rows.
        """
        return self._one("rewrite_data_files", out.DataFilesRewritten, locals())

    def rewrite_manifests(
        self, *, use_caching: bool | None = None, spec_id: int | None = None, sort_by: Sequence[str] | None = None
    ) -> out.ManifestsRewritten:
        """Regroup the manifests of one partition spec, in one commit. `sort_by` needs Spark 4.1."""
        return self._one("rewrite_manifests", out.ManifestsRewritten, locals())

    def rewrite_position_delete_files(
        self, *, options: Pairs | None = None, where: str | None = None
    ) -> out.DeleteFilesRewritten:
        """Compact position deletes, and drop those of data files that are gone. Commits a `replace` snapshot."""
        return self._one("rewrite_position_delete_files", out.DeleteFilesRewritten, locals())

    def rewrite_table_path(
        self,
        source_prefix: Location,
        target_prefix: Location,
        *,
        start_version: str | None = None,
        end_version: str | None = None,
        staging_location: Location | None = None,
        create_file_list: bool | None = None,
    ) -> out.TablePathRewritten:
        """Stage a copy of the metadata with another prefix, and list the files to copy. Commits nothing."""
        return self._one("rewrite_table_path", out.TablePathRewritten, locals())

    def snapshot(
        self,
        source_table: str,
        *,
        location: Location | None = None,
        properties: Pairs | None = None,
        parallelism: int | None = None,
        ignore_missing_files: bool | None = None,
    ) -> out.TableSnapshotted:
        """Commit this table as a new Iceberg table over the files of a Spark table, which stays as it is."""
        return self._one("snapshot", out.TableSnapshotted, locals())

    def migrate(
        self,
        *,
        properties: Pairs | None = None,
        drop_backup: bool | None = None,
        backup_table_name: str | None = None,
        parallelism: int | None = None,
        ignore_missing_files: bool | None = None,
    ) -> out.TableMigrated:
        """Commit an Iceberg table over this Spark table's files, in its place. It needs Iceberg's session catalog."""
        return self._one("migrate", out.TableMigrated, locals())

    def add_files(
        self,
        source_table: str,
        *,
        partition_filter: Pairs | None = None,
        check_duplicate_files: bool | None = None,
        parallelism: int | None = None,
    ) -> out.FilesAdded:
        """Add the files of a Spark table, or of a folder (parquet.`/path`), in one commit and without copying them."""
        return self._one("add_files", out.FilesAdded, locals())

    def register_table(self, metadata_file: Location) -> out.TableRegistered:
        """Commit an existing table to the catalog under this name. Two entries for one table corrupt it."""
        return self._one("register_table", out.TableRegistered, locals())

    def create_changelog_view(
        self,
        *,
        changelog_view: str | None = None,
        options: Pairs | None = None,
        compute_updates: bool | None = None,
        identifier_columns: Sequence[str] | None = None,
        net_changes: bool | None = None,
    ) -> out.ChangelogView:
        """Make a temporary view of row changes. Commits nothing.

        It fails on merge-on-read tables, where `Table.changes` works.
        """
        return self._one("create_changelog_view", out.ChangelogView, locals())

    def compute_table_stats(
        self, *, snapshot_id: int | None = None, columns: Sequence[str] | None = None
    ) -> out.TableStats:
        """Estimate each column's number of distinct values, and commit a statistics file."""
        return self._one("compute_table_stats", out.TableStats, locals())

    def compute_partition_stats(self, *, snapshot_id: int | None = None) -> out.PartitionStats:
        """Commit a file with the counts and sizes of each partition."""
        return self._one("compute_partition_stats", out.PartitionStats, locals())
