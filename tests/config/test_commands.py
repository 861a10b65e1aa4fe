from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from pyiceberg.utils.config import Config

from spark_ice.cli.main import main
from spark_ice.config import load_profile
from spark_ice.launch.installed import find_platform

PASSWORD = ' it\'s $a\\ "pä55"#'


@pytest.fixture
def run(capsys, monkeypatch, closed_port):
    monkeypatch.setenv("PASSWORD", PASSWORD)
    Path("lib").mkdir()
    for name in (f"{find_platform().runtime}-1.12.0", "iceberg-aws-bundle-1.12.0", "postgresql-42.7.3"):
        zipfile.ZipFile(f"lib/{name}.jar", "w").close()
    Path("spark-ice.toml").write_text(f"""
        [profiles.p]
        jars.folder = "lib"
        [profiles.p.catalogs.a]
        type = "jdbc"
        uri = "jdbc:postgresql://127.0.0.1:{closed_port}/ice"
        user = "me"
        password = "${{PASSWORD}}"
        warehouse = "s3://b/w"
        s3 = {{ endpoint = "http://127.0.0.1:{closed_port}", access_key_id = "id", secret_access_key = "key-55" }}
        [profiles.p.catalogs.h]
        type = "hadoop"
        warehouse = "w"
    """)

    def command(*words: str) -> tuple[int, str, str]:
        with pytest.raises(SystemExit) as stop:
            main(list(words))
        return (stop.value.code, *capsys.readouterr())

    return command


@pytest.mark.parametrize("form", ["spark-defaults", "submit", "pyiceberg", "kafka-connect"])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_secrets_are_hidden_unless_asked_for(run, form, flags):
    status, out, err = run("conf", "--format", form, *flags)
    assert status == 0
    assert "key-55" not in out and "it" + "'s" not in out and "it%27s" not in out and "$a" not in out
    assert "--show-secrets" in err
    assert "key-55" in run("conf", "--format", form, "--show-secrets", *flags)[1]


def test_submit_flags_survive_a_shell(run):
    words = shlex.split(run("conf", "--format", "submit", "--show-secrets")[1].replace("\\\n", ""))
    assert {
        f"{key}={value}" for key, value in load_profile().spark_settings(sdk_v1=find_platform().sdk_v1).items()
    } <= set(words)
    assert words[words.index("--jars") + 1].count("file:") == 3


def test_properties_are_escaped_as_java_reads_them(run):
    escaped = '\\ it\'s $a\\\\ "p\\u00e455"#'
    assert f"spark.sql.catalog.a.jdbc.password {escaped}" in run("conf", "--show-secrets")[1].splitlines()
    lines = run("conf", "--format", "kafka-connect", "--show-secrets")[1].splitlines()
    assert {"iceberg.catalog=a", "iceberg.catalog.type=jdbc", f"iceberg.catalog.jdbc.password={escaped}"} <= set(lines)


def test_jars_can_be_named_by_coordinates(run):
    settings = json.loads(run("conf", "--packages", "--json")[1])
    assert "org.apache.iceberg:iceberg-aws-bundle:1.12.0" in settings["spark.jars.packages"].split(",")
    assert "spark.jars" not in settings


def test_pyiceberg_reads_the_exported_file_under_the_same_catalog_name(run):
    text = run("conf", "--format", "pyiceberg", "--show-secrets")[1]
    Path(".pyiceberg.yaml").write_text(text)
    assert Config().get_default_catalog_name() == "a"
    assert Config().get_catalog_config("a") == yaml.safe_load(text)["catalog"]["a"]
    assert Config().get_catalog_config("a")["type"] == "sql"
    status, _, err = run("conf", "--format", "pyiceberg", "--catalog", "h")
    assert (status, "no counterpart of the hadoop catalog" in err) == (2, True)


def test_doctor_reports_every_fault_that_it_can_see_without_spark(run, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", "nowhere")
    status, out, _ = run("doctor", "--json")
    report = json.loads(out)
    assert (status, report["ok"]) == (1, False)
    assert {check["name"]: check["status"] for check in report["checks"]} == {
        "profile": "ok",
        "PySpark": "ok",
        "Java": "failed",
        "catalog a": "failed",
        "Spark, catalogs and storage": "skipped",
    }
    assert "failed   profile: spark-ice.toml has no profile 'q'" in run("doctor", "--profile", "q")[1]


def in_an_ascii_locale(*words):
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "from spark_ice.cli.main import main; main()", *words]
    return subprocess.run(command, env=os.environ | locale, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("form", ["spark-defaults", "submit", "pyiceberg", "kafka-connect"])
def test_an_ascii_locale_changes_no_accent_from_the_file_or_a_variable(run, form):
    file = Path("spark-ice.toml")
    file.write_text(file.read_text().replace("s3://b/w", "s3://b/données"), encoding="utf-8")
    words = ("conf", "--format", form, "--show-secrets")
    done = in_an_ascii_locale(*words)
    assert (done.returncode, done.stdout) == run(*words)[:2]
    assert "données" in done.stdout or "donn\\u00e9es" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are UTF-8 in any locale")
def test_a_file_that_an_ascii_locale_can_not_name_is_a_mistake_in_the_profile(run):
    file = Path("spark-ice.toml")
    file.write_text(file.read_text().replace('"lib"', '"bibliothèque"'), encoding="utf-8")
    done = in_an_ascii_locale("conf")
    assert (done.returncode, "jars.folder: this locale can't name the file" in done.stderr) == (2, True)
