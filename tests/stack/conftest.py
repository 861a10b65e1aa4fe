"""One of each service for the whole run, started when a test first asks for it."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pytest

from tests.stack import services


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the logs of the services that a failed test used."""
    report = yield
    if report.failed:
        for value in (getattr(item, "funcargs", None) or {}).values():
            if isinstance(value, services.Service):
                report.sections.append((f"End of {value.log}", value.log_tail(15)))
    return report


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stack")


@pytest.fixture(scope="session")
def minio(folder) -> Iterator[services.MinIO]:
    with services.MinIO(folder / "minio") as store, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in services.aws_environment(store.endpoint).items():
            patch.setenv(name, value)
        yield store


@pytest.fixture(scope="session")
def postgres(folder) -> Iterator[services.PostgreSQL]:
    with services.PostgreSQL(folder / "postgres") as service:
        yield service


@pytest.fixture(scope="session")
def mariadb(folder) -> Iterator[services.MariaDB | services.MySQL]:
    with services.mariadb_or_mysql(folder / "mariadb") as service:
        yield service


@pytest.fixture(scope="session")
def hive(folder, minio) -> Iterator[services.HiveMetastore]:
    with services.HiveMetastore(folder / "hive", minio) as service:
        yield service


@pytest.fixture(scope="session")
def rest(folder, minio) -> Iterator[services.RestCatalog]:
    with services.RestCatalog(folder / "rest", minio) as service:
        yield service


@pytest.fixture(scope="session")
def moto(folder) -> Iterator[services.Moto]:
    with services.Moto(folder / "moto") as service:
        yield service


@pytest.fixture(scope="session")
def kafka(folder) -> Iterator[services.Kafka]:
    with services.Kafka(folder / "kafka") as service:
        yield service


@pytest.fixture(scope="session")
def connect(folder, kafka) -> Iterator[services.KafkaConnect]:
    with services.KafkaConnect(folder / "connect", kafka) as service:
        yield service


@pytest.fixture(scope="session")
def cluster(folder, minio) -> Iterator[services.SparkCluster]:
    with services.SparkCluster(folder / "cluster", minio.endpoint) as service:
        yield service
