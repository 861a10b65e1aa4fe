from __future__ import annotations

import os
import socket
from collections.abc import Iterator

import pytest

from spark_ice.config import connectivity, secrets

AMBIENT = ("SPARK_ICE_CONFIG", "SPARK_ICE_PROFILE", "SPARK_ICE_DEBUG", "SPARK_CONF_DIR", "HADOOP_CONF_DIR", "HIVE_")


@pytest.fixture(autouse=True)
def _clean_surroundings(tmp_path, monkeypatch) -> None:
    """An empty working folder, none of the developer's own settings, and no secrets left over for other tests."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith((*AMBIENT, "AWS_REGION", "AWS_DEFAULT_REGION"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))
    monkeypatch.setattr(secrets, "_known", set())


@pytest.fixture
def closed_port() -> Iterator[int]:
    """A loopback port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def silent_port(monkeypatch) -> Iterator[int]:
    """A loopback port that takes connections and never answers, as a frozen server does. The kit waits 1 s for it."""
    monkeypatch.setattr(connectivity, "PATIENCE_SECONDS", 1.0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
