"""Names what lies beyond the kit's reach, as far as a table's metadata tells of it."""

from __future__ import annotations

from collections.abc import Iterator

from spark_ice.consumers.pins import function_records
from spark_ice.erasing import branches
from spark_ice.erasing.survey import Survey
from spark_ice.iceberg.state import MAIN
from spark_ice.publish.ledger import Ledger
from spark_ice.records import keys

ALWAYS = (
    "Backups, exports, copies that other tools made, and logs that repeat the condition, such as Spark's event log."
)


def out_of_reach(found: Survey) -> Iterator[str]:
    name, state = found.loaded.name, found.state
    for consumer in dict.fromkeys(record.name for record in function_records(state)):
        yield f"Whatever the consumer {consumer} of {name} made of the rows."
    if found.member.role != "table":
        return
    ledger = Ledger.read(state, MAIN)
    positions = {position for receipt in ledger.receipts for position in receipt.positions}
    if ledger.last_end():
        yield f"The source files that were loaded into {name}, if any. Loading one again brings its rows back."
    for stream in sorted(one for one in positions if one.startswith(keys.STREAM_POSITION_PREFIX)):
        yield f"The Kafka topics or the source files of the {stream}."
    if keys.CDC_POSITION in positions:
        yield f"The database, and the Kafka topics or files, from which {name} takes its changes."
    if found.member.is_active and (others := [one for one in branches.user_branches(found) if one != MAIN]):
        yield f"Where {', '.join(others)} of {name} left main may have expired. `adopt` then refuses such a branch."
