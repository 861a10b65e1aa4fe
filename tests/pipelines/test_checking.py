import datetime as dt
import re

import pytest

import spark_ice as ice
from spark_ice.names import TableName
from spark_ice.pipelines.scheduling import Waiting, cycle_through, in_order
from spark_ice.runner import load_job
from spark_ice.runner.schedule import next_time
from tests.support import run_command

BROKEN = """
-- The first is sound; its table is not there yet.
CREATE MATERIALIZED VIEW first AS SELECT id, v AS total FROM raw;

CREATE MATERIALIZED VIEW bad_column (id BIGINT COMMENT 'the key', totl) AS
SELECT id,
       totl
FROM first;
CREATE MATERIALIZED VIEW bad_table AS SELECT 1 AS id
  FROM nowhere;
CREATE MATERIALIZED VIEW bad_rule (
  CONSTRAINT fine EXPECT (total > 0),
  CONSTRAINT wrong EXPECT (v > 0)) AS SELECT * FROM first;
CREATE MATERIALIZED VIEW bad_layout PARTITIONED BY (days(at)) AS SELECT * FROM first;
CREATE MATERIALIZED VIEW bad_syntax AS SELECT id
  FROM first WHERE AND AND;
CREATE MATERIALIZED VIEW hen AS SELECT * FROM egg;
CREATE MATERIALIZED VIEW egg AS SELECT * FROM hen;
CREATE MATERIALIZED VIEW omelette AS SELECT * FROM egg;
CREATE MATERIALIZED VIEW raw_too AS INSERT INTO raw VALUES (2, 2);
"""
FUNCTIONS = """
from spark_ice import pipelines

@pipelines.materialized_view
def bad_frame(spark):
    rows = spark.table("first")
    return rows.select("v")

@pipelines.materialized_view
def crash():
    return 1 / 0

@pipelines.materialized_view
def meddling(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    return spark.range(1)
"""


def test_a_check_names_each_fault_with_its_line_and_writes_nothing(project, lake, capsys, monkeypatch):
    project.table("raw", "(1, 10)")
    project.write("models/m.sql", BROKEN)
    project.write("models/m.py", FUNCTIONS)
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("spark_ice.runner.loop.connect", lambda _: ice.Lake(lake.spark))
    before = project.versions()
    status, _, errors = run_command(lake, capsys, monkeypatch, "run", project.file, "--check")
    found = {name: place for place, name in re.findall(r"^models/(m\.\w+:\d+): local\.\w+\.(\w+):", errors, re.M)}
    lines = {"bad_column": 6, "bad_table": 9, "bad_rule": 12, "bad_layout": 13, "bad_syntax": 15, "hen": 16, "egg": 17}
    assert found == {
        **{name: f"m.sql:{line}" for name, line in {**lines, "raw_too": 19}.items()},
        **{"bad_frame": "m.py:6", "crash": "m.py:10", "meddling": "m.py:12"},
    }
    assert status == 2 and "Not checked: local.NS.omelette".replace("NS", project.ns) in errors
    assert re.search(r"hen reads \S+egg reads \S+hen", errors) and project.versions() == before

    status, output, _ = run_command(lake, capsys, monkeypatch, "run", project.file, "--log", "text")
    assert status == 2 and re.search(r"\.first +full +1 +[\d.]+ s", output) and re.search(r"omelette +skipped", output)
    assert [table.name.rpartition(".")[2] for table in lake.tables(project.ns)] == ["first", "raw"]
    assert project.rows("raw") == [(1, 10)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.sql", "\nCREATE MATERIALIZED VIEW A AS SELECT 2", r"b.sql:2: .*also defined at .*a.sql:1"),
        ("b.sql", "CREATE OR REFRESH STREAMING TABLE s AS SELECT 1", r"b.sql:1: .*\[\[sources\]\]"),
        ("b.sql", "CREATE MATERIALIZED VIEW b AS SELECT 1;\nDROP TABLE a", "b.sql:2: Expected CREATE"),
        ("b.sql", "CREATE MATERIALIZED VIEW b AS\nSELECT 'open", "b.sql:2: A quote"),
        ("b.py", "import os\ndef f(:", "b.py:2: SyntaxError"),
        ("b.py", "import os\nimport no_such_module", "b.py:2: ModuleNotFoundError"),
        ("b.py", "from spark_ice.pipelines import *\n@expect('a', 'true')\ndef f(): ...", "no @materialized_view"),
    ],
)
def test_a_file_that_cannot_be_read_stops_all(project, name, text, message):
    project.views(a="SELECT 1 AS id")
    (project.folder / "models" / name).write_text(text)
    with pytest.raises(ice.ConfigError, match=message):
        project.run()
    assert project.lake.tables(project.ns) == []


