import threading

import pytest

import spark_ice as ice
from spark_ice.pipelines import building
from tests.support import counting_jobs, values

TOTAL = """
from pyspark.sql import functions as F
from spark_ice import pipelines

@pipelines.materialized_view(comment="all of it")
def a_total(spark):
    return spark.table("c_joined").agg(F.sum("v").alias("v"))
"""


@pytest.mark.core
def test_models_run_in_order_and_follow_changes_edits_and_undo(project, lake, spark, ns):
    raw = project.table("raw", "(1, 10), (2, 20)")
    project.views(z_clean="SELECT id, v FROM raw WHERE v > 0", c_joined="SELECT z.* FROM z_clean z JOIN raw USING (id)")
    project.write("models/deep/total.py", TOTAL)
    assert list(project.modes().items()) == [("z_clean", "full"), ("c_joined", "full"), ("a_total", "full")]
    assert lake.table(f"{ns}.a_total").properties["comment"] == "all of it"

    before = project.versions()
    with counting_jobs(spark) as jobs:
        assert set(project.modes().values()) == {"noop"}
    assert jobs == [] and [name for name, now in project.versions().items() if before[name] != now] == [
        f"local.spark_ice.{ns}"
    ]

    raw.append(values(spark, "(3, 30), (4, -1)"), token="more")
    run = project.run()
    assert {one.mode for one in run.tables} == {"incremental"} and project.rows("a_total") == [(60,)]

    project.views(z_clean="SELECT id, v * 2 AS v FROM raw WHERE v > 0")
    assert project.modes() == {"z_clean": "full", "c_joined": "incremental", "a_total": "incremental"}
    assert project.rows("a_total") == [(120,)]

    raw.undo("more")
    assert project.run().ok and project.rows("a_total") == [(60,)]

    clean = lake.table(f"{ns}.z_clean")
    clean.rollback(clean.history()[-1].snapshot_id)
    assert project.run().ok and project.rows("z_clean") == [(1, 20), (2, 40)] and project.rows("a_total") == [(60,)]


def test_a_new_column_upstream_rebuilds_only_those_that_take_it(project):
    project.table("raw", "(1, 10)")
    project.views(a="SELECT id FROM raw", some="SELECT id FROM a", every="SELECT * FROM a")
    project.views(summed="SELECT sum(id) AS id FROM a WHERE id > 0")
    project.run()
    project.views(a="SELECT id, v FROM raw")
    wanted = {"a": "full", "some": "incremental", "summed": "incremental", "every": "full"}
    assert project.modes(dry_run=True) == wanted == project.modes()
    assert project.rows("some") == [(1,)] and project.rows("every") == [(1, 10)]


def test_a_failure_stops_only_what_reads_it_and_a_rerun_does_the_rest(project, spark, ns):
    project.table("raw", "(1, 10), (2, NULL)")
    project.write(
        "models/a.sql",
        """
        CREATE OR REFRESH MATERIALIZED VIEW checked (
          CONSTRAINT known EXPECT (v IS NOT NULL) ON VIOLATION DROP ROW,
          CONSTRAINT small EXPECT (v < 100) ON VIOLATION FAIL UPDATE
        ) AS SELECT * FROM raw;
        CREATE MATERIALIZED VIEW below AS SELECT sum(v) AS v FROM checked;""",
    )
    project.views(further="SELECT * FROM below", beside="SELECT id FROM raw")
    assert project.run()["checked"].quarantined == 1
    project.insert("raw", "(3, 98765), (4, NULL)")
    assert project.modes() == {"checked": "failed", "below": "skipped", "further": "skipped", "beside": "incremental"}
    failure = project.failure.report["checked"].failure
    assert project.failure.exit_status == 1 and failure.audits == ("small",) and failure.file.endswith("a.sql:3")
    assert project.rows("checked") == [(1, 10)]

    spark.sql(f"UPDATE {ns}.raw SET v = 5 WHERE id = 3")
    assert project.run(select="beside").ok
    assert project.modes() == {**dict.fromkeys(("checked", "below", "further"), "incremental"), "beside": "noop"}
    assert project.rows("further") == [(15,)] and [row[0] for row in project.rows("checked_quarantine")] == [2, 4]


