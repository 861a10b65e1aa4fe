"""Tries a catalog and its storage through Spark's own JVM, as a job would, and leaves nothing behind."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from spark_ice import names
from spark_ice.config import Profile, redact
from spark_ice.config.model import scheme
from spark_ice.errors import ServiceError
from spark_ice.launch.setup_errors import failure_as_error
from spark_ice.launch.sibling import activated

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_CONTENT = b"spark-ice doctor"


def probe_catalog(spark: SparkSession, name: str) -> list[str]:
    """The catalog's top namespaces."""
    with _explained(spark):
        found = spark._jsparkSession.sessionState().catalogManager().catalog(name).listNamespaces()
        return [namespace[0] for namespace in found]


def probe_storage(spark: SparkSession, profile: Profile, name: str, namespaces: list[str]) -> str | None:
    """Writes a small file, reads it back and deletes it. Returns its folder, or None if there is no place to try."""
    file_name = f"_spark_ice_doctor_{uuid.uuid4().hex}"
    with _explained(spark):
        io, folder = _storage(spark, profile, name, namespaces, file_name)
        if io is None:
            return None
        path = f"{folder.rstrip('/')}/{file_name}"
        output = io.newOutputFile(path).create()
        try:
            output.write(bytearray(_CONTENT))
            output.close()
            stream = io.newInputFile(path).newStream()
            content = bytes(stream.readAllBytes())
            stream.close()
        finally:
            io.deleteFile(path)
    if content != _CONTENT:
        raise ServiceError(f"A file written to {folder} read back with other content. Check the store, and any proxy.")
    return folder


def _storage(spark: SparkSession, profile: Profile, name: str, namespaces: list[str], table: str) -> tuple[Any, str]:
    jvm: Any = spark._jvm
    iceberg, session = jvm.org.apache.iceberg, spark._jsparkSession
    properties = profile.catalog_properties(name)
    warehouse = properties.get("warehouse", "")
    if profile.catalogs[name].type != "rest" and (scheme(warehouse) or warehouse.startswith("/")):
        hadoop = iceberg.spark.SparkUtil.hadoopConfCatalogOverrides(session, name)
        implementation = properties.get("io-impl", "org.apache.iceberg.hadoop.HadoopFileIO")
        return iceberg.CatalogUtil.loadFileIO(implementation, properties, hadoop), warehouse
    if not namespaces:
        return None, ""
    # Only the catalog knows the place, and perhaps the keys. It tells both for a table that is begun, never committed.
    identifier = iceberg.spark.Spark3Util.identifierToTableIdentifier(
        iceberg.spark.Spark3Util.catalogAndIdentifier(session, names.quote(name, namespaces[0], table)).identifier()
    )
    schema = iceberg.SchemaParser.fromJson(
        '{"type": "struct", "fields": [{"id": 1, "name": "id", "required": false, "type": "int"}]}'
    )
    catalog = iceberg.spark.Spark3Util.loadIcebergCatalog(session, name)
    staged = catalog.newCreateTableTransaction(identifier, schema).table()
    return staged.io(), str(staged.location())


@contextmanager
def _explained(spark: SparkSession) -> Iterator[None]:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors.exceptions.captured import CapturedException

    try:
        with activated(spark):
            yield
    except (Py4JJavaError, CapturedException) as failure:
        raise failure_as_error(failure) from (failure if redact(str(failure)) == str(failure) else None)
