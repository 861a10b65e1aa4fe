"""Real Superset and real dbt, each in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.serving.clients import ask, connect
from tests.stack.services.software import python_tool
from tests.support import values

pytestmark = [pytest.mark.heavy, pytest.mark.process]
SUPERSET = ("apache-superset==6.1.0", "flask-caching<2.4", "rich", "cachetools", "pyhive", "thrift-sasl")
DBT = ("dbt-core<1.12", "dbt-spark[PyHive]==1.11.0")
PACKAGE = Path(__file__).parents[2] / "integrations/dbt"


def test_supersets_charts_by_day_and_month_come_from_a_reflection(serve, lake, spark, ns, tmp_path):
    rows = "SELECT timestamp_seconds(id * 3000) AS at, id % 3 AS shop, id AS total FROM range(2000)"
    sales, server = lake.create_table(f"{ns}.sales", spark.sql(rows)), serve()
    lake.sql(
        f"ALTER TABLE {ns}.sales CREATE AGGREGATE REFLECTION r USING DIMENSIONS (at BY DAY, shop) MEASURES (total)"
    )
    (tmp_path / "superset_config.py").write_text('SECRET_KEY = "for this test alone"\n')
    env = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(tmp_path / "superset_config.py")}
    script = [python_tool("superset", *SUPERSET) / "python", Path(__file__).with_name("superset_charts.py")]
    env = {**os.environ, **env, "SCARF_ANALYTICS": "false"}
    done = subprocess.run([*script, str(server.port), ns], env=env, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-5000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert "sales" in found["tables"] and found["columns"] == [["at", True], ["shop", False], ["total", False]]
    for grain, unit in (("P1D", "day"), ("P1M", "month")):
        start = f"date_format(date_trunc('{unit}', at), 'yyyy-MM-dd HH:mm:ss')"
        expected = spark.sql(
            f"SELECT {start}, shop, sum(total), count(*) FROM {sales.name} WHERE shop < 2 GROUP BY ALL"
        )
        assert sorted(found[grain]["rows"]) == sorted(map(list, expected.collect()))
        plan = ask(connect(server), f"EXPLAIN {found[grain]['sql']}")[0][0]
        assert sales.reflections.get("r").table.rpartition(".")[2] in plan, found[grain]["sql"]


def test_dbt_keeps_its_models_as_incremental_views(serve, lake, spark, ns, tmp_path):
    raw = lake.create_table(f"{ns}.raw", values(spark, "(1, 10), (2, 20)"))
    target = {"type": "spark", "method": "thrift", "host": "127.0.0.1", "port": serve(write=True).port, "schema": ns}
    files = {
        "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "models": {"+materialized": "ice_view"}}),
        "profiles.yml": json.dumps({"shop": {"target": "t", "outputs": {"t": {**target, "threads": 2}}}}),
        "packages.yml": json.dumps({"packages": [{"local": str(PACKAGE)}]}),
        "models/clean.sql": f"{{{{ config(partition_by='id') }}}} SELECT * FROM {ns}.raw WHERE v > 0 -- no refunds",
        "models/total.sql": "WITH c AS (SELECT * FROM {{ ref('clean') }}) SELECT sum(v) AS v FROM c",
        "models/checks.yml": "models: [{name: clean, columns: [{name: id, data_tests: [unique]}]}]",
    }
    (tmp_path / "models").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def dbt(*words):
        env = {**os.environ, "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}
        command = [python_tool("dbt", *DBT) / "dbt", "--no-version-check", *words]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]

    def after(*words):
        """The total, and how many rows the newest commit of `clean` wrote."""
        dbt(*words)
        newest = spark.sql(f"SELECT summary['added-records'] FROM {ns}.clean.snapshots ORDER BY committed_at DESC")
        return spark.table(f"{ns}.total").first().v, int(newest.first()[0])

    dbt("deps")
    assert after("build") == (30, 2)
    raw.append(values(spark, "(3, 30), (4, -1)"))
    assert after("build") == (60, 1)
    assert after("run", "--full-refresh") == (60, 3)
    (tmp_path / "models/clean.sql").write_text(files["models/clean.sql"].replace("v > 0", "true"))
    assert after("run") == (59, 4)
