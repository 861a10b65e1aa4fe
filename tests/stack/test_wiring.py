"""Parts of the profile that the conformance suite would pass without."""

from __future__ import annotations

import pytest

import spark_ice as ice
from spark_ice.config import connectivity, load_profile
from spark_ice.config.connectivity import check_reachable
from tests.stack.services import Record

pytestmark = pytest.mark.stack


@pytest.mark.parametrize("catalog", ["glue"])
def test_a_glue_commit_takes_the_dynamodb_lock_and_gives_it_back(spark, ns, moto):
    spark.sql(f"CREATE TABLE {ns}.t (id bigint) USING iceberg")
    dynamodb, stream = moto.client("dynamodb"), moto.client("dynamodbstreams")
    watched = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
    arn = dynamodb.update_table(TableName="iceberg_locks", StreamSpecification=watched)["TableDescription"][
        "LatestStreamArn"
    ]

    spark.sql(f"INSERT INTO {ns}.t VALUES (1)")

    shard = stream.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    start = stream.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="TRIM_HORIZON")["ShardIterator"]
    events = stream.get_records(ShardIterator=start)["Records"]
    assert (events[0]["eventName"], events[-1]["eventName"]) == ("INSERT", "REMOVE")
    assert events[0]["dynamodb"]["Keys"]["entityId"]["S"] == f"{ns.removeprefix('glue.')}.t"


@pytest.mark.parametrize("catalog", ["spark_catalog"])
def test_the_session_catalog_also_holds_tables_that_are_not_iceberg(lake, ns):
    lake.sql(f"CREATE TABLE {ns}.plain USING parquet AS SELECT 1 AS id")
    lake.sql(f"CREATE TABLE {ns}.copy USING iceberg AS SELECT * FROM {ns}.plain")
    assert [row.id for row in lake.table(f"{ns}.copy").read().collect()] == [1]


def test_the_session_reads_kafka(spark, kafka):
    kafka.create_topic("wiring")
    kafka.produce("wiring", [Record("value", "key", {"source": "test"})])
    options = {"kafka.bootstrap.servers": kafka.bootstrap_servers, "subscribe": "wiring", "includeHeaders": "true"}
    [row] = spark.read.format("kafka").options(**options).load().collect()
    assert (row.key, row.value, [tuple(header) for header in row.headers]) == (b"key", b"value", [("source", b"test")])


@pytest.mark.parametrize("catalog", ["postgres", "mariadb", "hive", "glue", "rest"])
def test_a_server_passes_the_check_before_a_start_until_it_is_frozen(
    request, profile_environment, catalog, monkeypatch
):
    server = request.getfixturevalue("moto" if catalog == "glue" else catalog)
    check_reachable(load_profile(), catalog)
    monkeypatch.setattr(connectivity, "PATIENCE_SECONDS", 1.0)
    with server.frozen(), pytest.raises(ice.ServiceError, match=f":{server.port} .*said nothing"):
        check_reachable(load_profile(), catalog, storage=False)
