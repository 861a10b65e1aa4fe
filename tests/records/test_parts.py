"""No property of the kit's passes 4,000 characters, and every reader gets the record whole."""

import json

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import Policy
from spark_ice.records.model import Ownership
from spark_ice.records.parts import joined, split
from spark_ice.wap.record import list_stages
from tests.support import bag, ids, metadata, values

KEY = "spark-ice.stage." + "n" * 200


def applied(stored, changes):
    return {key: value for key, value in {**stored, **changes}.items() if value is not None}


def record(length, letter="x"):
    return f'{{"v":1,"pad":"{letter * (length - 16)}"}}'


def test_a_record_that_grows_shrinks_and_goes_leaves_no_part_behind():
    stored = users = {"comment": "c" * 5000}
    for length, count in ((4000, 1), (4001, 3), (12_000, 4), (8000, 3), (20, 1), (9000, 4)):
        stored = applied(stored, split({KEY: record(length), **users}, stored))
        own = {key: value for key, value in stored.items() if key not in users}
        assert len(own) == count and max(map(len, own.values())) <= 4000 and max(map(len, own)) == len(KEY)
        assert joined(stored) == {KEY: record(length), **users}
    assert applied(stored, split({KEY: None}, stored)) == users


def test_of_two_writers_that_a_catalog_does_not_fence_the_last_is_read_whole():
    base = applied({}, split({KEY: record(9000)}, {}))
    for first, last in ((record(20_000, "y"), record(9001)), (record(20), record(9001)), (record(9001), record(4500))):
        assert joined(applied(applied(base, split({KEY: first}, base)), split({KEY: last}, base))) == {KEY: last}


@pytest.mark.parametrize("value", [None, "y" * 4000])
def test_a_lost_or_changed_part_damages_only_its_record(value):
    stored = applied({}, split({KEY: record(9000), "spark-ice.cdc": record(9000)}, {}))
    whole = joined(applied(stored, {next(key for key in stored if key.endswith(".1")): value}))
    assert Ownership.find(whole, "spark-ice.cdc") == Ownership()
    with pytest.raises(ice.ConfigError, match="parts"):
        Ownership.find(whole, KEY)


def test_long_records_of_each_kind_are_stored_short_and_work(lake, spark, ns):
    long = "x" * 4100
    table = lake.create_table(f"{ns}.t", values(spark, "(1L, 'a')"))
    checks = [audits.holds(f"v <> '{long}'")]
    with table.wap(name="open", token=[f"file {n}" for n in range(600)], audits=checks, publish=False) as stage:
        stage.sql(f"INSERT INTO {{table}} VALUES (2, left('{long}', 1))")
    table.consume(long, lambda changes: None)
    table.reflections.create("r", dimensions={"long": f"v = '{long}'"}, measures={"id": ["sum"]}, refresh=False)
    table.set_properties(Policy(sort_by=["id"] * 1000).properties())

    raw = metadata(spark, table)
    heads = {key.split(".")[1] for key, value in raw["properties"].items() if '"parts"' in value}
    assert heads == {"stage", "consumer", "reflection", "maintenance"}
    assert max(map(len, raw["properties"].values())) <= 4000 and table.properties == raw["properties"]
    assert [len(info.tokens) for info in list_stages(TableState(raw, ""))] == [600]  # as commands without a JVM do
    assert [consumer.name for consumer in table.consumers()] == [long]
    assert len(Policy.stored(table.handle.load().state).sort_by) == 1000

    assert table.stage("open").publish().published and ids(table) == [1, 2] and table.published("file 599")
    table.reflections.refresh()
    query = f"SELECT v = '{long}', sum(id) FROM {table.name} GROUP BY 1"
    assert lake.explain(query).reflection == "r" and bag(lake.sql(query)) == bag([(False, 3)])
    table.reflections.drop("r")
    table.set_properties({"spark-ice.maintenance": None})
    stored = metadata(spark, table)["properties"]
    named = sum(json.loads(value)["parts"] for value in stored.values() if '"parts"' in value)
    assert named == sum(key.startswith("spark-ice.part.") for key in stored)
    assert max(map(len, stored.values())) <= 4000
