"""A write means at its publish what it meant when it was made, and no part of a stage is published without the rest."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits, clauses
from tests.support import bag, ids, settings

MERGE = "MERGE INTO {table} t USING batch s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *"


@pytest.mark.core
def test_a_statement_is_not_run_again_on_a_view_that_changed(spark, table, rows):
    def load(*batches, **options):
        with table.wap(**options) as stage:
            for batch in batches:
                rows(batch).createOrReplaceTempView("batch")
                stage.sql(MERGE)
            spark.sql(f"INSERT INTO {table.name} VALUES (0, 'theirs')")
        return stage.result

    assert load("(3, 'c')").reruns == 1
    with pytest.raises(ice.PublishConflict, match="view was replaced.*USING batch"):
        load("(4, 'd')", "(5, 'e')")
    load("(6, 'f')", name="later", publish=False)
    with pytest.raises(ice.PublishConflict, match="can't be run again"):
        table.stage("later").publish()
    assert ids(table) == [0, 0, 0, 1, 2, 3]


@pytest.mark.core
def test_rows_read_from_the_stage_can_replace_their_originals(spark, table):
    with table.wap() as stage:
        stage.overwrite(stage.sql("SELECT id, upper(v) AS v FROM {table} WHERE id = 1"), where="id = 1")
        live = spark.sql(f"SELECT id, upper(v) AS v FROM {table.name}.branch_{stage.branch} WHERE id = 2")
        stage.overwrite(live, where="id = 2")
    assert bag(table.read()) == bag([(1, "A"), (2, "B")])


@pytest.mark.core
def test_times_keep_their_instant(lake, spark, ns):
    twins = "VALUES (1, TIMESTAMP '2026-10-25 00:30:00Z'), (2, TIMESTAMP '2026-10-25 01:30:00Z') t(id, at)"
    table = lake.create_table(f"{ns}.times", spark.sql(twins))
    with settings(spark, {"spark.sql.session.timeZone": "Europe/Berlin"}):  # where both are half past two
        table.delete(F.col("at") == dt.datetime(2026, 10, 25, 1, 30, tzinfo=dt.timezone.utc))
        table.wap(name="berlin").delete("at < '2026-10-25 01:00'")
    assert ids(table) == [1]
    table.update({"id": "3"})
    with pytest.raises(ice.PublishConflict):
        table.stage("berlin").publish()


def test_an_audit_inside_the_block_does_not_make_half_a_stage_publishable(table, rows):
    crashed = table.wap(name="n").__enter__()
    crashed.append(rows("(3, 'half')"))
    crashed.audit()
    for verb in (lambda stage: stage.publish(), lambda stage: stage.append(rows("(4, 'd')"))):
        with pytest.raises(ice.UsageError, match="halfway"):
            verb(table.stage("n"))


def test_threads_may_share_a_stage(spark, table, rows):
    with table.wap() as stage, ThreadPoolExecutor(3) as pool:
        list(pool.map(stage.append, [rows(f"({key}, 'x')") for key in (3, 4, 5)]))
        stage.delete("id = 9")
        spark.sql(f"INSERT INTO {table.name} VALUES (9, 'theirs')")
    assert stage.result.reruns == 1 and ids(table) == [1, 2, 3, 4, 5]


def test_an_old_handle_cannot_skip_an_audit(table, rows):
    small = [audits.custom(lambda batch: batch.new.where("id > 5"), name="small")]
    first = table.wap(name="n", audits=small)
    first.append(rows("(3, 'c')"))
    first.audit()
    old = table.stage("n")
    table.stage("n").append(rows("(9, 'bad')"))
    with pytest.raises(ice.PublishConflict, match="Python code"):
        old.publish()
    assert ids(table) == [1, 2]


def test_a_failed_stage_is_kept_from_another_days_run(table, rows):
    options = {"name": "nightly", "audits": [audits.unique("id")]}
    with pytest.raises(ice.AuditFailed):
        table.append(rows("(1, 'again')"), token="monday", **options)
    with pytest.raises(ice.UsageError, match="failed its audits"):
        table.append(rows("(4, 'd')"), token="tuesday", **options)
    with pytest.raises(ice.AuditFailed):
        table.append(rows("(2, 'again')"), token="monday", audits=options["audits"])
    assert len(table.stages()) == 1
    assert table.append(rows("(3, 'c')"), token="monday", **options).published


@pytest.mark.core
def test_no_column_and_no_digit_is_lost_silently(lake, spark, ns):
    table = lake.create_table(f"{ns}.exact", "id int, price decimal(9, 2), day date, parts array<struct<n: int>>")
    table.append(spark.sql("SELECT 1.0D AS id, 12.34D AS price, TIMESTAMP '2026-01-01' AS day"))
    for value in ("1.5D id", "1.005 price", "TIMESTAMP '2026-01-01 08:00' day", "array(struct(0.5 AS n)) parts"):
        with pytest.raises(ice.DataError, match=f"can't hold .*{value.split()[-1]}"):
            table.append(spark.sql(f"SELECT {value}"))
    newer = [clauses.matched_update(where="source.version > 1"), clauses.not_matched_insert()]
    with pytest.raises(ice.DataError, match="price"):
        table.merge(spark.sql("SELECT 1 AS id, 0.001 AS price, 2 AS version"), "id", clauses=newer)
    with pytest.raises(ice.UsageError, match="no column 'colour'"):
        table.merge(spark.sql("SELECT 1 AS id, 2 AS version, 'red' AS colour"), "id", clauses=newer)
    with pytest.raises(ice.UsageError, match="is int and 'key' is string"):
        table.wap(audits=[audits.references("id", spark.sql("SELECT '01' AS key"), "key")])
    assert [str(row.price) for row in table.read().collect()] == ["12.34"]


@pytest.mark.core
@pytest.mark.parametrize("way", ["append", "overwrite", "merge", "view", "global"])
def test_rows_computed_from_the_table_are_not_published_once_it_has_other_rows(spark, table, rows, way):
    missing = rows("(2L, 'ours'), (3L, 'ours')").join(table.read(), "id", "left_anti")
    missing.createOrReplaceTempView("missing")
    missing.createOrReplaceGlobalTempView("shared")
    writes = {
        "append": lambda stage: stage.append(missing),
        "overwrite": lambda stage: stage.overwrite(table.read().union(missing)),
        "merge": lambda stage: stage.merge(missing, keys="id"),
        "view": lambda stage: stage.sql("INSERT INTO {table} SELECT * FROM missing"),
        "global": lambda stage: stage.sql("INSERT INTO {table} SELECT * FROM global_temp.shared"),
    }
    with pytest.raises(ice.PublishConflict, match="can't be run again"), table.wap() as stage:
        writes[way](stage)
        spark.sql(f"INSERT INTO {table.name} VALUES (3, 'theirs')")
    spark.catalog.dropTempView("missing")
    assert bag(table.read()) == bag([(1, "a"), (2, "b"), (3, "theirs")])


def test_an_audit_that_could_not_run_is_refused_before_the_schema_changes(spark, table):
    wider = spark.sql("SELECT 3L AS id, 'c' AS v, 1 AS extra")
    with pytest.raises(ice.UsageError, match="extar"):
        table.append(wider, evolve=True, audits=[audits.not_null("extar")])
    assert table.schema.names == ["id", "v"]
    assert table.append(wider, evolve=True, audits=[audits.not_null("extra")]).published


@pytest.mark.core
def test_an_insert_from_a_stored_view_of_the_table_is_run_again(lake, spark, ns, table):
    lake.create_view(f"{ns}.pending", f"SELECT * FROM VALUES (3L, 'ours') v(id, v) ANTI JOIN {table.name} USING (id)")
    with table.wap() as stage:
        stage.sql(f"INSERT INTO {{table}} WITH new AS (SELECT * FROM {ns}.pending) SELECT * FROM new")
        spark.sql(f"INSERT INTO {table.name} VALUES (3, 'theirs')")
    assert stage.result.reruns == 1 and bag(table.read()) == bag([(1, "a"), (2, "b"), (3, "theirs")])
