"""Real clients: PyHive, beeline, and Hive's JDBC driver. And Spark's own server, to compare with."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from pyhive import hive

from tests.stack.services.base import free_port
from tests.stack.services.software import java, spark_home


def connect(server, user="ana", password=None, *, http=False, **options):
    if http:
        login = {"scheme": "http", "auth": "BASIC", "password": password or "none", "port": server.http_port}
    else:
        login = {"port": server.port, **({"auth": "CUSTOM", "password": password} if password else {})}
    return hive.connect(host="127.0.0.1", username=user, **{**login, **options})


def ask(connection, statement):
    cursor = connection.cursor()
    cursor.execute(statement)
    return cursor.fetchall()


def beeline(url, *statements, home):
    command = [
        *java(spark_home() / "jars"),
        f"-Duser.home={home}",
        "org.apache.hive.beeline.BeeLine",
        "-u",
        url,
        "-n",
        "ana",
    ]
    command += ["--outputformat=csv2", "--force=true", *(word for text in statements for word in ("-e", text))]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300)


def jdbc(*arguments):
    """What `Probe.java` prints."""
    command = [
        *java(spark_home() / "jars"),
        "-Dfile.encoding=UTF-8",
        Path(__file__).with_name("Probe.java"),
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout.splitlines()


def wait_until(is_true):
    deadline = time.monotonic() + 120
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def sparks_own_server(settings, jars, folder, options=()):
    """Spark's Thrift server on loopback, in a process of its own. Yields its port."""
    port = free_port()
    command = [spark_home() / "bin/spark-submit", "--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2"]
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.local.dir": folder, **settings}
    command += [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    command += ["--driver-class-path", os.pathsep.join(map(str, jars)), *options, "spark-internal"]
    command += [
        "--hiveconf",
        f"hive.server2.thrift.port={port}",
        "--hiveconf",
        "hive.server2.thrift.bind.host=127.0.0.1",
    ]
    command += ["--hiveconf", f"hive.exec.scratchdir={folder}/scratch"]
    env = {**os.environ, "SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": "127.0.0.1"}
    log = Path(folder, "thrift.log")
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as process:
        try:
            wait_until(lambda: process.poll() is not None or f"on port {port}" in log.read_text())
            assert process.poll() is None, log.read_text()[-3000:]
            yield port
        finally:
            process.kill()
