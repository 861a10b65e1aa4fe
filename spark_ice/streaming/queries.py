"""The calls that start a stream into a table, and the wrapper for a `foreachBatch` of the user's own."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery
from typing_extensions import Unpack

from spark_ice.audits.auditor import prepare
from spark_ice.audits.batch import Scope
from spark_ice.audits.model import audit_list
from spark_ice.common.durations import parse_duration
from spark_ice.common.options import public
from spark_ice.decoding.json_records import Extra
from spark_ice.decoding.registry import Schemas
from spark_ice.engine import streams
from spark_ice.engine.avro import require_avro
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.errors import TableNotFound, UsageError
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.background import BackgroundUpkeep
from spark_ice.operations import definition
from spark_ice.records.keys import DEAD_LETTERS_SUFFIX
from spark_ice.streaming import avro
from spark_ice.streaming.batches import Batch
from spark_ice.streaming.checkpoints import Checkpoint
from spark_ice.streaming.dead_letters import DeadLetters
from spark_ice.streaming.decoding import PARSING, SPARK_CORRUPT, Decoded, Decoder
from spark_ice.streaming.guard import Guard
from spark_ice.streaming.options import Location, StreamOptions, StreamSettings, Trigger
from spark_ice.streaming.sink import Appending, OnBatch, Sink, Staging, StagingOptions, Tracking
from spark_ice.streaming.sources import FolderSource, KafkaSource
from spark_ice.wap import Stage

Stream = DataFrame | KafkaSource | FolderSource
StageFunction = Callable[[DataFrame, Stage], object]


@public
def append_stream(
    table: TableHandle,
    stream: Stream,
    *,
    checkpoint: Location,
    trigger: Trigger = None,
    partition_by: str | Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
    **options: Unpack[StreamOptions],
) -> StreamingQuery:
    """Start a query that appends a streaming DataFrame, a KafkaSource or a FolderSource, each batch exactly once.

        orders.append_stream(events, checkpoint="checkpoints/orders", trigger="available_now").awaitTermination()

    `trigger` is "available_now", an interval such as "30s", or None for no pause. A missing table is made, with
    `partition_by` and `properties`. The options are `name`, `take_over`, `audits`, `on_failure`, `parse`, `registry`,
    `schema`, `dead_letters`, `evolve`, `ignore_extra`, `upkeep` and `on_batch`; docs/streaming.md describes them.
    Each batch is one commit.
    """
    chosen, records = StreamSettings(**options), _records(table, stream)
    background = BackgroundUpkeep(table, chosen.policy) if chosen.policy else None  # it must not wait for batch views
    table = _for_stream(table)
    decoder = decoder_for(table, chosen, stream, is_append=True)
    guard = Guard(table, chosen.name, chosen.take_over)
    launch = _Launch.checked(table, guard, stream, checkpoint, trigger)
    given = None if chosen.schema is None else definition.as_struct(table.engine, chosen.schema)
    rows = None if decoder.format else records.drop(SPARK_CORRUPT)
    if table.find() is None:
        if decoder.schemas and isinstance(stream, KafkaSource) and given is None:
            given = avro.latest_type(table.engine, decoder.schemas, stream.topics)
        if (shape := given or rows) is None:
            raise TableNotFound(
                f"The table {table.name} does not exist. Create it, or give the stream a schema.", table=table.name
            )
        definition.create(table, shape, partition_by=partition_by, properties=properties, if_not_exists=True)
    if given is not None and chosen.evolve:
        decoder.make_room(given)
    if rows is not None:
        decoder.fitted(Decoded(rows), table.load().state.columns)
    if chosen.audits and not chosen.evolve:  # a misspelled column shows now, and not at the first batch
        audits = audit_list(chosen.audits)
        prepare(Scope(table.engine, read_snapshot(table.engine, table.load(), None), table.name, {}), audits)
    sink = replace(_sink(table, guard, chosen, decoder, None), background=background)
    return launch.start(records, sink, "append")


@public
def write_stream(
    table: TableHandle,
    stream: Stream,
    function: StageFunction,
    *,
    checkpoint: Location,
    trigger: Trigger = None,
    output_mode: Literal["append", "update", "complete"] = "append",
    **options: Unpack[StreamOptions],
) -> StreamingQuery:
    """Start a query that calls `function(rows, stage)` for each batch. What it writes lands once, as one commit.

        orders.write_stream(events, lambda rows, stage: stage.merge(rows, keys=["id"]), checkpoint=path)

    Takes the options of `append_stream`.
    """
    chosen, records = StreamSettings(**options), _records(table, stream)
    sink = _function_sink(table, function, chosen, stream)
    return _Launch.checked(table, sink.guard, stream, checkpoint, trigger).start(records, sink, output_mode)


@public
def exactly_once(
    table: TableHandle, function: StageFunction, **options: Unpack[StreamOptions]
) -> streams.BatchFunction:
    """`function(rows, stage)` as a function for Spark's `foreachBatch`, that commits as `write_stream` does.

    events.writeStream.foreachBatch(exactly_once(orders.handle, upsert)).option("checkpointLocation", path).start()
    """
    return _function_sink(table, function, StreamSettings(**options), None)


@public
def run_batches(
    keeper: TableHandle,
    stream: Stream,
    function: Callable[[DataFrame, Batch], tuple[int, int] | None],
    *,
    checkpoint: Location,
    trigger: Trigger = None,
    name: str | None = None,
    take_over: bool = False,
    upkeep: Upkeep | bool = True,
    on_batch: OnBatch | None = None,
) -> StreamingQuery:
    """Start a query for work that may safely be done twice, such as applying change events to many tables.

    `function(records, batch)` gets the records unparsed, and may return its counts of rows and of dead letters. Then
    the batch's mark is committed to `keeper`, any existing table, so that a checkpoint which does not fit is refused.
    """
    keeper.load()
    own = _for_stream(keeper)
    sink = Tracking(own, Guard(own, name, take_over), StreamSettings(upkeep=upkeep).policy, on_batch, function)
    launch = _Launch.checked(keeper, sink.guard, stream, checkpoint, trigger)
    return launch.start(_records(keeper, stream), sink, "append")


def _for_stream(table: TableHandle) -> TableHandle:
    return TableHandle(table.engine.for_stream(), table.name)


def _records(table: TableHandle, stream: Stream) -> DataFrame:
    if isinstance(stream, KafkaSource | FolderSource):
        return stream.read(table.engine.spark)
    if not (isinstance(stream, DataFrame) and stream.isStreaming):
        raise UsageError(
            "A stream is a DataFrame from spark.readStream, a KafkaSource or a FolderSource. For a batch, use append."
        )
    return stream


def decoder_for(table: TableHandle, options: StreamSettings, stream: Stream | None, *, is_append: bool) -> Decoder:
    engine, kind = table.engine, stream.format if isinstance(stream, KafkaSource | FolderSource) else options.parse
    if options.parse and isinstance(stream, DataFrame) and "value" not in stream.columns:
        raise UsageError(f"With parse={options.parse!r}, the stream needs a column `value` that holds each record.")
    letters = None
    if options.dead_letters:
        default = table.name.sibling(table.name.name + DEAD_LETTERS_SUFFIX)
        name = default if options.dead_letters is True else engine.resolve(options.dead_letters)
        if name == table.name:
            raise UsageError(f"{name} can't be its own dead-letter table.")
        letters = DeadLetters(TableHandle(engine, name), options.policy)
        letters.check()
    extra: Extra = "add" if options.evolve else "ignore" if options.ignore_extra else "error"
    follows_table = options.schema is None or (is_append and options.evolve)
    if not follows_table and options.evolve:
        extra = "error"  # a function's records keep to their own schema, and the function evolves the table
    schema = None if follows_table or options.schema is None else definition.as_struct(engine, options.schema)
    folder = stream if isinstance(stream, FolderSource) else None
    plain = TableHandle(engine.fork().plain(PARSING), table.name)  # no later setting changes how it parses
    registry = stream.registry if isinstance(stream, KafkaSource) else None if folder else options.registry
    if registry:
        require_avro(engine)
    return Decoder(plain, None if kind == "raw" else kind, folder, schema, extra, letters, Schemas.of(registry))


def _function_sink(table: TableHandle, function: StageFunction, options: StreamSettings, stream: Stream | None) -> Sink:
    if not callable(function):
        raise UsageError(f"Expected a function of a batch's rows and a stage, not {function!r}.")
    table = _for_stream(table)
    table.load()
    decoder = decoder_for(table, options, stream, is_append=False)
    return _sink(table, Guard(table, options.name, options.take_over), options, decoder, function)


def _sink(
    table: TableHandle, guard: Guard, options: StreamSettings, decoder: Decoder, function: StageFunction | None
) -> Sink:
    if function is None and not options.audits:
        return Appending(table, guard, options.policy, options.on_batch, decoder)
    staging: StagingOptions = {
        "audits": options.audits,
        "on_failure": options.on_failure,
        "allow_schema_change": options.evolve,
    }
    return Staging(table, guard, options.policy, options.on_batch, decoder, function, staging)


@dataclass(frozen=True)
class _Launch:
    checkpoint: str
    interval: dt.timedelta | None

    @classmethod
    def checked(
        cls, table: TableHandle, guard: Guard, stream: Stream, checkpoint: Location, trigger: Trigger
    ) -> _Launch:
        if not (isinstance(checkpoint, str | os.PathLike) and os.fspath(checkpoint).strip()):
            raise UsageError(f"A stream's checkpoint is a folder or a URI, not {checkpoint!r}.")
        interval, location = _interval(trigger), streams.qualified(table.engine, os.fspath(checkpoint))
        found, place = table.find(), Checkpoint(table.engine, location)
        for folder, danger in (
            (found and found.state.location, f"the folder of {table.name}, where orphan removal would delete it"),
            (isinstance(stream, FolderSource) and stream.path, "the folder that the stream reads"),
        ):
            if folder and place.is_inside(folder):
                raise UsageError(f"The checkpoint {location} is inside {danger}. Put it elsewhere.")
        guard.check(place)
        return cls(location, interval)

    def start(self, records: DataFrame, sink: Sink, output_mode: str) -> StreamingQuery:
        return streams.start(records, sink, self.checkpoint, self.interval, output_mode, sink.background)


def _interval(trigger: Trigger) -> dt.timedelta | None:
    if trigger == "available_now":
        return None
    try:
        interval = dt.timedelta() if trigger is None else parse_duration(trigger)
    except UsageError:
        interval = None
    if interval is None or interval < dt.timedelta():
        raise UsageError(f"A trigger is 'available_now', an interval such as '30s', or None; not {trigger!r}.")
    return interval
