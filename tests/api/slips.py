"""A user's script, for mypy alone. Each `type: ignore` marks a slip, and strict mypy fails where one is not caught."""

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery
from typing_extensions import assert_type

import spark_ice as ice
from spark_ice import audits
from spark_ice.loading import load_files
from spark_ice.verify import verify


def right(lake: ice.Lake, rows: DataFrame) -> None:
    orders = lake.create_table("shop.orders", "id bigint", mode="merge-on-read", if_not_exists=True)
    assert_type(orders.append(rows, token="a", audits=[audits.unique("id")]).snapshot_id, int | None)
    assert_type(orders.apply_changes(rows, keys="id", sequence_by="lsn", evolve=True), ice.ChangesResult)
    assert_type(orders.apply_changes(rows, keys="id", sequence_by="lsn", checkpoint="k", trigger="1m"), StreamingQuery)
    assert_type(orders.summarize_to("s", by=[], measures={"n": "count(*)"}, pin_for="7d"), ice.SyncResult)
    assert_type(orders.maintain(keep_for="7d", only="expiry").ok, bool)
    assert_type(orders.verify(depth="rows", all_snapshots=True).ok, bool)
    orders.consume("c", lambda changes: changes.count(), restart=True)
    orders.consume("c", lambda changes, stage: stage.append(changes), into="other", on_failure="discard")
    load_files(orders, "orders.csv", delimiter=";", create=True)
    try:
        with orders.wap(audits=[audits.references("id", orders)], token_span="90d") as stage:
            stage.evolve(add={"note": "string"})
    except ice.AuditFailed as failed:
        assert_type(failed.report.failures[0].offending, int | None)


def misspelled_options(lake: ice.Lake, orders: ice.Table, rows: DataFrame) -> None:
    lake.create_table("t", "id int", partitioned_by=["id"])  # type: ignore[call-arg]
    lake.sql("SELECT 1", max_stalenes="1h")  # type: ignore[call-arg]
    lake.wap({}, token="a", on_fail="keep")  # type: ignore[call-arg]
    orders.append(rows, audit=[])  # type: ignore[call-arg]
    orders.merge(rows, "id", tokn="a")  # type: ignore[call-arg]
    orders.wap(token_age="1d")  # type: ignore[call-arg]
    orders.evolve(remove=["id"])  # type: ignore[call-arg]
    orders.replicate_to("copy", keys="id", pinfor="1d")  # type: ignore[call-arg]
    orders.append_stream(rows, checkpoint="k", triger="1m")  # type: ignore[call-arg]
    orders.apply_changes(rows, keys="id", sequence_by="lsn", apply_as_delete="true")  # type: ignore[call-overload]
    orders.maintain(keepfor="7d")  # type: ignore[call-arg]
    orders.verify(all_snapshot=True)  # type: ignore[call-arg]
    load_files(orders, "orders.csv", delimeter=";")  # type: ignore[call-arg]
    ice.conect()  # type: ignore[attr-defined]


def wrong_values(lake: ice.Lake, orders: ice.Table, rows: DataFrame) -> None:
    orders.verify(depth="row")  # type: ignore[arg-type]
    verify("metadata.json", depth="row")  # type: ignore[arg-type]
    lake.create_table("t", "id int", mode="merge_on_read")  # type: ignore[arg-type]
    orders.delete("true", on_failure="drop")  # type: ignore[arg-type]
    orders.maintain(strategy="z-order")  # type: ignore[arg-type]
    orders.apply_snapshot(rows, keys="id", stored_as_scd_type=3)  # type: ignore[arg-type]
    orders.apply_changes(rows, keys="id", sequence_by="lsn", trigger="1m")  # type: ignore[call-overload]


def wrong_fields(orders: ice.Table, rows: DataFrame) -> list[object]:
    return [
        orders.append(rows).snapshot,  # type: ignore[attr-defined]
        orders.apply_changes(rows, keys="id", sequence_by="lsn").awaitTermination,  # type: ignore[attr-defined]
        orders.apply_changes(rows, keys="id", sequence_by="lsn", checkpoint="k").upserts,  # type: ignore[attr-defined]
        orders.replicate_to("copy", keys="id").rows,  # type: ignore[attr-defined]
    ]
