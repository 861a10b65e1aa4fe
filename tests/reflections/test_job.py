import datetime as dt
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.runner import Context, load_job, run_job


def job_from(tmp_path, text):
    (tmp_path / "job.toml").write_text(f'kind = "reflect"\n{text}')
    return load_job(tmp_path / "job.toml")


def test_the_example_runs_twice_within_its_target_lag():
    job = load_job(Path(__file__).parents[2] / "conf/jobs/reflect.toml")
    assert (job.target_lag, job.every) == (dt.timedelta(minutes=5), dt.timedelta(seconds=150))


@pytest.mark.parametrize("text", ["tables = []", 'tables = "a.b"\ntarget_lag = 5', 'tables = "a.b"\ntarget_lag = "0s"'])
def test_a_wrong_job_file_is_refused(tmp_path, text):
    with pytest.raises(ice.ConfigError):
        job_from(tmp_path, text)


def test_the_job_follows_new_commits_and_reports_a_missed_lag(lake, spark, ns, tmp_path):
    table = lake.create_table(f"{ns}.t", "k int")
    table.reflections.create("r", dimensions="k", refresh=False)
    events = []

    def write(event):
        events.append(event)
        if event["event"] == "ran" and event["result"][0]["mode"] == "full":
            spark.sql(f"INSERT INTO {ns}.t VALUES (1), (1)")
        elif event["event"] == "ran":
            context.stop.set()

    context = Context("test", write=write)
    run_job(job_from(tmp_path, f'tables = "{ns}.t"\ntarget_lag = "2ms"'), lake, context)
    assert [event["event"] for event in events] == ["started", "ran", "lag_exceeded", "ran", "stopped"]
    [listed] = table.reflections.list()
    assert listed.status == "fresh" and spark.table(listed.view).collect() == [(1, 2)]
    with pytest.raises(ice.UsageError, match="has a reflection 'typo'"):
        run_job(
            job_from(tmp_path, f'tables = "{ns}.t"\nreflections = "typo"'), lake, Context("test", write=events.append)
        )
