"""A run that gives a view another definition is cut off between its commits."""

import pytest

import spark_ice as ice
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


@pytest.mark.parametrize("measure", ["sum(id) AS n", "max(id) AS other_column"])
@pytest.mark.parametrize("then", ["refresh", "drop", "erase", "erase new"])
def test_the_new_definition_stands_and_knows_the_old_state_tables(lake, spark, ns, cut_off, then, measure):
    old, new, query = cut_off(measure)
    if then == "refresh":
        assert lake.refresh(f"{ns}.v").ok and pins(old) == []
    if then.startswith("erase"):
        result = (old if then == "erase" else new).erase("v = 'b'")
        assert (result.ok, result.tables[0].rows) == (True, 1)
    assert bag(spark.table(f"{ns}.v")) == bag(spark.sql(query))
    lake.table(f"{ns}.v").drop()
    assert (tables(spark, ns), pins(old), pins(new)) == ({"old", "new"}, [], [])


def test_a_former_source_is_not_refreshed(lake, spark, ns, monkeypatch):
    old, new = (lake.create_table(f"{ns}.{name}", values(spark, "(1, 'a')")) for name in ("old", "new"))
    lake.materialize(f"{ns}.between", f"SELECT * FROM {old.name}")
    lake.materialize(f"{ns}.v", f"SELECT v FROM {ns}.between")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(view.View, "_tidy", interrupt)
        lake.materialize(f"{ns}.v", f"SELECT id, v FROM {new.name}")
    old.drop()
    assert lake.refresh(f"{ns}.v").ok and pins(lake.table(f"{ns}.between")) == []


def test_a_state_table_that_cannot_be_dropped_fails_one_call_and_keeps_no_old_query(lake, spark, ns):
    source = lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b')"))
    lake.materialize(f"{ns}.v", QUERY.format("count(*) AS n", source=source.name), strategy="incremental")
    for state in tables(spark, ns) - {"source", "v"}:
        spark.sql(f"ALTER TABLE {ns}.{state} SET TBLPROPERTIES ('gc.enabled' = 'false')")
    query = QUERY.format("sum(id) * 100 AS n", source=source.name)
    with pytest.raises(ice.UsageError, match="Cannot purge"):
        lake.materialize(f"{ns}.v", query, strategy="incremental")
    assert lake.refresh(f"{ns}.v").ok and bag(spark.table(f"{ns}.v")) == bag([("a", 100), ("b", 200)])
