import datetime as dt
import html.parser
import json
import re
import signal
import subprocess
import sys
import threading
import urllib.request
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import spark_ice as ice
from spark_ice.iceberg.state import now_ms
from spark_ice.monitoring import Failure, TableRun, history
from spark_ice.monitoring.history import JobRecord, RunEntry
from spark_ice.runner import Context, Job, load_job, run_job
from tests.pipelines.projects import Project
from tests.support import compact, expire, run_command, values

ODD = "<img src=x onerror=alert(1)> \x1b[31m"


def run(lake, folder, name, text, **options):
    (folder / f"{name}.toml").write_text(text)
    events = []
    run_job(load_job(folder / f"{name}.toml"), lake, Context(name, write=events.append, **options))
    return events


def test_the_morning_after_a_failed_night(lake_in, tmp_path, capsys, monkeypatch):
    def command(*words):
        with monkeypatch.context() as patch:
            patch.setattr(ice, "Lake", None)  # none of these needs Spark
            return run_command(lake, capsys, patch, *words, "--warehouse", tmp_path / "lake")[:2]

    with lake_in(tmp_path) as lake:
        project = Project(lake, "shop", tmp_path)
        raw = project.table("raw", "(1, 'fine')")
        project.job('[model.top]\nfreshness = "1ms"\n[model.a]\naudits = [{ kind = "unique", columns = "id" }]')
        project.views(a="SELECT * FROM raw", top="SELECT * FROM a")
        assert project.run().ok
        raw.replicate_to(f"shop.`{ODD}`", keys="id")
        assert command("status", "--check")[0] == 0

        project.insert("raw", "(1, 'a-secret-value')")
        project.views(never="SELECT CAST(v AS INT) AS v FROM raw WHERE v <> 'fine'")
        assert "a-secret-value" in project.run()["never"].reason
        with lake.create_table("deep.down.t", "id int").wap(name="waiting", publish=False) as stage:
            stage.append(values(lake.spark, "(1)", "id"))
        assert not any(b"a-secret-value" in path.read_bytes() for path in tmp_path.glob("lake/spark_ice/**/*.json"))

        status, output = command("status", "--check", "--json")
        found = json.loads(output)
        tables = {one["table"].removeprefix("local."): one for one in found["tables"]}
        assert status == 1 and {name: set(one["findings"]) for name, one in tables.items()} == {
            "shop.raw": set(),
            "shop.a": {"failed", "behind"},
            "shop.top": {"skipped", "late", "behind"},
            "shop.never": {"failed"},
            f"shop.`{ODD}`": {"behind"},
            "deep.down.t": {"staged"},
        }
        failure = tables["shop.a"]["runs"][0]["failure"]
        assert (failure["error"], failure["audits"], failure["file"]) == (
            "AuditFailed",
            ["unique(id)"],
            "models/a.sql:1",
        )
        assert "CAST_INVALID_INPUT" in tables["shop.never"]["findings"]["failed"] and tables["shop.top"]["lag"] > 0
        assert [one["status"] for one in found["jobs"][0]["runs"]] == ["failed", "ok"]
        assert [(one.table, one.findings) for one in lake.status().tables] == [
            (one["table"], one["findings"]) for one in found["tables"]
        ]
        assert [command("status", *words)[0] for words in ([], ["deep", "--check"], ["shop.a", "--check"])] == [0, 0, 1]
        assert "\x1b" not in command("status")[1] + command("lineage")[1]

        _, output = command("lineage", "shop.a", "--html", tmp_path / "a.html")
        assert re.findall(r"local\.shop\.(\w+)", output) == ["raw", "a", "raw", "top", "a"]
        (notes := tmp_path / "notes.txt").write_text("mine")
        assert command("lineage", "--html", notes)[0] == 2 and notes.read_text() == "mine"
        command("lineage", "--html", tmp_path / "all.html")
        tags, texts, parser = set(), [], html.parser.HTMLParser()
        parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
        parser.feed((tmp_path / "all.html").read_text())
        assert "svg" in tags and not tags & {"img", "script", "link"} and "<img src=x onerror" in "".join(texts)

        command("metrics", "--file", tmp_path / "lake.prom")
        stored = samples((tmp_path / "lake.prom").read_text())
        assert stored["table_failures_total", "local.shop.a"] == stored["job_failed", "shop"] == 1
        assert stored["table_rows_written_total", "local.shop.top"] == 1
        assert (
            stored["table_lag_seconds", "local.shop.top"] > 0 and stored["job_last_success_timestamp_seconds", "shop"]
        )
        served = scraped(tmp_path / "lake")
        assert served.keys() == stored.keys()

        raw.delete("v <> 'fine'")
        (tmp_path / "models/never.sql").unlink()
        assert project.run().ok and command("status", "--check")[0] == 0

        location = lake.table("deep.down.t").handle.load().state.metadata_location
        (tmp_path / location.removeprefix("file:")).write_text("{")
        status, output = command("status", "--check")
        assert status == 1 and re.search(r"deep\.down\.t +unreadable", output)


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(one.name.removeprefix("spark_ice_"), *one.labels.values()): one.value for one in found}


