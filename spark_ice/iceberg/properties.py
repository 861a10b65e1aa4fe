"""Iceberg's own table properties that decide what may be deleted or rewritten, and how they are read."""

from __future__ import annotations

import re

from spark_ice.errors import ConfigError
from spark_ice.iceberg.state import TableState

DELETE_AFTER_COMMIT = "write.metadata.delete-after-commit.enabled"
MERGE_MODE = "write.merge.mode"
PREVIOUS_VERSIONS_MAX = "write.metadata.previous-versions-max"


def may_delete(state: TableState) -> bool:
    """Whether the table's files are its own. As in Iceberg, any value of `gc.enabled` but `true` says no."""
    return state.properties.get("gc.enabled", "true").lower() == "true"


def number(state: TableState, key: str, default: int, *, signed: bool = False) -> int:
    """A numeric property, which nothing checks when it is set."""
    text = state.properties.get(key, str(default))
    if not re.fullmatch(r"\s*[-+]?\d+\s*" if signed else r"\s*\+?\d+\s*", text):
        raise ConfigError(f"The table property {key} must be a whole number, not {text!r}. Correct or remove it.")
    return int(text)
