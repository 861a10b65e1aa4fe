"""The stream job in a process of its own, on the same lake as the shared session."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from spark_ice.runner.files import load_job
from spark_ice.runner.job import Context
from spark_ice.runner.loop import run_job
from tests import support
from tests.support import ids

pytestmark = pytest.mark.process


@pytest.fixture
def job(feed, warehouse, tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(
        f"""
        kind = "stream"
        warehouse = "{warehouse}"
        table = "{feed.table.name}"
        checkpoint = "checkpoint"
        schema = "id bigint, v string"
        partition_by = "v"
        source = {{ type = "folder", path = "{feed.inbox.name}", max_files_per_batch = 1 }}
        """
    )
    return path


@contextmanager
def interrupted(job, how):
    command = [sys.executable, Path(__file__).with_name("interrupted.py"), job, how]
    environment = {**os.environ, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=job.parent, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run_here(lake, job):
    events = []
    run_job(load_job(job), lake, Context("here", write=events.append))
    return [event for event in events if event["event"] == "batch"]


def test_kill_9_on_either_side_of_a_commit_loses_and_doubles_nothing(spark, lake, feed, job):
    for key in range(4):
        feed.add(key)
    for how, landed in (("kill-before", [0]), ("kill-after", [0, 1, 2])):
        with interrupted(job, how) as process:
            output = process.communicate()[0]
        assert process.returncode == -signal.SIGKILL, output
        assert ids(feed.table) == landed
    support.compact(spark, feed.table)
    support.expire(spark, feed.table)
    (event,) = run_here(lake, job)
    assert (event["batch_id"], event["rows"], event["total_rows"]) == (3, 1, 4) and event["lag"] > event["duration"]
    assert ids(feed.table) == [0, 1, 2, 3]
    support.assert_sound(feed.table)


@pytest.mark.heavy
def test_two_live_copies_on_one_checkpoint_do_not_double_rows(lake, feed, job):
    for key in range(2):
        feed.add(key)
    with interrupted(job, "hold") as process:
        assert "holding\n" in iter(process.stdout.readline, "")  # it has written the files of batch 1
        assert [event["batch_id"] for event in run_here(lake, job)] == [1]
        events = [json.loads(line) for line in process.communicate("go on\n")[0].splitlines() if line.startswith("{")]
    assert events and not [event for event in events if event["event"] == "batch"]
    assert ids(feed.table) == [0, 1]
    feed.add(2)
    run_here(lake, job)
    assert ids(feed.table) == [0, 1, 2]


@pytest.mark.heavy
def test_a_stream_on_an_interval_stops_cleanly_when_told_to(lake, feed, job):
    job.write_text(job.read_text() + 'trigger = "1s"\n')
    for key in range(2):
        feed.add(key)
    command = [sys.executable, "-m", "spark_ice", "run", job]
    environment = {**os.environ, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    with subprocess.Popen(command, cwd=job.parent, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert any('"event": "batch"' in line for line in process.stdout)
        process.terminate()
        assert json.loads(process.communicate()[0].splitlines()[-1])["event"] == "finished"
    assert process.returncode == 0
    job.write_text(job.read_text().replace('"1s"', '"available_now"'))
    run_here(lake, job)
    assert ids(feed.table) == [0, 1]