def test_files_as_windows_saves_them_helpers_and_models_from_a_loop(project, spark):
    text = """CREATE MATERIALIZED VIEW a (id BIGINT NOT NULL) USING iceberg TBLPROPERTIES ("q" = "it's", a.b = 1)
        AS SELECT
        1 id"""
    project.write("models/_shared.py", "FACTORS = [2, 3]")
    project.write(
        "models/loop.py",
        """
        from _shared import FACTORS
        from spark_ice import pipelines

        for factor in FACTORS:
            @pipelines.expect_or_drop("small", "id < 3")
            @pipelines.materialized_view(name=f"times_{factor}")
            def times(factor=factor):
                spark.table("a").createOrReplaceTempView("mine")
                return spark.sql(f"SELECT id * {factor} AS id FROM mine")
        """,
    )
    (project.folder / "models/a.sql").write_text(text)
    spark.sql("SELECT 9L AS id").createOrReplaceTempView("a")
    try:
        assert project.run().ok and [project.rows("times_2"), project.rows("times_3")] == [[(2,)], []]
    finally:
        spark.catalog.dropTempView("a")
    properties = project.lake.table(f"{project.ns}.a").properties
    assert (properties["q"], properties["a.b"]) == ("it's", "1")
    (project.folder / "models/a.sql").write_text(text.replace("\n", "\r\n"), "utf-16")
    project.write("models/_shared.py", "FACTORS = [2, 1]")
    assert project.modes() == {"a": "noop", "times_2": "noop", "times_1": "full", "times_3": "removed"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('cron = "61 * * * *"', "no cron schedule"),
        ('cron = "0 6 * * *"\nevery = "1h"', "either every or cron"),
        ('cron = "0 6 * * *"\ntimezone = "Oslo"', "no time zone"),
        ('[[sources]]\nkind = "maintain"\ntables = "a"', "a source is a load"),
        ('[[sources]]\nkind = "load"\ntable = "a"\nfiles = "b"\nevery = "1m"', r"above the first \[\[sources\]\]"),
        ('[model.a]\nfreshnes = "1h"', "freshness"),
        ('dev = "a.b"', "dev"),
    ],
)
def test_a_mistake_in_the_job_is_named(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(f'kind = "pipeline"\nmodels = "models"\n{text}')
    with pytest.raises(ice.ConfigError, match=message):
        load_job(tmp_path / "job.toml")


def test_cron_goes_by_its_zone_across_a_change_of_the_clocks():
    times = [dt.datetime(2026, 3, 28, tzinfo=dt.timezone.utc)]
    for _ in range(2):
        times.append(next_time("30 6 * * *", "Europe/Oslo", times[-1]))
    assert [f"{at:%d %H:%M}" for at in times[1:]] == ["28 05:30", "29 04:30"]


def test_work_that_waits_is_put_off_and_a_cycle_is_left():
    a, b, c, d, e = (TableName("x", (), name) for name in "abcde")
    needs, done = {a: b, c: d, d: c, e: c}, []

    def work(name):
        if name in needs and needs[name] not in done:
            raise Waiting(needs[name])
        done.append(name)

    left = in_order([a, b, c, d, e], work, 3)
    assert done == [b, a] and [cycle_through(name, left) for name in (c, e)] == [[c, d, c], []]
