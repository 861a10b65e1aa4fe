import pytest

import spark_ice as ice
from tests.support import bag, expire, ids, values


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b')"), mode="merge-on-read")


def test_a_function_gets_the_contents_and_then_every_change(spark, source):
    seen = []

    def run():
        return source.consume("mailer", lambda changes: seen.append(bag(changes)), keys=["id"]).mode

    assert (run(), run()) == ("full", "noop")
    spark.sql(f"UPDATE {source.name} SET v = 'B' WHERE id = 2")
    spark.sql(f"DELETE FROM {source.name} WHERE id = 1")
    with pytest.raises(ZeroDivisionError):
        source.consume("mailer", lambda changes: 1 / 0)
    expire(spark, source)
    assert run() == "incremental"
    assert seen == [
        bag([(1, "a", "INSERT"), (2, "b", "INSERT")]),
        bag([(1, "a", "DELETE"), (2, "b", "UPDATE_BEFORE"), (2, "B", "UPDATE_AFTER")]),
    ]
    assert [(consumer.name, consumer.commits_behind) for consumer in source.consumers()] == [("mailer", 0)]
    assert len(source.refs()) == 2


def test_what_a_function_writes_into_a_table_lands_once_or_it_stops(lake, spark, ns, source):
    log = lake.create_table(f"{ns}.log", "id int, v string, _change_type string")

    def run(**options):
        return source.consume("log", lambda changes, stage: stage.append(changes), into=log, pin=False, **options)

    run()
    run()
    spark.sql(f"INSERT INTO {source.name} VALUES (3, 'c')")
    run()
    assert ids(log) == [1, 2, 3]
    spark.sql(f"INSERT INTO {source.name} VALUES (4, 'd')")
    expire(spark, source)
    with pytest.raises(ice.SnapshotNotFound, match="restart=True"):
        run()
    log.delete("true")
    assert run(restart=True).mode == "full" and ids(log) == [1, 2, 3, 4]


def test_one_name_with_and_without_into_is_two_consumers(lake, spark, ns):
    source, copy, seen = lake.create_table(f"{ns}.source", "id long"), lake.create_table(f"{ns}.copy", "id long"), []
    for key in (1, 2):
        source.append(spark.range(key, key + 1))
        source.consume("etl", lambda new, stage: stage.append(new.select("id")), into=copy)
        source.consume("etl", lambda new: seen.extend(row.id for row in new.collect()))
    assert seen == ids(copy) == [1, 2] and len(source.consumers()) == 2
    source.release("etl")
    assert source.consumers() == []


def test_a_restart_needs_no_proof_of_the_old_position(lake, spark, ns, source):
    copy = lake.create_table(f"{ns}.copy", "id int")

    def run(**options):
        return source.consume("c", lambda new, stage: stage.overwrite(new.select("id")), into=copy, **options)

    run()
    copy.append(values(spark, "(100)", "id"), target="qa")
    for number in range(3, 7):
        spark.sql(f"INSERT INTO {source.name} VALUES ({number}, 'c')")
        run()
    expire(spark, copy)
    with pytest.raises(ice.ReceiptUnprovable):
        run(target="qa")
    run(target="qa", restart=True)
    assert ids(copy.read(ref="qa")) == [1, 2, 3, 4, 5, 6] and run(target="qa").mode == "noop"
