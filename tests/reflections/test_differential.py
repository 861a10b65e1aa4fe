"""Generated queries over changing data, each compared with Spark's answer from the table itself."""

import pytest

from tests.reflections.queries import Queries
from tests.reflections.sales import NARROW, WIDE, compare, create, create_sales, rows_sql
from tests.support import settings

MERGE_ON_READ = "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"


@pytest.mark.parametrize("total", [50, pytest.param(500, marks=pytest.mark.heavy)])
def test_generated_queries_give_sparks_own_answers(lake, spark, ns, total):
    table = f"{ns}.sales"
    reflections = lake.table(table).reflections
    with settings(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        create_sales(spark, table, rows=0, clauses=MERGE_ON_READ)
        spark.sql(f"CREATE VIEW {ns}.mart AS SELECT * FROM {table} WHERE product IS DISTINCT FROM 5")
        spark.sql(f"CREATE VIEW {ns}.paid_mart AS SELECT * FROM {ns}.mart WHERE paid")
        create(lake, table, "wide", WIDE)
        create(lake, table, "narrow", NARROW)
        generate = Queries(8, table, [table] * 4 + [f"{ns}.mart", f"{ns}.paid_mart"])
        refresh = f"ALTER TABLE {table} REFRESH REFLECTIONS"
        update = f"UPDATE {table} SET qty = qty + 1, price = NULL, region = 'EU', buyer = 'x' WHERE id % 5 = 0"
        steps = [
            ([], 40, "fresh"),
            ([f"INSERT INTO {table} {rows_sql(0, 300)}"], 40, "combined"),
            ([refresh], 160, "fresh"),
            ([update, f"DELETE FROM {table} WHERE product = 3 OR id % 7 = 0"], 100, "combined"),
            ([refresh], 120, "fresh"),
            ([f"DELETE FROM {table} WHERE id > 40"], 40, "combined"),
        ]
        rewritten = []
        for statements, count, mode in steps:
            for statement in statements:
                lake.sql(statement)
            assert lake.explain(f"SELECT count(*) FROM {table}").considered[0].mode == mode
            for _ in range(count // 20):
                rewritten += compare(lake, [generate() for _ in range(total // 25)])
    assert [item.status for item in reflections.list()] == ["behind", "behind"]
    print(f"{sum(rewritten)} of {len(rewritten)} queries were rewritten")
    assert len(rewritten) == total
    assert 0.8 * total <= sum(rewritten) < total
