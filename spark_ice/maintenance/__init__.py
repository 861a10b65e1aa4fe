"""Compaction, expiry and clean-up that mind the table's consumers, stages and receipts."""

from spark_ice.maintenance.policy import Policy, PolicyOptions
from spark_ice.maintenance.results import MaintenanceIncomplete, MaintenanceResult, StepResult
from spark_ice.maintenance.running import maintain, maintain_all, save_policy, tables_in

__all__ = [
    "MaintenanceIncomplete",
    "MaintenanceResult",
    "Policy",
    "PolicyOptions",
    "StepResult",
    "maintain",
    "maintain_all",
    "save_policy",
    "tables_in",
]
