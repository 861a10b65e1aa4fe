"""Tables that follow another: `changes`, then MERGE INTO, then `publish` with the source's position as receipt."""

from spark_ice.derived.catch_up import SyncResult
from spark_ice.derived.replica import replicate
from spark_ice.derived.summary import summarize

__all__ = ["SyncResult", "replicate", "summarize"]
