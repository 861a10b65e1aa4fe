"""The tables stay plain Iceberg: a second engine reads what the kit publishes, and the kit follows its writes."""

import pytest

from spark_ice import audits
from tests.stack import services
from tests.support import values

TOTALS = "SELECT name, sum(v) AS total, count(*) AS n FROM {0}.sales JOIN {0}.shops USING (shop) GROUP BY name"


@pytest.mark.heavy
@pytest.mark.parametrize("catalog", ["rest"])
def test_trino_reads_what_was_published_and_views_follow_its_writes(lake, spark, ns, rest, tmp_path):
    theirs = ns.replace("rest.", "lake.")
    sales = lake.create_table(f"{ns}.sales", "id int, shop int, v int", mode="merge-on-read")
    lake.create_table(f"{ns}.shops", values(spark, "(1, 'a'), (2, 'b')", "shop, name"))
    sales.append(values(spark, "(1, 1, 10), (2, 1, 20), (3, 2, 30)", "id, shop, v"), audits=[audits.unique("id")])
    lake.materialize(f"{ns}.totals", TOTALS.format(ns))
    sales.reflections.create("by_shop", dimensions="shop", measures={"v": "sum"})
    by_shop = "SELECT shop, sum(v) FROM {}.sales GROUP BY shop ORDER BY shop"

    with services.Trino(tmp_path, rest) as trino:
        with sales.wap() as stage:
            stage.merge(values(spark, "(2, 2, 25), (4, 1, 40)", "id, shop, v"), keys="id")
            assert trino.sql(f"SELECT sum(v) FROM {theirs}.sales") == [(60,)]
        assert sorted(trino.sql(f"SELECT * FROM {theirs}.sales")) == [(1, 1, 10), (2, 2, 25), (3, 2, 30), (4, 1, 40)]
        for statement in (
            f"UPDATE {theirs}.sales SET v = v + 1, shop = 2 WHERE id = 1",
            f"DELETE FROM {theirs}.sales WHERE id = 3",
            f"UPDATE {theirs}.shops SET name = 'b' WHERE shop = 1",
            f"INSERT INTO {theirs}.shops VALUES (2, 'c')",
            f"ALTER TABLE {theirs}.sales EXECUTE optimize",
        ):
            trino.sql(statement)
            assert lake.refresh(f"{ns}.totals")["totals"].mode in ("incremental", "noop"), statement
            assert sorted(trino.sql(f"SELECT * FROM {theirs}.totals")) == sorted(trino.sql(TOTALS.format(theirs)))
            assert list(map(tuple, lake.sql(by_shop.format(ns)).collect())) == trino.sql(by_shop.format(theirs))
        assert sorted(trino.sql(f"SELECT * FROM {theirs}.totals")) == [("b", 76, 3), ("c", 36, 2)]
    assert sales.verify().ok
