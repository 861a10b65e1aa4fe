"""The text form of the records that the kit keeps in tables. docs/formats.md lists them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from spark_ice.errors import ConfigError

VERSION = 1


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()[:24]


def dump(value: Mapping[str, Any]) -> str:
    """Any of the kit's stored records as text, with the format version."""
    return json.dumps({"v": VERSION, **value}, separators=(",", ":"))


def parse(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
        version = value.pop("v")
    except (ValueError, KeyError, AttributeError, TypeError):
        raise ConfigError(f"{what} is damaged. Restore it from an earlier metadata file of the table.") from None
    if version != VERSION:
        raise ConfigError(f"{what} has format version {version}, and this release reads {VERSION}. Upgrade spark-ice.")
    return dict(value)
