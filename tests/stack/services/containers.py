"""Run a service through testcontainers. This path has never met a Docker engine: see docs/testing.md."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Spec:
    image: str
    port: int
    command: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


@functools.cache
def engine_answers() -> bool:
    """Whether to use Docker. SPARK_ICE_STACK=processes says no without asking an engine."""
    if os.environ.get("SPARK_ICE_STACK") == "processes":
        return False
    # The clients connect to loopback, so only an engine on this machine will do.
    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not address.startswith("unix://") or not Path(address.removeprefix("unix://")).exists():
        return False
    import docker

    try:
        return bool(docker.DockerClient(base_url=address, timeout=5).ping())
    except (docker.errors.DockerException, OSError):
        return False


class Container:
    """One container that keeps its port and its data from stop to start."""

    def __init__(self, spec: Spec, host: str, port: int) -> None:
        from testcontainers.core.config import testcontainers_config
        from testcontainers.core.container import DockerContainer

        # The reaper would publish a port on every interface; `Service.close` removes the container instead.
        testcontainers_config.ryuk_disabled = True
        self._handle = DockerContainer(spec.image, command=spec.command, env=spec.environment)
        self._handle.with_bind_ports(spec.port, (host, port))
        self._created = False

    def start(self) -> None:
        (self._handle.get_wrapped_container() if self._created else self._handle).start()
        self._created = True

    def stop(self, *, kill: bool) -> None:
        self._handle.get_wrapped_container().stop(timeout=0 if kill else 30)

    def suspend(self) -> None:
        self._handle.get_wrapped_container().pause()

    def resume(self) -> None:
        self._handle.get_wrapped_container().unpause()

    def remove(self) -> None:
        self._handle.stop()

    def logs(self) -> str:
        return b"".join(self._handle.get_logs()).decode(errors="replace")
