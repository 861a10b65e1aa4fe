"""Trino as a single node, with one Iceberg catalog, `lake`, that is a REST catalog's."""

from __future__ import annotations

import json
import urllib.request
from pathlib import Path

from tests.stack.services import software
from tests.stack.services.base import HOST, Service
from tests.stack.services.catalogs import RestCatalog
from tests.stack.services.store import REGION, aws_environment


class Trino(Service):
    def __init__(self, folder: Path, catalog: RestCatalog) -> None:
        super().__init__(folder)
        self.catalog, self.uri = catalog, f"http://{HOST}:{self.port}"

    def prepare(self) -> None:
        store = self.catalog.store
        (self.folder / "etc/catalog").mkdir(parents=True, exist_ok=True)
        node = {"node.environment": "test", "node.bind-ip": HOST, "node.internal-address": HOST}
        server = {"http-server.http.port": self.port, "discovery.uri": self.uri, "web-ui.enabled": "false"}
        self.write_properties("etc/config.properties", node | server | {"plugin.dir": software.trino_home() / "plugin"})
        lake = {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "rest",
            "iceberg.rest-catalog.uri": self.catalog.uri,
            "fs.native-s3.enabled": "true",
            "s3.endpoint": store.endpoint,
            "s3.region": REGION,
            "s3.path-style-access": "true",
            "s3.aws-access-key": store.access_key,
            "s3.aws-secret-key": store.secret_key,
        }
        self.write_properties("etc/catalog/lake.properties", lake)

    def environment(self) -> dict[str, str]:
        return super().environment() | aws_environment(self.catalog.store.endpoint)

    def command(self) -> list[object]:
        options = ["-Xmx1500m", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true"]
        classes = ["-cp", software.trino_home() / "lib/*", "io.trino.server.TrinoServer"]
        return [software.java_25(), *options, "-Duser.timezone=UTC", "-Dconfig=etc/config.properties", *classes]

    def probe(self) -> None:
        assert self.sql("SELECT count(*) FROM system.runtime.nodes") == [(1,)]

    def sql(self, statement: str) -> list[tuple[object, ...]]:
        rows, request = (
            [],
            urllib.request.Request(f"{self.uri}/v1/statement", statement.encode(), {"X-Trino-User": "t"}),
        )
        while request:
            with urllib.request.urlopen(request, timeout=120) as response:
                page = json.load(response)
            if "error" in page:
                raise RuntimeError(page["error"]["message"])
            rows += map(tuple, page.get("data", ()))
            request = page.get("nextUri")
        return rows
