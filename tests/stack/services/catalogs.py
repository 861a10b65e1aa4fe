"""Catalog servers whose tables live in MinIO: Hive Metastore, Iceberg's REST server, and Glue on moto."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import boto3

from tests.stack.services import software
from tests.stack.services.base import HOST, Service
from tests.stack.services.store import REGION, MinIO, aws_environment

LAUNCHERS = Path(__file__).with_name("java")


class _JavaCatalog(Service):
    """A launcher from java/, which takes a host, a port and a file of settings."""

    def __init__(self, folder: Path, store: MinIO, scheme: str, prefix: str) -> None:
        super().__init__(folder)
        self.store = store
        self.uri = f"{scheme}://{HOST}:{self.port}"
        self.warehouse = f"s3://{store.bucket}/{prefix}"

    def settings(self) -> dict[str, str]:
        raise NotImplementedError

    def prepare(self) -> None:
        self.write_properties("server.properties", self.settings())

    def environment(self) -> dict[str, str]:
        return super().environment() | aws_environment(self.store.endpoint)


class HiveMetastore(_JavaCatalog):
    """Hive Metastore 2.3, from PySpark's own jars, on a Derby database."""

    def __init__(self, folder: Path, store: MinIO) -> None:
        super().__init__(folder, store, "thrift", "hive")

    def settings(self) -> dict[str, str]:
        # The server makes each database's and table's folder itself, so it needs S3A too.
        return self.store.hadoop_properties() | {
            "hive.metastore.warehouse.dir": self.warehouse,
            "hive.metastore.schema.verification": "false",
            "javax.jdo.option.ConnectionURL": "jdbc:derby:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            # PySpark lacks the default pool, BoneCP; without another, every commit waits for a lock for ever.
            "datanucleus.connectionPoolingType": "DBCP",
        }

    def command(self) -> list[object]:
        java = software.java(software.spark_home() / "jars", software.s3a_jars().path())
        return [*java, LAUNCHERS / "Metastore.java", HOST, self.port, "server.properties"]


class RestCatalog(_JavaCatalog):
    """Iceberg's own REST servlet over a SQLite catalog. It asks for no credentials."""

    def __init__(self, folder: Path, store: MinIO) -> None:
        super().__init__(folder, store, "http", "rest")

    def settings(self) -> dict[str, str]:
        return self.store.iceberg_properties() | {
            "type": "jdbc",
            "uri": "jdbc:sqlite:catalog.db?busy_timeout=30000",
            "clients": "1",
            "jdbc.schema-version": "V1",
            "warehouse": self.warehouse,
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        }

    def command(self) -> list[object]:
        java = software.java(software.REST_JARS.path())
        return [*java, LAUNCHERS / "RestServer.java", HOST, self.port, "server.properties"]


class Moto(Service):
    """Glue and DynamoDB, imitated by moto. Its state is in memory: a restart keeps the port and nothing else."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.endpoint = f"http://{HOST}:{self.port}"

    def client(self, service: str) -> Any:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        return boto3.client(service, endpoint_url=self.endpoint, region_name=REGION, **keys)

    def environment(self) -> dict[str, str]:
        return super().environment() | aws_environment(self.endpoint)

    def command(self) -> list[object]:
        return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", self.port]
