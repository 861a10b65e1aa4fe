"""Gives a stream's dead letters to its table after their cause is fixed, each once.

A replay first marks the letters that it can use with a name of its own. It then publishes their rows, with that name
as its position, and last takes them out. So a letter is in the table exactly if it bears the position's name, whenever
a replay was killed; and of two replays at once, the position lets only one publish.
"""

from __future__ import annotations

import uuid
from contextlib import ExitStack
from dataclasses import dataclass

from typing_extensions import Unpack

from spark_ice.common.options import public
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.engine import streams
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import view
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.state import millis
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import REPLAY_POSITION_PREFIX
from spark_ice.records.model import Record
from spark_ice.streaming.checkpoints import Checkpoint
from spark_ice.streaming.decoding import Decoder
from spark_ice.streaming.guard import Guard
from spark_ice.streaming.letters import Letters, ReplayResult
from spark_ice.streaming.options import Location, StreamOptions, StreamSettings
from spark_ice.streaming.queries import StageFunction, decoder_for
from spark_ice.streaming.sources import FolderSource, KafkaSource
from spark_ice.streaming.status import stream_status
from spark_ice.wap import Position, Stage, write_once

_ATTEMPTS = 5


@dataclass(frozen=True)
class LastReplay(Record):
    """The value of a replay's position."""

    claim: str


@public
def replay_dead_letters(
    table: TableHandle,
    source: KafkaSource | FolderSource | None = None,
    *,
    function: StageFunction | None = None,
    checkpoint: Location | None = None,
    **options: Unpack[StreamOptions],
) -> ReplayResult:
    """Parse a stream's dead letters again, commit those that now fit as one snapshot, and take them out of their table.

        replay_dead_letters(events.handle, source, name="events", dead_letters=True, evolve=True)

    Pass the stream's own source and options, and its `function` if it has one. The source is not read. If the table
    has several streams, `name` or `checkpoint` says which. The other letters stay, with their present reasons.
    """
    options.setdefault("dead_letters", True)
    chosen = StreamSettings(**options)
    decoder = decoder_for(table, chosen, source, is_append=function is None)
    if decoder.dead_letters is None:
        raise UsageError(f"The stream into {table.name} has no dead-letter table.")
    if decoder.format != "json" and not decoder.schemas:
        raise UsageError(
            "Only records in JSON, or in Avro with a registry, can be replayed: pass the stream's source, or `parse`."
            " A line of CSV means nothing without its file's header, so put the fixed lines into a new file."
        )
    letters = Letters(decoder.dead_letters, _stream_name(table, chosen.name, checkpoint), table.load().state.uuid)

    def attempt() -> int:
        with ExitStack() as cleanup:
            return _replay(table, letters, decoder, chosen, function, cleanup)

    return letters.result(retrying(attempt, limit=_ATTEMPTS, when=any_conflict))


def _stream_name(table: TableHandle, name: str | None, checkpoint: Location | None) -> str:
    loaded = table.load()
    if name is None and checkpoint is not None:
        place = Checkpoint(table.engine, streams.qualified(table.engine, str(checkpoint)))
        name = Guard(table, None, False).name(Receipts(loaded), place.query(), place.location)
    known = [status.name for status in stream_status(loaded.state)]
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    raise UsageError(f"Name one of the streams that have written to {table.name}; it has {known or 'none'}.")


def _replay(
    table: TableHandle,
    letters: Letters,
    decoder: Decoder,
    chosen: StreamSettings,
    function: StageFunction | None,
    cleanup: ExitStack,
) -> int:
    engine, loaded, name = decoder.table.engine, table.load(), REPLAY_POSITION_PREFIX + letters.stream
    if last := Receipts(loaded).position(name):
        letters.remove(last.position(name, LastReplay).claim)
    # A batch that has stored its letters and is not yet published will run again, and may then use those records.
    (status,) = (status for status in stream_status(loaded.state) if status.name == letters.stream)
    is_published = f"unix_millis(failed_at) <= {millis(status.committed_at)}L"
    if (waiting := letters.waiting(is_published)) is None:
        return 0
    records = engine.sql(f"SELECT letter AS origin, payload AS value FROM {view('letters')}", {"letters": waiting})
    decoded, bad = decoder.parsed(records, letters.stream, cleanup)
    text = f"SELECT l.letter, b.reason FROM {view('letters')} l LEFT JOIN {view('bad')} b ON l.letter = b.origin"
    claim = uuid.uuid4().hex
    letters.settle(engine.sql(text, {"letters": waiting, "bad": bad.distinct()}), claim)
    if not decoded.count:
        return 0
    if function is None:
        decoded = decoder.fitted(decoded, table.load().state.columns)
    rows = table.engine.adopt(decoded.rows)

    def write(stage: Stage) -> None:
        function(rows, stage) if function else stage.append(rows)

    result = write_once(
        table,
        write,
        position=Position(name, LastReplay(claim).to_value(), last.snapshot_id if last else None),
        audits=chosen.audits,
        on_failure="discard" if chosen.on_failure == "keep" else chosen.on_failure,
        allow_schema_change=chosen.evolve,
    )
    if not result.published:
        raise SparkIceError("The stage of the replay was discarded, so the letters stay where they are.")
    letters.remove(claim)
    return decoded.count or 0
