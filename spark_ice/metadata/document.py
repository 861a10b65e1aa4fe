"""A metadata file as JSON."""

from __future__ import annotations

import json
from typing import Any

from spark_ice.metadata import limits
from spark_ice.metadata.compression import decompress
from spark_ice.metadata.faults import Damaged, brief
from spark_ice.metadata.storage import Storage

GZIP_MAGIC = b"\x1f\x8b"


def read_document(storage: Storage, location: str) -> dict[str, Any]:
    return decode_document(storage.read(location, limits.METADATA_BYTES))


def decode_document(data: bytes) -> dict[str, Any]:
    for magic, codec in ((GZIP_MAGIC, "gzip"), (b"\x28\xb5\x2f\xfd", "zstandard")):
        if data.startswith(magic):
            data = decompress(codec, data, limits.METADATA_BYTES)
    document = parse_json(data)
    if not isinstance(document, dict):
        raise Damaged("the JSON is not an object")
    return document


def parse_json(data: bytes | str) -> Any:
    try:
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except RecursionError:
        raise Damaged("the JSON is nested beyond the limit") from None
    except ValueError as error:
        raise Damaged(f"not valid JSON ({brief(error)})") from None