def test_independent_models_run_at_the_same_time(project, monkeypatch):
    meeting, tidied = threading.Barrier(2, timeout=120), building._Build._tidied
    monkeypatch.setattr(building._Build, "_tidied", lambda *given: (meeting.wait(), tidied(*given))[1])
    project.views(a="SELECT 1 AS id", b="SELECT 2 AS id")
    assert project.modes() == {"a": "full", "b": "full"}


def test_selection_full_refresh_and_removed_models(project, lake, ns):
    project.table("raw", "(1, 10)")
    project.views(
        a="SELECT * FROM raw", b="SELECT * FROM a", c="SELECT * FROM b", d="SELECT * FROM a JOIN raw USING (id, v)"
    )
    assert project.modes(select="+b") == {"a": "full", "b": "full"}
    assert project.modes(select=["b+", f"{ns}.d*"]) == {"b": "noop", "c": "full", "d": "full"}
    project.insert("raw", "(2, 20)")
    assert project.modes(select="b") == {"b": "noop"}
    assert project.modes(select="b", full_refresh=True) == {"b": "full"}
    assert "would mix two versions" in project.run(select="d")["d"].reason and project.rows("d") == [(1, 10)]
    with pytest.raises(ice.UsageError, match="selects no model"):
        project.run(select="e+")

    (project.folder / "models/c.sql").unlink()
    assert [project.modes()["c"], project.modes()["c"]] == ["removed"] * 2 and project.rows("c") == [(1, 10)]
    lake.sql(f"DROP MATERIALIZED VIEW {ns}.c")
    assert "c" not in project.modes()


def test_a_read_within_a_view_an_audit_or_a_collect_orders_the_models(project, lake, ns):
    project.table("raw", "(1, 10)")
    project.views(z="SELECT * FROM raw")
    project.run()
    lake.create_view(f"{ns}.logical", f"SELECT * FROM {ns}.z")
    lake.table(f"{ns}.z").replicate_to(f"{ns}.copy", keys="id")
    project.views(by_view="SELECT * FROM logical", by_audit="SELECT * FROM raw", by_replica="SELECT * FROM copy")
    project.job('[model.by_audit]\naudits = [{ kind = "references", columns = "id", table = "z" }]')
    project.write(
        "models/a.py",
        """
        from spark_ice import pipelines

        @pipelines.materialized_view
        def by_collect():
            return spark.sql(f"SELECT {spark.table('z').count()} AS id")
        """,
    )
    project.insert("raw", "(2, 20)")
    assert project.run(parallel=1).ok
    assert project.rows("by_collect") == [(2,)]
    assert project.rows("by_view") == project.rows("by_audit") == project.rows("by_replica") == [(1, 10), (2, 20)]
    lake.create_view(f"{ns}.logical", f"SELECT id, -v AS v FROM {ns}.z", replace=True)
    assert project.run()["by_view"].mode == "full" and project.rows("by_view") == [(1, -10), (2, -20)]
    assert project.modes(select="z+").keys() == {"z", "by_view", "by_audit", "by_collect"}


def test_a_development_run_writes_nothing_to_production(project, lake, ns):
    project.table("raw", "(1, 10)")
    project.views(a="SELECT * FROM raw", b="SELECT id, v FROM a")
    project.run()
    project.insert("raw", "(2, 20)")
    project.views(b="SELECT id, v + 1 AS w FROM a")
    project.write(
        "models/new.py",
        """
        from spark_ice import Quarantine, audits, pipelines

        checks = [audits.holds("w < 15"), audits.references("w", "NS.b")]

        @pipelines.materialized_view(audits=checks, on_failure=Quarantine(1, "NS.rejects"))
        def c(spark):
            return spark.read.table("NS.b").select("w")
        """,
    )
    project.job('[[then]]\nkind = "replicate"\nsource = "NS.raw"\ntarget = "NS.chained"\nkeys = "id"')
    before = project.versions()
    assert project.modes(dev="ana", select="b+", dry_run=True) == {"b": "full", "c": "full"}
    assert project.modes(dev="ana", select="b+") == {"b": "full", "c": "full"}
    assert project.rows("b", "ana_") == [(1, 11)] and project.rows("c", "ana_") == [(11,)]
    assert project.run(dev="ana").ok and project.rows("b", "ana_") == [(1, 11), (2, 21)]
    assert [row[0] for row in project.rows("c_quarantine", "ana_")] == [21]
    assert project.modes(dev="ana", select="+b") == {"a": "noop", "b": "noop"}
    assert not lake.refresh(f"ana_{ns}").ok
    assert project.versions() == before

    lake.materialize(f"bo_{ns}.a", "SELECT 7 AS id")
    assert "no development run made it" in project.run(dev="bo")["a"].reason and project.rows("a", "bo_") == [(7,)]


