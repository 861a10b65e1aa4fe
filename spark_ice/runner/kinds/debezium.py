"""The job that keeps tables equal to a database's, from Debezium's topics in Kafka."""

from __future__ import annotations

import datetime as dt
import typing
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from spark_ice.cdc import ChangesResult, Rules
from spark_ice.cdc.debezium import Format, Ingestion, Route
from spark_ice.cdc.rules import MEMORY_SPAN, TargetOptions
from spark_ice.common.durations import parse_duration
from spark_ice.config.model import Properties, Settings
from spark_ice.errors import ConfigError, TableNotFound, UsageError
from spark_ice.lake import Lake
from spark_ice.monitoring import TableRun
from spark_ice.names import quote
from spark_ice.runner.job import AuditSpec, Context, Duration, FilePath, Job, Names, Scope, build_audits
from spark_ice.streaming import DeadLetters, KafkaSource, ReplayResult, Upkeep
from spark_ice.streaming.sources import places
from spark_ice.wap.options import OnFailure

Span = Annotated[dt.timedelta | None, BeforeValidator(lambda text: None if text == "forever" else parse_duration(text))]
_FORMAT = tuple(field.name for field in fields(Format))


class TopicSettings(Settings):
    """What may be set for all topics or for one. `Format` and `Rules` describe these."""

    keys: Names = Field(default_factory=list)
    columns: dict[str, str] = Field(default_factory=dict)
    skip: Names = Field(default_factory=list)
    undeclared: Literal["ask", "literal"] = "ask"
    order_by: Literal["position", "offset", "row"] = "position"
    placeholder: str = Format.placeholder
    toast_nulls: Literal["ask", "unchanged", "null"] = "ask"
    rename: dict[str, str] = Field(default_factory=dict)
    cast: dict[str, str] = Field(default_factory=dict)
    nanoseconds: Literal["refuse", "cut"] = "refuse"
    missing_rows: Literal["keep", "delete"] = "keep"
    stored_as_scd_type: Literal[1, 2] = 1
    track_history_column_list: Names | None = None
    track_history_except_column_list: Names = Field(default_factory=list)
    soft_deletes: bool | str = False
    remember_deletes_for: Span = MEMORY_SPAN
    evolve: bool = True
    reset_memory: bool = False
    partition_by: Names = Field(default_factory=list)
    properties: Properties = Field(default_factory=dict)
    audits: list[AuditSpec] = Field(default_factory=list)
    on_failure: OnFailure = "discard"


class Topic(TopicSettings):
    table: str | None = None


class DebeziumJob(TopicSettings, Job):
    source: KafkaSource
    checkpoint: FilePath
    namespace: str
    """A topic goes to the table of this namespace that its last part names."""
    topics: dict[str, Topic] = Field(default_factory=dict)
    trigger: Literal["available_now"] | Duration | None = None
    dead_letters: str | None = None
    progress: str | None = None
    """The table that keeps the stream's progress; by default `debezium_progress` in the namespace."""
    take_over: bool = False
    upkeep: Upkeep | bool = True

    @model_validator(mode="after")
    def _options_fit_together(self) -> DebeziumJob:
        if self.source.topics and (unread := sorted(self.topics.keys() - set(self.source.topics))):
            raise ValueError(f"there are settings for the topic {unread[0]!r}, which source.topics does not list")
        for topic in ("", *self.topics):
            try:
                Rules.of({**self._settings(topic)[1], "keys": "any", "sequence_by": "any"})
            except (ConfigError, UsageError) as wrong:
                raise ValueError(f"{topic}: {wrong}" if topic else str(wrong)) from None
        tables = [own.table for own in self.topics.values()]
        for topic, own in self.topics.items():
            if own.table and tables.count(own.table) > 1 and self._settings(topic)[0].missing_rows == "delete":
                raise ValueError(
                    f'{topic}: missing_rows = "delete" would delete the other topics\' rows of {own.table}'
                )
        return self

    def connectors(self) -> set[str]:
        return {"kafka", "avro"} if self.source.registry else {"kafka"}

    def run_scope(self) -> Scope:
        return "whole" if self.trigger == "available_now" else "continuous"

    def written_tables(self, lake: Lake) -> list[str]:
        return list(
            dict.fromkeys(str(self.route(lake, topic).table.name) for topic in (*self.source.topics, *self.topics))
        )

    def route(self, lake: Lake, topic: str) -> Route:
        named = self.topics[topic].table if topic in self.topics else None
        table = lake.table(named or f"{self.namespace}.{quote(topic.rpartition('.')[2])}")
        return Route(table.handle, *self._settings(topic), is_shared=named is not None)

    def run(self, lake: Lake, context: Context) -> None:
        routed: dict[str, str] = {}

        def route(topic: str) -> Route:
            found = self.route(lake, topic)
            routed[topic] = str(found.table.name)
            return found

        def after_batch(results: list[ChangesResult]) -> None:
            context.log("applied", tables=results)
            for result in (result for result in results if result.published):
                topics = [topic for topic, table in routed.items() if table == result.table]
                inputs = places(self.source.model_copy(update={"topics": tuple(topics)}))
                context.report(TableRun(result.table, "streamed", "new events", result.events, inputs=inputs))
            try:
                context.then()
            except TableNotFound as missing:  # its topic may have had no event yet
                context.log("warning", message=f"A chained job has to wait. {missing}")

        ingestion = replace(self._ingestion(lake), route=route, after_batch=after_batch)
        options: dict[str, Any] = {"checkpoint": self.checkpoint, "trigger": self.trigger, "take_over": self.take_over}
        context.wait(
            ingestion.start(self.source, on_batch=lambda status: context.log("batch", **status.to_dict()), **options)
        )

    def replay(self, lake: Lake, *, force: bool = False) -> ReplayResult:
        """As `Ingestion.replay`: it commits once to each table that it changes, and to the dead letters."""
        return self._ingestion(lake).replay(force=force)

    def _ingestion(self, lake: Lake) -> Ingestion:
        upkeep = Upkeep() if self.upkeep is True else self.upkeep or None
        return Ingestion(
            self.name or self.kind,
            lake.table(self.progress or f"{self.namespace}.debezium_progress").handle,
            lambda topic: self.route(lake, topic),
            DeadLetters(lake.table(self.dead_letters).handle, upkeep) if self.dead_letters else None,
            upkeep,
            registry=self.source.registry,
        )

    def _settings(self, topic: str) -> tuple[Format, TargetOptions]:
        own = self.topics.get(topic, Topic())
        chosen = {
            name: getattr(own if name in own.model_fields_set else self, name) for name in TopicSettings.model_fields
        }
        chosen |= {
            name: getattr(self, name) | getattr(own, name) for name in ("columns", "rename", "cast", "properties")
        }
        chosen["audits"] = build_audits(chosen["audits"])
        return Format(**{name: chosen.pop(name) for name in _FORMAT}), typing.cast(TargetOptions, chosen)


JOB = DebeziumJob
