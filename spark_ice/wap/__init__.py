"""Write-audit-publish: stages, their audits, and what happens when the table moves or the data is bad."""

from spark_ice.wap.once import write_once
from spark_ice.wap.options import Position, Quarantine, StageOptions
from spark_ice.wap.record import StageInfo
from spark_ice.wap.result import PublishResult
from spark_ice.wap.stage import Stage

__all__ = ["Position", "PublishResult", "Quarantine", "Stage", "StageInfo", "StageOptions", "write_once"]