def test_loads_and_streams_feed_the_models_and_all_is_kept_tidy(project, lake, ns):
    project.job("""
        upkeep = { every_commits = 2, keep_snapshots = 1 }

        [[sources]]
        kind = "load"
        table = "loaded"
        files = "in/*.csv"
        create = true
        audits = [{ kind = "unique", columns = "id" }]

        [[sources]]
        kind = "stream"
        table = "streamed"
        schema = "id int"
        checkpoint = "checkpoint"
        source = { type = "folder", path = "events" }
    """)
    project.write("in/1.csv", "id,v\n1,10\n")
    project.write("events/1.json", '{"id": 1}\n')
    project.views(both="SELECT * FROM loaded JOIN streamed USING (id)", alone="SELECT * FROM streamed")
    first = {"loaded": "loaded", "streamed": "streamed", "both": "full"}
    assert project.modes(dry_run=True) == {**first, "alone": "full"} and project.versions() == {}
    assert project.modes(select="+both") == first

    project.write("in/2.csv", "id,v\n1,11\n")
    project.write("events/2.json", '{"id": 2}\n')
    assert project.modes() == {"loaded": "failed", "streamed": "streamed", "both": "skipped", "alone": "full"}
    assert project.failure.report["loaded"].failure.file.endswith("2.csv")
    project.write("in/2.csv", "id,v\n2,20\n")
    assert project.run()["loaded"].rows == 1 and project.rows("both") == [(1, 10), (2, 20)]
    assert len(lake.table(f"{ns}.both").history()) == 1 and "spark-ice.upkeep" in lake.table(f"{ns}.loaded").properties
    assert set(project.modes().values()) == {"noop"}


@pytest.mark.heavy
def test_one_sources_success_does_not_hide_anothers_failure_on_the_same_table(project, lake):
    project.job("""
        parallel = 1

        [[sources]]
        kind = "load"
        table = "loaded"
        files = "north/*.csv"
        bad_files = "set_aside"

        [[sources]]
        kind = "load"
        table = "loaded"
        files = "south/*.csv"
    """)
    table = project.table("loaded", "(0, 0)")
    project.views(every="SELECT * FROM loaded")
    project.write("south/1.csv", "id,v\n3,30\n")
    assert project.modes(dry_run=True)["loaded"] == "failed" and "No file was found" in str(project.failure)

    project.write("north/1.csv", "id,v\n1,10\n")
    project.write("north/2.csv", "id,v\n2,twenty\n")
    run = project.run()
    assert (run.ok, run["loaded"].mode, run["loaded"].rows) == (False, "failed", 2)
    assert run["loaded"].failure.file.endswith("north/2.csv:2")
    assert project.rows("every") == [(0, 0), (1, 10), (3, 30)]
    status = lake.status()[table.name]
    assert (status.state, status.rows_written, status.failures) == ("failed", 2, 1)


def test_a_schedule_outlasts_a_failed_model(project, lake):
    from spark_ice.runner import Context, load_job, run_job

    project.views(a="SELECT * FROM later")
    kinds = []

    def write(event):
        kinds.append(event["event"])
        if event["event"] == "incomplete":
            project.table("later", "(1, 10)")
        if event["event"] == "ran":
            context.stop.set()

    context = Context(project.ns, write=write)
    assert run_job(load_job(project.file, keys={"cron": "* * * * * *"}), lake, context).ok
    assert [kind for kind in kinds if kind in ("waiting", "incomplete", "ran")] == [
        "waiting",
        "incomplete",
        "waiting",
        "ran",
    ]
