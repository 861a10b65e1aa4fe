"""The class-data archive speeds a start up, and no state of its folder can spoil one."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from spark_ice.config import Profile
from spark_ice.launch.class_archive import SWITCH, VARIABLE, ClassArchive
from spark_ice.launch.installed import find_java, find_platform
from spark_ice.launch.jars import cache_folder, resolve_jars

CLASS_PATH = "spark.driver.extraClassPath"
JOB = """
import spark_ice as ice
lake = ice.connect(warehouse="lake", spark_conf={"spark.master": "local[1]"})
maps = open(f"/proc/{lake.spark.sparkContext._gateway.proc.pid}/maps").read()
print(lake.spark.range(10).selectExpr("sum(id)").first()[0], "/classes/" in maps)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    resolve_jars(Profile.embedded("unused"))
    folder = tmp_path / "it's my cache"
    folder.mkdir()
    (folder / "jars").symlink_to(cache_folder() / "jars")
    monkeypatch.setenv("SPARK_ICE_CACHE", str(folder))
    for name in (SWITCH, VARIABLE):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def jar(tmp_path):
    """A small program: Ivy prints its version."""
    return Path(shutil.copy(next(jar for jar in find_platform().jars() if jar.name.startswith("ivy-")), tmp_path))


def archive_of(settings):
    return ClassArchive.of(find_java(find_platform()), find_platform(), settings)


def run_ivy(archive, jar):
    """Whether its classes came from an archive, and what it printed."""
    log = jar.with_name("loaded.log")
    options = [*shlex.split(archive.java_options()), f"-Xlog:class+load:file={log}"]
    command = [archive.java, *options, "-cp", jar, "org.apache.ivy.Main", "-version"]
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    for notes in archive.folder.glob("*.loaded"):
        notes.rename(notes.with_name("another-run.loaded"))
    return "org.apache.ivy.Main source: shared" in log.read_text(), said


def wait_for_a_build(folder):
    deadline = time.monotonic() + 800
    while not (built := list(folder.glob("classes/*/*.jsa"))):
        assert time.monotonic() < deadline and not list(folder.glob("classes/*/*-refused"))
        time.sleep(0.1)
    return built[0]


@pytest.mark.heavy
def test_a_damaged_or_stale_archive_changes_nothing_but_the_time(cache, jar):
    archive = archive_of({CLASS_PATH: str(jar)})
    shared, plain = run_ivy(archive, jar)
    assert not shared and "Ivy" in plain
    with open(archive.folder / "killed.loaded", "w") as notes:
        notes.write("java/lang/Object id: 0\n\0\0\0 id: \n@lambda-proxy org/apa")
    archive.catch_up(str(jar))
    built = wait_for_a_build(cache)
    assert run_ivy(archive, jar) == (True, plain)

    sound, middle = built.read_bytes(), built.stat().st_size // 2
    flipped = sound[:middle] + bytes([sound[middle] ^ 1]) + sound[middle + 1 :]
    for damaged in (b"", sound[:middle], flipped, bytes(64) + sound[64:]):
        built.unlink(missing_ok=True)
        built.write_bytes(damaged)
        assert run_ivy(archive, jar) == (False, plain) and not built.exists()

    archive.catch_up(str(jar))
    wait_for_a_build(cache)
    assert run_ivy(archive, jar) == (True, plain)
    os.utime(jar, (1, 1))
    assert archive_of({CLASS_PATH: str(jar)}).folder != archive.folder
    assert run_ivy(archive, jar) == (False, plain)  # Java's own check, for a jar that changes as the JVM starts


def test_a_refused_build_is_not_tried_at_each_start_and_few_archives_are_kept(cache, tmp_path):
    tries = tmp_path / "tries"
    (java := tmp_path / "java").write_text(f"#!/bin/sh\necho >> {tries}\nexit 1\n")
    java.chmod(0o755)
    for number in range(6):
        (cache / "classes" / str(number)).mkdir(parents=True)
        os.utime(cache / "classes" / str(number), (number, number))
    archive = replace(archive_of({}), java=java)
    archive.java_options()
    for count in (100, 105, 120):
        (archive.folder / "classes").write_text("".join(f"a/C{number}\n" for number in range(count)))
        archive.build("a.jar")
    assert tries.read_text() == "\n\n" and "SharedArchiveFile" not in archive.java_options()
    assert {folder.name for folder in (cache / "classes").iterdir()} == {"3", "4", "5", archive.folder.name}


def test_the_users_choice_and_a_cache_that_cannot_be_written_are_respected(cache, monkeypatch):
    assert archive_of({"spark.driver.extraJavaOptions": "-Xshare:off"}) is None
    for name, value in ((SWITCH, "off"), (VARIABLE, "-Da=b"), ("JAVA_TOOL_OPTIONS", "-XX:SharedArchiveFile=my.jsa")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert archive_of({}) is None
    (cache / "classes").write_text("not a folder")
    assert archive_of({}).java_options() == ""
    archive_of({}).catch_up("a.jar")


def test_no_archive_where_java_or_its_builder_could_not_start(cache, monkeypatch):
    assert archive_of({}) is not None
    with monkeypatch.context() as patch:
        patch.setenv("SPARK_ICE_CACHE", str(cache / "12:00:00"))
        assert archive_of({}) is None
    for name, value in (("frozen", True), ("executable", None)):
        with monkeypatch.context() as patch:
            patch.setattr(sys, name, value, raising=False)
            assert archive_of({}) is None


@pytest.mark.heavy
def test_the_builder_runs_no_script_of_the_working_folder(cache, tmp_path, monkeypatch):
    (jobs := tmp_path / "jobs").mkdir()
    for name in ("copy", "select", "uuid", "spark_ice"):
        (jobs / f"{name}.py").write_text(f"open({str(jobs / 'ran')!r}, 'w').close()")
    monkeypatch.chdir(jobs)
    archive = replace(archive_of({}), java=Path(shutil.which("false")))
    archive.java_options()
    (archive.folder / "classes").write_text("a/B\n")
    archive.catch_up("a.jar")
    for thread in threading.enumerate():
        if thread.name == "spark-ice-class-archive":
            thread.join()
    assert not (jobs / "ran").exists() and (archive.folder / "1-refused").exists()


@pytest.mark.heavy
@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_spark_uses_an_archive_from_its_third_start_and_does_without_a_damaged_one(cache):
    def start():
        return subprocess.run([sys.executable, "-c", JOB], stdout=subprocess.PIPE, text=True, check=True).stdout

    assert start() == "45 False\n" and not list(cache.glob("classes/*/lock"))
    assert start() == "45 False\n"
    built = wait_for_a_build(cache)
    assert start() == "45 True\n"
    built.chmod(0o600)
    os.truncate(built, 2**20)
    assert start() == "45 False\n"
    wait_for_a_build(cache)
