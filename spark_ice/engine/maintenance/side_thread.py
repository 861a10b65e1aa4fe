"""What a thread needs that works in the JVM beside the user's own."""

from __future__ import annotations

import uuid

from py4j.clientserver import JavaClient

from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine


class SideThread:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._tag = engine, f"spark-ice-{uuid.uuid4().hex}"

    def enter(self) -> None:
        """Call this first, on the thread itself."""
        with translated():
            self._engine.java.sparkContext().addJobTag(self._tag)  # the threads that Iceberg starts inherit it
        # When Ctrl-C hits a call of the main thread, py4j closes every thread's connection, and sends each call that
        # was under way a second time while the first still runs. Only connections marked like this are spared that.
        if isinstance(client := self._engine.java._gateway_client, JavaClient):
            client.get_thread_connection().initiated_from_client = False

    def cancel_jobs(self) -> None:
        """From any thread: the Spark jobs that this one is running now."""
        with translated():
            self._engine.java.sparkContext().cancelJobsWithTag(self._tag)
