"""The job that appends Kafka topics or a folder's files to a table."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from spark_ice.config.model import Properties
from spark_ice.lake import Lake
from spark_ice.monitoring import TableRun
from spark_ice.runner.job import AuditSpec, Context, Duration, FilePath, Job, Names, Scope, build_audits
from spark_ice.streaming import (
    KafkaSource,
    ReplayResult,
    Source,
    StreamStatus,
    Upkeep,
    append_stream,
    replay_dead_letters,
)
from spark_ice.streaming.sources import places
from spark_ice.wap.options import OnFailure


class StreamJob(Job):
    source: Source
    table: str
    checkpoint: FilePath
    stream: str | None = None
    """The stream's name in the table. Without one, it goes by its checkpoint's location."""
    trigger: Literal["available_now"] | Duration = "available_now"
    take_over: bool = False
    columns: str | None = Field(default=None, alias="schema")
    evolve: bool = False
    ignore_extra: bool = False
    dead_letters: bool | str = False
    audits: list[AuditSpec] = Field(default_factory=list)
    on_failure: OnFailure = "keep"
    partition_by: Names = Field(default_factory=list)
    properties: Properties = Field(default_factory=dict)
    upkeep: bool | Upkeep = True

    def connectors(self) -> set[str]:
        return ({"kafka"} if isinstance(self.source, KafkaSource) else set()) | ({"avro"} & {self.source.format})

    def run_scope(self) -> Scope:
        return "whole" if self.trigger == "available_now" else "continuous"

    def written_tables(self, lake: Lake) -> list[str]:
        return [self.table]

    def run(self, lake: Lake, context: Context) -> dict[str, int]:
        totals = {"batches": 0, "rows": 0, "dead_letters": 0}
        table, inputs = lake.table(self.table), places(self.source)

        def on_batch(status: StreamStatus) -> None:
            for key, count in zip(totals, (1, status.rows, status.dead_letters), strict=True):
                totals[key] += count
            context.log("batch", **status.to_dict())
            counts = (status.rows, status.dead_letters, status.duration.total_seconds())
            context.report(TableRun(table.name, "streamed", "new records", *counts, inputs))
            context.then()

        query = append_stream(
            table.handle,
            self.source,
            trigger=self.trigger,
            take_over=self.take_over,
            partition_by=self.partition_by,
            properties=self.properties,
            on_batch=on_batch,
            **self._options(),
        )
        context.wait(query)
        context.report(TableRun(table.name, "noop", "nothing new"))  # which adds nothing to a batch's report
        return totals

    def replay(self, lake: Lake) -> ReplayResult:
        """Append the dead letters that can now be used, in one commit, and take them out of their table."""
        return replay_dead_letters(lake.table(self.table).handle, self.source, **self._options())

    def _options(self) -> dict[str, Any]:
        same = ("checkpoint", "evolve", "ignore_extra", "dead_letters", "on_failure", "upkeep")
        own = {"name": self.stream, "schema": self.columns, "audits": build_audits(self.audits)}
        return own | {name: getattr(self, name) for name in same}


JOB = StreamJob
