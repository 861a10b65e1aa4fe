"""The operator in a real Airflow, which has an environment of its own and none of the kit's dependencies."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.conftest import JVM_OPTIONS
from tests.stack.services.software import python_tool

ROOT = Path(__file__).parents[2]
AIRFLOW = "apache-airflow==3.3.2"
JOB = """
kind = "load"
warehouse = "lake"
table = "shop.orders"
files = "${DAY}.csv"
create = true
audits = [{ kind = "unique", columns = "id" }]
"""
DAGS = """
import datetime as dt, os
from airflow.sdk import DAG
from spark_ice.airflow import SparkIceOperator

with DAG("orders", schedule="@daily", start_date=dt.datetime(2026, 1, 1)):
    SparkIceOperator(
        task_id="load", job=os.environ["JOB"], token="orders {{ ds }}", env={"DAY": "{{ ds }}"},
        executable=os.environ["KIT"], retries=1, retry_delay=dt.timedelta(seconds=1),
    )
"""


@pytest.fixture(scope="module")
def installed():
    return python_tool("airflow", AIRFLOW) / "airflow"


@pytest.mark.heavy
@pytest.mark.process
def test_a_day_is_a_token_and_an_asset_event_and_a_failed_audit_is_not_retried(installed, tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/orders.py").write_text(DAGS)
    (tmp_path / "orders.toml").write_text(JOB)
    (tmp_path / "2026-01-01.csv").write_text("id\n1\n2\n")
    (tmp_path / "2026-01-02.csv").write_text("id\n2\n")
    kit = Path(sys.executable).with_name("spark-ice")
    env = {
        **os.environ,
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
        "SCARF_ANALYTICS": "false",
        "PYTHONPATH": str(ROOT),
        "SPARK_SUBMIT_OPTS": JVM_OPTIONS,
        "JOB": str(tmp_path / "orders.toml"),
    }

    def airflow(*words, executable=kit):
        return subprocess.run([installed, *words], env={**env, "KIT": str(executable)}, capture_output=True, text=True)

    assert airflow("db", "migrate").returncode == 0
    first = airflow("dags", "test", "orders", "2026-01-01")
    assert first.returncode == 0, first.stdout + first.stderr
    airflow("dags", "test", "orders", "2026-01-02")
    airflow("dags", "test", "orders", "2026-01-03", executable="false")

    with closing(sqlite3.connect(tmp_path / "airflow.db")) as database:
        tries = database.execute("SELECT state, try_number FROM task_instance ORDER BY start_date").fetchall()
        events = database.execute("SELECT uri, e.extra FROM asset_event e JOIN asset a ON a.id = asset_id").fetchall()
    assert tries == [("success", 1), ("failed", 1), ("failed", 2)]
    assert [(uri, json.loads(extra)) for uri, extra in events] == [
        ("spark-ice://job/orders", {"token": "orders 2026-01-01", "rows": {"local.shop.orders": 2}})
    ]
    shown = subprocess.run([kit, "status", "--json", "--warehouse", tmp_path / "lake"], capture_output=True, text=True)
    runs = json.loads(shown.stdout)["jobs"][0]["runs"]
    assert [(run["token"], run["status"]) for run in runs] == [
        ("orders 2026-01-02", "failed"),
        ("orders 2026-01-01", "ok"),
    ]
