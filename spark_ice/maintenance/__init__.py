"""Compaction, expiry and clean-up that mind the table's consumers, stages and receipts."""

from spark_ice.maintenance.executor import maintain, maintain_all, save_policy, tables_in
from spark_ice.maintenance.policy import Policy, PolicyOptions, Upkeep
from spark_ice.maintenance.results import MaintenanceIncomplete, MaintenanceResult, StepResult

__all__ = [
    "MaintenanceIncomplete",
    "MaintenanceResult",
    "Policy",
    "PolicyOptions",
    "StepResult",
    "Upkeep",
    "maintain",
    "maintain_all",
    "save_policy",
    "tables_in",
]
