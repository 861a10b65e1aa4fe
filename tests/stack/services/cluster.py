"""A Spark standalone master and its workers, from the installed PySpark."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import requests

from tests.stack.services import software
from tests.stack.services.base import HOST, Service, free_port, start_all
from tests.stack.services.store import aws_environment


class _Daemon(Service):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.ui_port = free_port()

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "SPARK_HOME": str(software.spark_home()),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_LOCAL_HOSTNAME": HOST,
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dspark.master.rest.enabled=false",
            "PYSPARK_PYTHON": sys.executable,
        }

    def _daemon(self, main: str) -> list[object]:
        address = ["--host", HOST, "--port", self.port, "--webui-port", self.ui_port]
        return [software.spark_home() / "bin" / "spark-class", f"org.apache.spark.deploy.{main}", *address]


class SparkWorker(_Daemon):
    """One core and 1 GB. Its executors' logs are under `folder/work`."""

    def __init__(self, folder: Path, master_url: str, s3_endpoint: str) -> None:
        super().__init__(folder)
        self._master_url = master_url
        self._s3_endpoint = s3_endpoint

    def environment(self) -> dict[str, str]:
        return super().environment() | aws_environment(self._s3_endpoint)

    def command(self) -> list[object]:
        size = ["--cores", 1, "--memory", "1g"]
        return [*self._daemon("worker.Worker"), *size, "--work-dir", self.folder / "work", self._master_url]


class SparkCluster(_Daemon):
    """The master, which starts and stops its workers with it. Executors' AWS clients default to `s3_endpoint`."""

    def __init__(self, folder: Path, s3_endpoint: str, workers: int = 2) -> None:
        super().__init__(folder)
        self.url = f"spark://{HOST}:{self.port}"
        self.workers = [SparkWorker(self.folder / f"worker-{n}", self.url, s3_endpoint) for n in range(workers)]

    def status(self) -> dict[str, Any]:
        """The master's own report: `workers`, `activeapps`, `completedapps` and more."""
        return requests.get(f"http://{HOST}:{self.ui_port}/json/", timeout=10).json()

    def command(self) -> list[object]:
        return self._daemon("master.Master")

    def start(self) -> SparkCluster:
        # A worker that finds no master waits many seconds before it tries again, so the master goes first.
        super().start()
        try:
            start_all(*self.workers)
            self.wait_for("register its workers", lambda: self.status()["aliveworkers"] == len(self.workers))
        except BaseException:
            self.stop(kill=True)
            raise
        return self

    def stop(self, *, kill: bool = False) -> None:
        for worker in self.workers:
            worker.stop(kill=kill)
        super().stop(kill=kill)
