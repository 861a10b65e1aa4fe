"""A run that gives a view another definition is cut off between its commits."""

import pytest

from spark_ice.views import view
from tests.support import bag, pins, values

pytestmark = pytest.mark.heavy
QUERY = "SELECT a.* FROM (SELECT v, {} FROM {source} GROUP BY v) a JOIN {source} b USING (v)"


@pytest.fixture
def cut_off(lake, spark, ns, monkeypatch):
    """The view goes from the table `old` to `new`, and is interrupted before it drops what it no longer needs."""

    def arrange(measure):
        old, new = (lake.create_table(f"{ns}.{name}", values(spark, "(1, 'a'), (2, 'b')")) for name in ("old", "new"))
        lake.materialize(f"{ns}.v", QUERY.format("count(*) AS n", source=old.name), strategy="incremental")
        query = QUERY.format(measure, source=new.name)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(view, "drop_states", interrupt)
            lake.materialize(f"{ns}.v", query, strategy="incremental")
        return old, new, query

    return arrange


def interrupt(*_):
    raise KeyboardInterrupt


def tables(spark, ns):
    return {row.tableName for row in spark.sql(f"SHOW TABLES IN {ns}").collect() if not row.isTemporary}


@pytest.mark.parametrize("measure", ["sum(1) AS n", "max(id) AS other_column"])
def test_the_same_call_again_leaves_no_old_state_table_and_no_old_pin(lake, spark, ns, cut_off, measure):
    old, new, query = cut_off(measure)
    lake.materialize(f"{ns}.v", query, strategy="incremental")
    assert bag(spark.table(f"{ns}.v")) == bag(spark.sql(query))
    assert (pins(old), old.consumers()) == ([], [])
    lake.table(f"{ns}.v").drop()
    assert (tables(spark, ns), pins(new)) == ({"old", "new"}, [])


@pytest.mark.parametrize("then", ["refresh", "drop", "erase"])
def test_a_view_with_new_columns_still_knows_its_old_state_tables(lake, spark, ns, cut_off, then):
    old, new, query = cut_off("max(id) AS other_column")
    if then == "refresh":
        assert lake.refresh(f"{ns}.v").ok and pins(old) == []
    if then == "erase":
        result = old.erase("v = 'b'")
        assert (result.ok, result.tables[0].rows) == (True, 1)
    assert bag(spark.table(f"{ns}.v")) == bag(spark.sql(query))
    lake.table(f"{ns}.v").drop()
    assert (tables(spark, ns), pins(old), pins(new)) == ({"old", "new"}, [], [])
