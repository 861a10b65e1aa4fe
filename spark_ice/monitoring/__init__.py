"""What jobs did, and what in a lake is behind, late or failed."""

from spark_ice.monitoring.outcomes import Failure, TableRun
from spark_ice.monitoring.results import JobRun, JobStatus, LakeStatus, PastRun, TableStatus

__all__ = ["Failure", "JobRun", "JobStatus", "LakeStatus", "PastRun", "TableRun", "TableStatus"]
