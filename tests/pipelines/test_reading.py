"""Whatever way a model comes to read a table, it reads the run's version of it."""

import pytest

import spark_ice as ice
from spark_ice.engine.catalyst.repeatable import may_read_otherwise
from spark_ice.pipelines import building

DROPPING = "CREATE MATERIALIZED VIEW z (CONSTRAINT pos EXPECT (v > 0) ON VIOLATION DROP ROW) AS "
HEAD = "from pyspark.sql import functions as F\nfrom spark_ice import pipelines\n"
SHARE = "return spark.table('raw').select('id', (F.col('v') / spark.table('total').first().v).alias('share'))"


def function(project, name, *lines, top=""):
    body = "".join(f"    {line}\n" for line in lines)
    project.write(f"models/{name}.py", f"{HEAD}{top}\n@pipelines.materialized_view\ndef {name}(spark):\n{body}")


def test_a_quarantine_table_is_an_output_of_its_model_also_of_an_aggregate(project):
    project.table("raw", "(1, 10), (2, 5)")
    project.write("models/z.sql", DROPPING + "SELECT id, sum(v) AS v FROM raw GROUP BY id")
    project.views(a_bad="SELECT id, v FROM z_quarantine")
    assert project.modes(dry_run=True) == project.modes() == {"z": "full", "a_bad": "full"}
    assert project.rows("a_bad") == [] and set(project.modes().values()) == {"noop"}

    project.insert("raw", "(2, -7), (3, 1)")
    assert project.modes(select=["+a_bad"]) == {"z": "incremental", "a_bad": "incremental"}
    assert project.rows("z") == [(1, 10), (3, 1)] and project.rows("a_bad") == [(2, -2)]

    project.insert("raw", "(2, 4)")
    assert project.run(dev="ana").ok and project.rows("a_bad", dev="ana_") == []
    assert project.run().ok and project.rows("z") == [(1, 10), (2, 2), (3, 1)]


@pytest.mark.core
def test_rows_that_a_function_looks_at_are_the_runs(project, lake, ns, monkeypatch):
    project.table("raw", "(1, 10)")
    lake.materialize(f"{ns}.total", f"SELECT sum(v) AS v FROM {ns}.raw")
    function(project, "share", SHARE)
    project.insert("raw", "(2, 30)")
    assert project.run().ok and project.rows("share") == [(1, 0.25), (2, 0.75)]

    project.insert("raw", "(3, 60)")
    assert "would mix two versions" in project.run(select=["share"])["share"].reason

    project.views(a_first="SELECT * FROM raw")
    function(project, "share", SHARE.replace("table('total')", "table('raw').agg(F.sum('v').alias('v'))"))
    ended, others = building._Build._ended, ["(4, 900)"]

    def with_another_writer(*arguments):
        ended(*arguments)
        if others:
            project.insert("raw", others.pop())

    monkeypatch.setattr(building._Build, "_ended", with_another_writer)
    assert project.run(parallel=1).ok and project.rows("share") == [(1, 0.1), (2, 0.3), (3, 0.6)]


@pytest.mark.core
def test_a_caught_failure_a_metadata_table_and_icebergs_source_wait_too(project):
    project.table("raw", "(1, 10), (2, 20)")
    project.views(z="SELECT * FROM raw WHERE id = 1")
    anti = "    return spark.table('raw').join(spark.table('z'), 'id', 'left_anti')"
    function(project, "a_rest", "try:", anti, "except Exception:", "    return spark.table('raw')")
    function(project, "b_loaded", "return spark.read.format('iceberg').load('NS.z')")
    assert project.run(parallel=1).ok and (project.rows("a_rest"), project.rows("b_loaded")) == ([(2, 20)], [(1, 10)])

    project.insert("raw", "(1, 11)")
    project.views(c_rows="SELECT sum(record_count) AS n FROM NS.z.files")
    assert project.run(parallel=1).ok and project.rows("c_rows") == [(2,)]


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("TOTAL = spark.table('raw').count()", "uses local.*raw when it is imported"),
        ("spark.range(1).createTempView('one')", "uses one when it is imported"),
        ("spark.conf.set('spark.sql.session.timeZone', 'Asia/Tokyo')", "can't set spark.sql.session.timeZone"),
        ("spark.sql('USE spark_catalog')", "can't set the current namespace"),
    ],
)
def test_a_files_top_may_not_read_or_change_the_session(project, top, said):
    project.table("raw", "(1, 10)")
    function(project, "one", "return spark.table('raw')", top=top)
    with pytest.raises(ice.ConfigError, match=f"one.py.*{said}"):
        project.run()


def test_a_functions_temporary_view_is_hidden_from_models_in_sql(project):
    project.table("raw", "(1, 10), (2, 20)")
    hide = "spark.table('NS.raw').where('id = 1').createOrReplaceTempView('raw')"
    function(project, "a_slow", hide, "__import__('time').sleep(1.5)", "return spark.table('raw')")
    project.views(b="SELECT * FROM raw")
    assert project.run(dev="ana").ok
    assert (project.rows("a_slow", dev="ana_"), project.rows("b", dev="ana_")) == ([(1, 10)], [(1, 10), (2, 20)])


def test_a_literal_that_reads_the_clock_is_read_again(project):
    project.table("raw", "(1, 10)")
    project.views(stamped="SELECT id, TIMESTAMP 'now' AS at FROM raw")
    first, second = (project.run().ok and project.rows("stamped")[0][1] for _ in range(2))
    assert first < second


def test_a_time_without_a_day_reads_the_clock_too():
    texts = ["TIMESTAMP '10:00:00'", "date 'today'", "range(now())", "TIMESTAMP '2026-01-01 10:00:00'", "'10:00'"]
    assert list(map(may_read_otherwise, texts)) == [True, True, True, False, False]
