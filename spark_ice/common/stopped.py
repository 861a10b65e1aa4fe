"""Tells a JVM that is gone from other failures, without importing py4j."""

from __future__ import annotations

import traceback

from spark_ice.errors import SparkStopped


def lost_the_jvm(failure: BaseException) -> bool:
    """py4j lets the socket's own error through, which a user's function may raise about any other server too."""
    if not isinstance(failure, ConnectionError):
        return type(failure).__name__ == "Py4JNetworkError"
    frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)]
    return any(frame.f_globals.get("__name__", "").startswith("py4j.") for frame in frames[-1:])


def jvm_is_gone() -> SparkStopped:
    return SparkStopped(
        "Spark's JVM does not answer: it was killed, or ran out of memory. Start the job again; a write that was"
        " under way has landed whole or not at all."
    )