def scraped(warehouse):
    command = [sys.executable, "-m", "spark_ice", "metrics", "--port", "0", "--warehouse", warehouse]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    return samples(text)


def test_any_job_is_recorded_and_told_to_openlineage(lake_in, tmp_path):
    text = """
        kind = "load"
        table = "shop.orders"
        files = "*.csv"
        create = true
        freshness = "1ms"
        openlineage = { transport = { type = "file", log_file_path = "events.jsonl", append = true } }
        [[then]]
        kind = "summarize"
        source = "shop.orders"
        target = "shop.sums"
        by = "id"
        measures.n = "count(*)"
    """
    with lake_in(tmp_path) as lake:
        (tmp_path / "1.csv").write_text("id\n1\n2\n")
        assert run(lake, tmp_path, "Daily load", text, token="day 1")[-1]["rows"] == {
            "local.shop.orders": 2,
            "local.shop.sums": 2,
        }
        assert lake.table("shop.orders").published("day 1") and lake.status().jobs[0].state == "late"
        (tmp_path / "2.csv").write_text("id\n3\nprivate\n")
        with pytest.raises(ice.UsageError, match="2.csv is new"):
            run(lake, tmp_path, "Daily load", text, token="day 1")
        with pytest.raises(ice.DataError, match="private"):
            run(lake, tmp_path, "Daily load", text, token="day 2")
        status = lake.status()
        (job,), failure = status.jobs, status["orders"].runs[0].failure
        assert [(one.status, one.rows, one.token) for one in job.runs] == [
            ("failed", 0, "day 2"),
            ("failed", 0, "day 1"),
            ("ok", 4, "day 1"),
        ]
        assert failure.file.endswith("2.csv:3") and "private" not in json.dumps(status.to_dict())

    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    own = [event for event in events if event["job"]["name"] == "Daily load"]
    assert [event["eventType"] for event in own] == ["START", "COMPLETE", *["START", "FAIL"] * 2]
    summed = [event for event in events if event["job"]["name"].endswith("sums")][-1]
    assert (summed["inputs"][0]["name"], summed["outputs"][0]["name"]) == ("shop.orders", "shop.sums")
    assert summed["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 2
    assert summed["run"]["facets"]["parent"]["run"]["runId"] == own[0]["run"]["runId"] and "private" not in str(events)


def test_a_record_that_cannot_be_written_fails_no_job(lake, ns, tmp_path, caplog):
    taken = lake.create_table(f"spark_ice.{ns}", "id int")
    (tmp_path / "1.csv").write_text("id\n1\n")
    unsent = 'openlineage = { transport = { type = "none such" } }'
    run(lake, tmp_path, ns, f'kind = "load"\ntable = "{ns}.t"\nfiles = "*.csv"\ncreate = true\n{unsent}')
    assert lake.table(f"{ns}.t").read().count() == 1 and "spark-ice.runs" not in taken.properties
    assert ["is not recorded" in caplog.text, "OpenLineage does not get" in caplog.text] == [True, True]


def test_a_long_run_says_that_it_lives_and_a_silent_one_is_lost(lake_in, tmp_path, monkeypatch):
    class Endless(Job):
        def run_scope(self):
            return "continuous"

        def run(self, lake, context):
            context.report(TableRun("local.shop.t", "streamed", rows=5))
            while not lake.status().jobs[0].succeeded_at:
                threading.Event().wait(0.05)
            assert [(job.state, job.runs[0].rows) for job in lake.status().jobs] == [("running", 5)]
            monkeypatch.setattr("spark_ice.monitoring.judging.now_ms", lambda: now_ms() + 600_000)
            assert [(job.state, job.runs[0].status) for job in lake.status().jobs] == [("failed", "lost")]

    monkeypatch.setattr(history, "HEARTBEAT_SECONDS", 0.1)
    with lake_in(tmp_path) as lake:
        run_job(Endless(kind="endless"), lake, Context("endless", write=lambda _: None))
        assert lake.status().ok


def test_a_record_stays_small_and_keeps_the_last_failure():
    record, failure = JobRecord("job", "load"), Failure.of(ice.ConfigError("x" * 10_000))
    for at in range(2000):
        entry = RunEntry(str(at), at, at, "ok")
        table = TableRun("t", "loaded", rows=1)
        if at < 50:
            entry, table = replace(entry, status="failed", failure=failure), TableRun("t", "failed", failure=failure)
        record = record.with_run(entry).with_tables({("", "a", "t"): table}, at, is_all=True)
    assert len(record.text()) < 12_000 and (record.successes, record.failures, record.tables[0].rows) == (
        1950,
        50,
        1950,
    )
    assert [record.runs[20].id, record.tables[0].entries[-1].at_ms] == ["49", 49]
    assert JobRecord.parse(record.text(), "it") == record


def test_a_loaded_table_is_late_by_its_last_commit(lake_in, tmp_path):
    with lake_in(tmp_path) as lake:
        for name, age in {"late": "1ms", "fresh": "1h", "slip": "soon"}.items():
            lake.create_table(f"shop.{name}", "id int", properties={"spark-ice.freshness": age})
        status = lake.status()
    assert [one.state for one in status.tables] == ["ok", "late", "failed"]
    assert status["fresh"].freshness == dt.timedelta(hours=1)


def test_lag_is_seen_past_a_registered_copy_a_branch_and_expiry(lake_in, tmp_path):
    with lake_in(tmp_path) as lake:
        raw = lake.create_table("shop.raw", values(lake.spark, "(1, 'a')"))
        raw.create_branch("b")
        raw.replicate_to("shop.of_branch", keys="id", ref="b", pin=False)
        for name in ("raw", "of_branch"):
            lake.materialize(f"shop.on_{name}", f"SELECT * FROM shop.{name}", pin=False)
        lake.materialize("shop.constant", "SELECT 1 AS id", properties={"spark-ice.freshness": "1ms"})
        lake.sql(f"CALL system.register_table('shop.z_copy', '{raw.handle.load().state.metadata_location}')")
        for branch in ("b", "main"):
            raw.append(values(lake.spark, "(2, 'b')"), target=branch)
        status = lake.status()
        assert [status[name].state for name in ("on_raw", "on_of_branch", "constant")] == ["behind", "behind", "ok"]
        compact(lake.spark, raw), expire(lake.spark, raw)
        assert lake.status()["raw"].committed_at == status["raw"].committed_at


def test_what_a_job_goes_on_after_is_still_a_failure_and_a_part_is_no_success(lake_in, tmp_path):
    with lake_in(tmp_path) as lake:
        project = Project(lake, "shop", tmp_path)
        raw = project.table("raw", "(1, 'a-secret-value')")
        project.views(fine="SELECT id FROM raw")
        project.write(
            "models/pivoted.py",
            "from spark_ice.pipelines import *\n@materialized_view\n"
            "def pivoted(): return spark.table('raw').groupBy().pivot('v').count().select('nope')",
        )
        assert "a-secret-value" in project.run()["pivoted"].reason and project.run(select="fine").ok
        raw.reflections.create("r", dimensions="v")
        raw.evolve(drop=["v"])
        run(lake, tmp_path, "reflect", 'kind = "reflect"\ntables = "shop.raw"')
        status = lake.status()
    assert [(job.job, job.state) for job in status.jobs] == [("reflect", "failed"), ("shop", "failed")]
    assert "a-secret-value" not in json.dumps(status.to_dict())
