"""The life of one service: launch, wait until it answers, stop, start again."""

from __future__ import annotations

import atexit
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import psutil

from tests.stack.services import containers

HOST = "127.0.0.1"
PATIENCE = 180.0

S = TypeVar("S", bound="Service")
T = TypeVar("T")
_ports_given: set[int] = set()


class ServiceError(RuntimeError):
    """A service could not be installed, or did not come up."""


def free_port() -> int:
    """A free port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


class Service:
    """A server with a fixed port and a folder for its data and log.

    A subclass gives `command` and `probe`, and may add `prepare`, `provision` and `container`.
    """

    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.name = type(self).__name__
        self.log = self.folder / "service.log"
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self._container: containers.Container | None = None
        self._provisioned = False
        self._launched = False

    def command(self) -> Sequence[object]:
        """The command that runs the server in the foreground."""
        raise NotImplementedError

    def probe(self) -> None:
        """Raise unless the server answers."""
        socket.create_connection((HOST, self.port), timeout=2).close()

    def prepare(self) -> None:
        """Make what the local process needs. Runs before each launch."""

    def provision(self) -> None:
        """Create buckets or users. Runs once, when the server first answers."""

    def container(self) -> containers.Spec | None:
        """How to run this service in Docker, if it can be."""
        return None

    def environment(self) -> dict[str, str]:
        # A developer's own AWS or Spark settings must not steer a test server.
        foreign = ("AWS_", "MINIO_", "SPARK_", "HADOOP_", "HIVE_", "PG")
        kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
        return kept | {"AWS_EC2_METADATA_DISABLED": "true"}

    def process_options(self) -> dict[str, Any]:
        return {"cwd": self.folder, "env": self.environment(), "stdin": subprocess.DEVNULL}

    def launch(self) -> None:
        """Begin to start, without waiting. Does nothing to a service that is already launched."""
        if self._launched:
            return
        spec = self.container()
        if spec and containers.engine_answers():
            self._container = self._container or containers.Container(spec, HOST, self.port)
            self._container.start()
        else:
            self.prepare()
            # The server stays in our process group, so Ctrl-C and `timeout` reach it too.
            with self.log.open("ab") as log:
                command = [str(part) for part in self.command()]
                self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.process_options())
        self._launched = True
        atexit.unregister(self.close)
        atexit.register(self.close)

    def start(self: S) -> S:
        """Launch the service and wait until it answers. On failure, the error carries the end of its log."""
        self.launch()
        try:
            self.wait_for("answer", lambda: self.probe() or True)
            self._require_loopback_only()
            if not self._provisioned:
                self.provision()
                self._provisioned = True
        except BaseException:
            self.stop(kill=True)
            raise
        return self

    def stop(self, *, kill: bool = False) -> None:
        """Stop the service and keep its data. With `kill`, it gets no time to clean up, as in a crash."""
        if self._container and self._launched:
            self._container.stop(kill=kill)
        if self.process:
            self.process.send_signal(self.kill_signal if kill else self.stop_signal)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
        self.process, self._launched = None, False

    def restart(self, *, kill: bool = False) -> None:
        """Stop the service, then start it on the same port and data."""
        self.stop(kill=kill)
        self.start()

    def freeze(self) -> None:
        """From the moment that this returns, the service accepts connections and answers none."""
        if not self.process:
            self._container.suspend()
            return
        self.process.send_signal(signal.SIGSTOP)
        # The signal reaches one thread, and the others go on answering until that one is scheduled.
        # The parent hears of the stop only when all have stopped.
        _, status = os.waitpid(self.process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            raise self._error("exited instead of freezing")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Freeze the service for the length of the block."""
        self.freeze()
        try:
            yield
        finally:
            if self.process:
                self.process.send_signal(signal.SIGCONT)
            else:
                self._container.resume()

    def close(self) -> None:
        """Stop the service for good."""
        self.stop()
        if self._container:
            self._container.remove()
            self._container = None
        atexit.unregister(self.close)

    def __enter__(self: S) -> S:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def log_tail(self, lines: int = 40) -> str:
        if self._container:
            text = self._container.logs()
        else:
            text = self.log.read_text(errors="replace") if self.log.exists() else ""
        return "\n".join(text.splitlines()[-lines:])

    def wait_for(self, what: str, attempt: Callable[[], T], timeout: float = PATIENCE) -> T:
        """Repeat `attempt` until it returns something true, giving up at once if the server has died."""
        deadline = time.monotonic() + timeout
        last: Exception | None = None
        while time.monotonic() < deadline:
            if self.process and self.process.poll() is not None:
                raise self._error(f"exited with status {self.process.returncode}")
            try:
                if result := attempt():
                    return result
            except ServiceError:
                raise
            except Exception as error:
                last = error
            time.sleep(0.2)
        raise self._error(f"did not {what} within {timeout:.0f} s (last error: {last!r})")

    def run(self, *command: object) -> None:
        """Run a set-up command as the server would run, into the same log."""
        with self.log.open("ab") as log:
            done = subprocess.run([str(part) for part in command], stdout=log, stderr=log, **self.process_options())
        if done.returncode:
            raise self._error(f"could not be set up: {command[0]} exited with status {done.returncode}")

    def write_properties(self, name: str, settings: Mapping[str, object]) -> None:
        """Write a Java properties file into the service's folder."""
        (self.folder / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def _require_loopback_only(self) -> None:
        """The passwords are public, so no other machine may reach a server."""
        connections = psutil.Process(self.process.pid).net_connections("tcp") if self.process else []
        for address in (each.laddr for each in connections if each.status == psutil.CONN_LISTEN):
            if address.ip.removeprefix("::ffff:") not in (HOST, "::1"):
                raise self._error(f"listens on {address.ip}:{address.port}, which is not {HOST}")

    def _error(self, problem: str) -> ServiceError:
        return ServiceError(f"{self.name} on port {self.port} {problem}. The end of {self.log}:\n{self.log_tail()}")


def start_all(*services: Service) -> None:
    """Start several services side by side."""
    for service in services:
        service.launch()
    for service in services:
        service.start()
