"""TPC's queries are kept incrementally through changes to all of their tables, and give Spark's own answers."""

import pytest

from tests import tpc
from tests.support import bag, java_table, settings

pytestmark = pytest.mark.heavy
UPDATES = {
    "region": "r_name = 'EUROPE' WHERE r_regionkey = 0",
    "nation": "n_regionkey = (n_regionkey + 1) % 5 WHERE n_nationkey % 6 = 1",
    "supplier": "s_nationkey = IF(s_suppkey % 2 = 0, 7, 20), s_acctbal = s_acctbal + 1 WHERE s_suppkey % 5 = 1",
    "customer": "c_mktsegment = 'BUILDING', c_acctbal = -c_acctbal WHERE c_custkey % 9 = 1",
    "part": "p_brand = 'Brand#23', p_container = 'MED BOX', p_size = IF(p_size > 25, 15, 9) WHERE p_partkey % 11 = 1",
    "partsupp": "ps_supplycost = ps_supplycost + 7, ps_availqty = 9000 WHERE ps_partkey % 7 = 1",
    "orders": "o_orderdate = date_add(o_orderdate, 200) WHERE o_orderkey % 13 = 1",
    "lineitem": "l_quantity = l_quantity + 20, l_discount = 0.06 WHERE l_orderkey % 17 = 1",
}


@pytest.fixture
def in_namespace(lake, spark, ns):
    lake.create_namespace(ns)
    spark.sql(f"USE {ns}")
    with settings(spark, {"spark.sql.ansi.enabled": "false"}):  # so little data has sums of zero to divide by
        yield
    spark.sql("USE local")


@pytest.mark.timeout(1800)
def test_tpch_follows_changes_to_every_table(lake, spark, in_namespace, tmp_path, monkeypatch):
    monkeypatch.setattr("spark_ice.views.evaluation.NARROW_FROM", 10_000)
    late, queries = {}, tpc.queries("tpch")
    for table, path in tpc.data("tpch", 0.02, tmp_path).items():
        rows = spark.read.parquet(path)
        late[table] = rows.where("pmod(xxhash64(*), 20) = 0")
        lake.create_table(table, rows.exceptAll(late[table]), mode="merge-on-read")
    for name, query in queries.items():
        lake.materialize(name, query, strategy="incremental")
    before = {name: bag(spark.table(name)) for name in queries}
    for table, update in UPDATES.items():
        spark.sql(f"DELETE FROM {table} WHERE pmod(xxhash64({spark.table(table).columns[0]}), 30) = 1")
        late[table].writeTo(table).append()
        spark.sql(f"UPDATE {table} SET {update}")
    results = {name: lake.refresh(name)[name] for name in queries}
    after = {name: bag(spark.table(name)) for name in queries}
    assert {name: result.reason for name, result in results.items() if result.mode != "incremental"} == {}
    assert [name for name, query in queries.items() if after[name] != bag(spark.sql(query))] == []
    assert len(queries) == 22 and [name for name in queries if before[name] == after[name]] == []


def rounded(rows):
    """Sums of floats depend on the order of the rows."""
    return bag([f"{value:.9g}" if isinstance(value, float) else value for value in row] for row in rows.collect())


@pytest.mark.timeout(3 * 3600)
def test_tpcds_follows_changes_to_every_table(lake, spark, in_namespace, tmp_path):
    tables, outcomes = {}, {}
    for name, path in tpc.data("tpcds", 0.01, tmp_path).items():
        rows = spark.read.parquet(path).withColumnRenamed("c_last_review_date_sk", "c_last_review_date")
        rows = rows.where("cd_demo_sk % 10 = 0") if name == "customer_demographics" else rows
        table = lake.create_table(name, rows.where("pmod(xxhash64(*), 20) <> 0"), mode="merge-on-read")
        first = table.snapshot_id
        table.delete(f"pmod(xxhash64({rows.columns[0]}), 30) = 1")
        table.append(rows.where("pmod(xxhash64(*), 20) = 0"))
        tables[name] = (table, first, table.snapshot_id)
    for name, query in tpc.queries("tpcds").items():
        columns = ", ".join(f"c{at}" for at in range(len(spark.sql(query).columns)))  # some repeat a name
        named, read = f"SELECT * FROM ({query}) AS t({columns})", [t for key, t in tables.items() if key in query]
        for end in (1, 2):
            for versions in read:
                java_table(spark, versions[0]).manageSnapshots().setCurrentSnapshot(versions[end]).commit()
            result = lake.materialize(name, named, strategy="incremental")
        is_equal = rounded(spark.table(name)) == rounded(spark.sql(query))
        outcomes[name] = result.mode if is_equal else "differs"
        print(
            name, outcomes[name], spark.table(name).count(), result.reason[:200] * (result.mode == "full"), flush=True
        )
        lake.table(name).drop(purge=True)
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "incremental"} == {}
