"""Commits to several tables at once, where the catalog can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.loaded import Edit, LoadedTable, send_commit
from spark_ice.engine.session import Engine


class TransactionalCatalog:
    def __init__(self, catalog: Any) -> None:
        self._catalog = catalog

    @classmethod
    def find(cls, engine: Engine, name: str) -> TransactionalCatalog | None:
        """The REST catalog behind a Spark catalog, if it has one and its server commits several tables at once."""
        jvm = engine.jvm
        with translated():
            catalog = engine.catalog(name).icebergCatalog()
            if catalog.getClass().getSimpleName() == "CachingCatalog":
                catalog = jvm.field(catalog, "catalog")
            if catalog.getClass().getSimpleName() != "RESTCatalog":
                return None
            endpoints = jvm.field(jvm.field(catalog, "sessionCatalog"), "endpoints")
            return cls(catalog) if endpoints.contains(jvm.iceberg("rest.Endpoint").V1_COMMIT_TRANSACTION) else None

    def commit(self, edits: Sequence[tuple[LoadedTable, Edit]]) -> None:
        """All of the edits, or none."""
        jvm, commits = edits[0][0].jvm, []
        with translated():
            for loaded, edit in edits:
                parts = jvm.array("java.lang.String", (*loaded.name.namespace, loaded.name.name))
                identifier = jvm.iceberg("catalog.TableIdentifier").of(parts)
                updated = loaded.edited(edit)
                commits.append(jvm.iceberg("catalog.TableCommit").create(identifier, loaded.metadata, updated))
        send_commit(lambda: self._catalog.commitTransaction(commits), ", ".join(str(one.name) for one, _ in edits))
