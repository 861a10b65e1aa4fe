"""The servers of the torture run, the proxies before its catalogs, and PyIceberg's way to its tables."""

import os
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from minio import MinioAdmin
from minio.credentials import StaticProvider
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

from tests.soak.proxy import Proxy
from tests.stack import services
from tests.stack.services.base import HOST
from tests.stack.services.store import REGION


class Stack:
    def __init__(self, folder):
        self.folder, self.store, self.kafka = folder, services.MinIO(folder / "minio"), services.Kafka(folder / "kafka")
        self.catalogs = {
            "postgres": services.PostgreSQL(folder / "postgres"),
            "hive": services.HiveMetastore(folder / "hive", self.store),
            "rest": services.RestCatalog(folder / "rest", self.store),
        }

    def __enter__(self):
        servers = (self.store, self.kafka, *self.catalogs.values())
        with ExitStack() as cleanup:
            cleanup.enter_context(mock.patch.dict(os.environ, services.aws_environment(self.store.endpoint)))
            for server in servers:
                cleanup.callback(server.close)
            self.store.start()
            services.start_all(*servers)
            self.proxies = {name: cleanup.enter_context(Proxy(name, one.port)) for name, one in self.catalogs.items()}
            files, (postgres, hive, rest) = self.store.iceberg_properties(), self.catalogs.values()
            self._clients = {
                "postgres": SqlCatalog("postgres", uri=postgres.sqlalchemy_uri(), pool_pre_ping="true", **files),
                "hive": HiveCatalog("hive", uri=hive.uri, **files),
                "rest": RestCatalog("rest", uri=rest.uri, **files),
            }
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def table(self, name):
        """As PyIceberg reads it, with none of the kit's code. Only one thread at a time may call this."""
        catalog, _, rest = name.partition(".")
        return self._clients[catalog].load_table(rest)

    def set_quota(self, size):
        """MinIO refuses every object that would take the bucket past `size` bytes. Zero lifts the quota."""
        store = self.store
        keys = StaticProvider(store.access_key, store.secret_key)
        admin = MinioAdmin(endpoint=f"{HOST}:{store.port}", credentials=keys, region=REGION, secure=False)
        admin.bucket_quota_set(store.bucket, size)

    def environment(self):
        """For a process that uses the profile `soak`."""
        postgres, ports = self.catalogs["postgres"], {name: proxy.port for name, proxy in self.proxies.items()}
        return os.environ | {
            "SPARK_ICE_CONFIG": str(Path(__file__).with_name("spark-ice.toml")),
            "SPARK_LOCAL_IP": HOST,
            "SOAK_FOLDER": str(self.folder),
            "POSTGRES_URI": postgres.jdbc_uri().replace(str(postgres.port), str(ports["postgres"])),
            "HIVE_URI": f"thrift://{HOST}:{ports['hive']}",
            "REST_URI": f"http://{HOST}:{ports['rest']}",
            "DATABASE_PASSWORD": postgres.password,
            "S3_ENDPOINT": self.store.endpoint,
            "S3_ACCESS_KEY": self.store.access_key,
            "S3_SECRET_KEY": self.store.secret_key,
        }
