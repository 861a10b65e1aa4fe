"""Change data capture: applies inserts, updates and deletes that come in any order, any number of times."""

from spark_ice.cdc.apply import apply_changes, apply_snapshot
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Rules

__all__ = ["ChangesResult", "Rules", "apply_changes", "apply_snapshot"]
