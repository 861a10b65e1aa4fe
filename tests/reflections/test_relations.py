"""The list of the Iceberg tables that a query reads."""

from spark_ice.engine.catalyst.relations import reads, relations


def test_tables_are_found_through_views_ctes_and_subqueries_with_their_snapshots(lake, spark, ns):
    a, b = (lake.create_table(f"{ns}.{name}", spark.range(0, 2, 1, 1)) for name in "ab")
    first = a.snapshot_id
    spark.sql(f"ALTER TABLE {ns}.a CREATE BRANCH side")
    spark.sql(f"INSERT INTO {ns}.a VALUES (2)")
    spark.sql(f"CREATE VIEW {ns}.v AS SELECT * FROM {ns}.a")
    engine = lake.engine
    loaded_a, loaded_b = (engine.load(engine.resolve(f"{ns}.{name}")) for name in "ab")
    now, then = (loaded_a.state.uuid, a.snapshot_id), (loaded_a.state.uuid, first)
    other = (loaded_b.state.uuid, b.snapshot_id)
    for query, expected in {
        f"SELECT * FROM {ns}.v": {now},
        f"SELECT * FROM {ns}.a VERSION AS OF {first}": {then},
        f"WITH c AS (TABLE {ns}.a.branch_side) SELECT * FROM c JOIN {ns}.b USING (id)": {then, other},
        f"SELECT * FROM {ns}.b WHERE id IN (SELECT id FROM range(3) WHERE id < (SELECT max(id) FROM {ns}.v))": {
            now,
            other,
        },
        f"SELECT * FROM {ns}.a.files, range(1)": set(),
    }.items():
        rows = spark.sql(query)
        assert {(found.uuid, found.snapshot_id) for found in relations(engine, rows)} == expected, query
        assert reads(engine, rows, loaded_b) == (other in expected), query
