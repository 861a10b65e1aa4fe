"""The settings that the replicate and summarize jobs share."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from spark_ice.config.model import Properties
from spark_ice.consumers.pins import PIN_AGE
from spark_ice.runner.job import AuditSpec, Duration, Job, Names, build_audits


class DerivedJob(Job):
    source: str
    target: str
    where: str | None = None
    ref: str = "main"
    pin: bool = True
    pin_for: Duration = PIN_AGE
    overwrite: bool = False
    partition_by: Names = Field(default_factory=list)
    sort_by: Names = Field(default_factory=list)
    properties: Properties = Field(default_factory=dict)
    audits: list[AuditSpec] = Field(default_factory=list)

    def options(self) -> dict[str, Any]:
        names = ("where", "ref", "pin", "pin_for", "overwrite", "partition_by", "sort_by", "properties")
        return {**{name: getattr(self, name) for name in names}, "audits": build_audits(self.audits)}
