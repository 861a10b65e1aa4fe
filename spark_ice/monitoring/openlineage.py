"""Sends a run's OpenLineage events: a pair for the job, and a pair for each table that it changed or failed on."""

from __future__ import annotations

import datetime as dt
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from spark_ice.common.extras import require_extra
from spark_ice.config import redact
from spark_ice.engine.session import Engine
from spark_ice.monitoring.outcomes import Failure, TableRun
from spark_ice.names import display, split

log = logging.getLogger(__name__)
_PRODUCER = "urn:spark-ice"


class Events:
    """`settings` are those of the client's own openlineage.yml, and `namespace` for the jobs' names.

    After an event that can't be sent, the run goes on without the rest.
    """

    def __init__(self, engine: Engine, job: str, settings: Mapping[str, Any]) -> None:
        require_extra("openlineage.client", "openlineage")
        from openlineage.client.uuid import generate_new_uuid

        self._engine, self._job, self._id = engine, job, str(generate_new_uuid())
        self._namespace = settings.get("namespace", "spark-ice")
        self._settings = {key: value for key, value in settings.items() if key != "namespace"}
        self._client: Any = None
        self._lock, self._is_broken = threading.Lock(), False

    def begin(self) -> None:
        self._send(lambda: [self._event("START", self._job, self._id)])

    def report(self, run: TableRun) -> None:
        if run.mode not in ("noop", "skipped", "removed"):
            self._send(lambda: self._of_table(run))

    def end(self, failure: Failure | None) -> None:
        self._send(lambda: [self._event("FAIL" if failure else "COMPLETE", self._job, self._id, failure)], last=True)

    def _send(self, events: Callable[[], list[Any]], *, last: bool = False) -> None:
        from openlineage.client import OpenLineageClient

        with self._lock:
            try:
                if not self._is_broken:
                    self._client = self._client or OpenLineageClient(config=self._settings or None)
                    for event in events():
                        self._client.emit(event)
                if last and self._client:
                    self._client.close(30)
            except Exception as failure:
                self._is_broken = True
                log.warning("OpenLineage does not get this run's events, and the run goes on: %s", redact(str(failure)))

    def _of_table(self, run: TableRun) -> list[Any]:
        from openlineage.client.event_v2 import InputDataset, OutputDataset
        from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics
        from openlineage.client.uuid import generate_new_uuid

        name, identity = f"{self._job}.{run.table}", str(generate_new_uuid())
        rows = statistics.OutputStatisticsOutputDatasetFacet(rowCount=run.rows, producer=_PRODUCER)
        start = self._event("START", name, identity, ago=run.seconds)
        end = self._event("FAIL" if run.failure else "COMPLETE", name, identity, run.failure)
        start.inputs = end.inputs = [InputDataset(*self._dataset(place)) for place in run.inputs]
        start.outputs = [OutputDataset(*self._dataset(run.table))]
        end.outputs = [OutputDataset(*self._dataset(run.table), outputFacets={"outputStatistics": rows})]
        return [start, end]

    def _event(self, state: str, name: str, identity: str, failure: Failure | None = None, ago: float = 0) -> Any:
        from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
        from openlineage.client.facet_v2 import error_message_run, parent_run

        facets: dict[str, Any] = {}
        if identity != self._id:
            parent = (parent_run.Run(self._id), parent_run.Job(self._namespace, self._job))
            facets["parent"] = parent_run.ParentRunFacet(*parent, producer=_PRODUCER)
        if failure:
            facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(str(failure), "python", producer=_PRODUCER)
        return RunEvent(
            eventType=RunState[state],
            eventTime=(dt.datetime.now(dt.timezone.utc) - dt.timedelta(seconds=ago)).isoformat(),
            producer=_PRODUCER,
            run=Run(identity, facets),
            job=Job(self._namespace, name),
        )

    def _dataset(self, place: str) -> tuple[str, str]:
        """A namespace and a name. A table's namespace is its catalog's warehouse, which all sessions agree on."""
        if not place.startswith("/") and "://" not in place.partition("`")[0]:
            catalog, *rest = split(place)
            known = (self._engine.setting(f"spark.sql.catalog.{catalog}.{key}") for key in ("warehouse", "uri"))
            return redact(next(filter(None, known), catalog)), display(*rest)
        parts = urlsplit(place, "file")
        if parts.scheme == "file":
            return "file", place.removeprefix("file://")
        return f"{parts.scheme}://{parts.netloc}", place.split("/", 3)[-1]
