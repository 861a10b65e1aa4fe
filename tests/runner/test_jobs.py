import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.runner import Context, load_job, run_job
from spark_ice.runner.loop import run_file
from tests.conftest import JVM_OPTIONS
from tests.support import bag

ROOT = Path(__file__).parents[2]
CHAIN = """
kind = "load"
table = "NS.orders"
files = "*.csv"
create = true
audits = [{ kind = "unique", column = "id" }]

[[then]]
kind = "replicate"
source = "NS.orders"
target = "NS.paid"
keys = "id"
where = "status = 'paid'"

[[then]]
kind = "summarize"
source = "NS.paid"
target = "NS.totals"
by = "status"
measures = { revenue = "sum(total)" }
"""


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/jobs/*.toml")), ids=lambda path: path.name)
def test_each_example_loads_and_has_its_script(path):
    assert f'main("{load_job(path).kind}")' in (ROOT / "jobs" / f"{path.stem}.py").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"load"', '"laod"', "Did you mean 'load'"),
        ("keys =", "key =", r"then\[0\].*key.*keys"),
        ("create = true", "every = 5", "every.*not a duration"),
        ('"unique"', '"uniq"', "Did you mean 'unique'"),
        ('by = "status"', 'by = "status"\nevery = "1m"', "belongs at the top"),
        ('"NS.paid"\nkeys', '"${NO_SUCH_VARIABLE}"\nkeys', "NO_SUCH_VARIABLE"),
        ("create = true", "version = 2", "version"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, old, new, message):
    (tmp_path / "job.toml").write_text(CHAIN.replace(old, new))
    with pytest.raises(ice.ConfigError, match=f"(?s)job.toml.*{message}"):
        load_job(tmp_path / "job.toml")


def test_chained_jobs_run_on_an_interval_until_stopped(lake, spark, ns, tmp_path):
    (tmp_path / "job.toml").write_text('every = "1ms"' + CHAIN.replace("NS", ns).replace("\n", "\r\n"), "utf-8-sig")
    (tmp_path / "1.csv").write_text("id,status,total\n1,paid,5\n2,void,7\n")
    events = []

    def write(event):
        events.append(event)
        if event.get("kind") == "summarize":
            (tmp_path / "2.csv").write_text("id,status,total\n3,paid,10\n")
            if event["result"]["mode"] == "noop":
                context.stop.set()

    context = Context("test", write=write)
    run_job(load_job(tmp_path / "job.toml"), lake, context)
    assert [event["result"]["mode"] for event in events if event.get("kind") == "summarize"] == [
        "full",
        "incremental",
        "noop",
    ]
    assert events[-1]["event"] == "stopped" and bag(spark.table(f"{ns}.totals").select("revenue")) == bag([(15,)])


def test_a_submitted_job_without_a_profile_uses_the_catalogs_of_the_cluster(spark, ns, tmp_path, monkeypatch):
    (tmp_path / "job.toml").write_text(CHAIN.replace("NS", ns).split("[[then]]")[0])
    (tmp_path / "1.csv").write_text("id,status,total\n1,paid,5\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", str(spark.sparkContext._gateway.gateway_parameters.port))
    assert run_file("job.toml") == 0
    assert spark.table(f"{ns}.orders").count() == 1 and not (tmp_path / "lake").exists()


@pytest.mark.heavy
@pytest.mark.process
def test_the_command_logs_json_stops_on_sigterm_and_tells_failures_apart(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('every = "1h"\nwarehouse = "lake"' + CHAIN.replace("NS", "shop").split("[[then]]")[0])
    (tmp_path / "1.csv").write_text("id,status,total\n1,paid,5\n")
    command = [sys.executable, "-m", "spark_ice", "run"]
    options = {"text": True, "stdout": subprocess.PIPE, "env": {**os.environ, "SPARK_SUBMIT_OPTS": JVM_OPTIONS}}
    with subprocess.Popen([*command, job], **options) as process:
        assert [json.loads(process.stdout.readline())["event"] for _ in range(2)] == ["started", "ran"]
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.stdout.read())["event"] == "stopped"
    assert process.returncode == 0
    (tmp_path / "2.csv").write_text("id,status,total\n1,again,5\n")
    refused = subprocess.run([*command, job, "--once"], **options)
    assert (
        refused.returncode == 1
        and json.loads(refused.stdout.splitlines()[-1])["report"]["outcomes"][0]["offending"] == 1
    )
    assert subprocess.run([*command, tmp_path / "missing.toml"], **options).returncode == 2
