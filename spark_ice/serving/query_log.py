"""A bounded log of the shapes of the queries that no reflection answered, and of the reflections that did."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable

from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import now_ms
from spark_ice.monitoring.recording import update_record
from spark_ice.records import keys
from spark_ice.suggesting.log import LOG_TABLE, QueryRecord, Seen, Use
from spark_ice.suggesting.shapes import shape_of

log = logging.getLogger(__name__)


class QueryLog:
    def __init__(self, engine: Engine, is_kept: bool) -> None:
        self._engine, self._is_kept, self._lock = engine, is_kept, threading.Lock()
        self._new = QueryRecord(now_ms())

    def used(self, reflections: Iterable[str]) -> None:
        self._add(QueryRecord(now_ms(), uses={name: Use(1, now_ms()) for name in reflections}))

    def unanswered(self, engine: Engine, blocks: Iterable[Block], seconds: float) -> None:
        shapes = [shape for block in blocks if self._is_kept and (shape := shape_of(Catalyst(engine), block))]
        self._add(QueryRecord(now_ms(), tuple(Seen(shape, 1, seconds / len(shapes), now_ms()) for shape in shapes)))

    def store(self) -> None:
        with self._lock:
            new, self._new = self._new, QueryRecord(now_ms())
        if not (self._is_kept and (new.shapes or new.uses)):
            return
        try:
            update_record(self._engine, LOG_TABLE, keys.QUERIES, QueryRecord(new.since_ms), new.after)
        except SparkIceError as failure:
            self._add(new)
            log.warning("The log of query shapes is not stored: %s", failure)

    def _add(self, more: QueryRecord) -> None:
        if more.shapes or more.uses:
            with self._lock:
                self._new = more.after(self._new)
