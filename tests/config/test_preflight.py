from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

from spark_ice.errors import ConfigError, UsageError
from spark_ice.launch.installed import find_java, find_platform
from spark_ice.launch.preflight import check_runtime_name, check_session, check_spark_version
from spark_ice.launch.settings import site_settings


def stub_java(monkeypatch, says: str) -> None:
    program = Path("jdk/bin/java").absolute()
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\necho '{says}' >&2\n")
    program.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(program.parents[1]))


@pytest.mark.parametrize(
    ("says", "expected"),
    [
        ('java version "1.8.0_392"', r"is Java 8 \(1.8.0_392\), but Java 17 or later is needed"),
        ('Picked up JAVA_TOOL_OPTIONS: -Da=1\nopenjdk version "11.0.2" 2019', "is Java 11"),
        ('openjdk version "25" 2025-09-16', "Java 25, too new"),
        ("Unable to locate a Java Runtime", "does not work as Java.*Unable to locate"),
    ],
)
def test_an_unfit_java_is_named_with_the_one_needed(monkeypatch, says, expected):
    stub_java(monkeypatch, says)
    with pytest.raises(ConfigError, match=expected):
        find_java(find_platform())


def test_a_missing_java_names_the_cure(monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", "nowhere")
    with pytest.raises(ConfigError, match="no java on PATH.*Install Java 17"):
        find_java(find_platform())


@pytest.mark.parametrize("version", ["3.4.4", "4.2.1", "4.10.0"])
def test_an_unsupported_pyspark_names_the_cure(monkeypatch, version):
    check_spark_version("3.5.1-amzn-0")
    monkeypatch.setattr(pyspark, "__version__", version)
    with pytest.raises(ConfigError, match=f"Spark {version} is not supported.*pip install"):
        find_platform()


def test_a_spark_home_of_another_version_is_refused(monkeypatch):
    Path("spark/jars").mkdir(parents=True)
    Path("spark/jars/spark-core_2.12-3.3.2.jar").touch()
    monkeypatch.setenv("SPARK_HOME", "spark")
    with pytest.raises(ConfigError, match="holds Spark 3.3.2, but Python has PySpark"):
        find_platform()


def test_a_sites_master_and_classpath_are_seen_before_the_launch(monkeypatch, tmp_path):
    Path("spark-defaults.conf").write_text(
        "# spark.a b\nspark.master   yarn\r\nspark.driver.extraClassPath=/a:\\\n  /b\n"
    )
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--driver-memory=3g --conf 'spark.x=a b' pyspark-shell")
    assert site_settings(find_platform()) == {
        "spark.master": "yarn",
        "spark.driver.extraClassPath": "/a:/b",
        "spark.driver.memory": "3g",
        "spark.x": "a b",
    }


def test_only_a_session_can_be_adopted():
    with pytest.raises(UsageError, match="not a str"):
        check_session("prod")


def test_a_spark_connect_session_is_refused(closed_port):
    # In a process of its own, because importing Spark Connect changes PySpark for all that comes after.
    program = f"""
import os, spark_ice
from pyspark.sql.connect.session import SparkSession
session = SparkSession("sc://127.0.0.1:{closed_port}")
try:
    spark_ice.Lake(session)
except spark_ice.ConfigError as refusal:
    print(refusal, flush=True)
os._exit(0)  # A tidy end would keep trying to reach the server.
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("This is a Spark Connect session"), done.stderr
    assert "spark-submit" in done.stdout


def test_an_old_iceberg_is_refused_with_the_cure():
    check_runtime_name("iceberg-spark-runtime-3.5_2.12-1.10.0.jar", "3.5.6", "2.12")
    with pytest.raises(ConfigError, match="is Iceberg 1.9.1.*Use .*iceberg-spark-runtime-3.5_2.12:1.12"):
        check_runtime_name("iceberg-spark-runtime-3.5_2.12-1.9.1.jar", "3.5.6", "2.12")
