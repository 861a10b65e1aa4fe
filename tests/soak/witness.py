"""Reads the lake with PyIceberg, and so with none of the kit's code."""

from collections import Counter

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import from_bytes


class Witness:
    def __init__(self, postgres, store):
        self._catalog = SqlCatalog("lake", uri=postgres.sqlalchemy_uri(), **store.iceberg_properties())
        self.snapshots, self._manifests, self.exposed = set(), set(), []

    def rows(self, table, *columns):
        if not self._catalog.table_exists(("soak", table)):
            return Counter()
        found = self._catalog.load_table(("soak", table)).scan(selected_fields=columns).to_arrow()
        return Counter(zip(*(found[column].to_pylist() for column in columns), strict=True))

    def watch(self):
        """Look at each snapshot that has come into main's history, for a file that holds a negative amount."""
        self._catalog.engine.dispose()  # its connections may be from before a restart
        table = self._catalog.load_table(("soak", "events"))
        amount, snapshot = table.schema().find_field("amount"), table.current_snapshot()
        while snapshot is not None:
            if snapshot.snapshot_id not in self.snapshots:
                try:
                    self._look(table, snapshot, amount)
                except FileNotFoundError:  # expired since the table was loaded
                    return
            snapshot = table.snapshot_by_id(snapshot.parent_snapshot_id)

    def _look(self, table, snapshot, amount):
        for manifest in snapshot.manifests(table.io):
            if manifest.content == 0 and manifest.manifest_path not in self._manifests:
                for entry in manifest.fetch_manifest_entry(table.io):
                    if from_bytes(amount.field_type, entry.data_file.lower_bounds[amount.field_id]) < 0:
                        self.exposed.append((snapshot.snapshot_id, entry.data_file.file_path))
                self._manifests.add(manifest.manifest_path)
        self.snapshots.add(snapshot.snapshot_id)
