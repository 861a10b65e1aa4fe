"""Takes a batch of Kafka records from many topics to many tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from pyspark.sql import DataFrame

from spark_ice.cdc.debezium.decoder import read_batch
from spark_ice.cdc.debezium.topic import Route, apply_topic
from spark_ice.cdc.result import ChangesResult
from spark_ice.engine.session import Engine, view
from spark_ice.errors import DataError


def apply_records(
    engine: Engine,
    records: DataFrame,
    route: Callable[[str], Route],
    set_aside: Callable[[str, DataFrame], None] | None = None,
) -> dict[str, ChangesResult]:
    """Apply Debezium's records, as Spark's Kafka source gives them, with one commit for each topic that has changes.

        apply_records(lake.engine, records, lambda topic: Route(lake.table(f"shop.{topic.split('.')[-1]}").handle))

    `set_aside(topic, records)` gets those that can't be used, each with its `reason`. Without it they are an error.
    """
    results = {}
    with read_batch(engine, engine.adopt(records)) as batch:
        for topic in batch.topics:
            if result := apply_topic(batch, topic, route(topic), partial(set_aside or partial(_stop, engine), topic)):
                results[topic] = result
    return results


def _stop(engine: Engine, topic: str, bad: DataFrame) -> NoReturn:
    query = f"SELECT `partition`, `offset`, reason FROM {view('bad')} ORDER BY `partition`, `offset` LIMIT 1"
    partition, offset, reason = engine.rows(query, {"bad": bad})[0]
    raise DataError(f"The record {topic}/{partition}/{offset} can't be used. {reason} Its topic's were not applied.")
