"""Iceberg metadata, read without Java or an Iceberg library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spark_ice.errors import DataError, ServiceError

__all__ = ["read_metadata_json"]


def read_metadata_json(location: str, io_properties: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The JSON object in a table's metadata file, which may be local or on S3, plain or compressed.

    `io_properties` has Java Iceberg's names, such as `s3.endpoint`. A file that is gone or damaged raises
    `DataError`; one that storage won't hand over raises `ServiceError`.
    """
    from spark_ice.metadata.document import read_document
    from spark_ice.metadata.faults import Damaged, Missing, Unreadable
    from spark_ice.metadata.locations import absolute
    from spark_ice.metadata.storage import Storage

    try:
        return read_document(Storage(io_properties), absolute(location))
    except Unreadable as error:
        raise ServiceError(f"Can't read {location}: {error}. Check the storage settings and permissions.") from error
    except (Missing, Damaged) as error:
        raise DataError(
            f"Can't read the metadata file {location}: {error}. `spark-ice verify` finds the newest intact one."
        ) from error
