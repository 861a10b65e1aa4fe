"""An operator for Airflow 3 that runs a job file. It needs Airflow, and nothing of the kit's own dependencies."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException

_NOT_MENDED_BY_A_RETRY = (1, 2)


def job_asset(job: str | os.PathLike[str]) -> Asset:
    """The asset of a job file, for another DAG's `schedule`."""
    return Asset(f"spark-ice://job/{quote(Path(job).stem)}")


class SparkIceOperator(BaseOperator):  # type: ignore[misc]
    """Runs `spark-ice run JOB --once`, where `executable` is that command and `arguments` are further ones.

    A failed audit, refused data or a mistake in the job ends the task without a retry. A success is an event of each of
    its `outlets`, by default `job_asset(job)`, with the token and the rows that each table got.
    """

    template_fields = ("job", "token", "profile", "arguments", "env")

    def __init__(
        self,
        *,
        job: str | os.PathLike[str],
        token: str | None = "{{ ti.task_id }} {{ ti.map_index }} {{ run_id }}",
        profile: str | None = None,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        executable: str = "spark-ice",
        **options: Any,
    ) -> None:
        super().__init__(**{"outlets": [job_asset(job)], **options})
        self.job, self.token, self.profile = os.fspath(job), token, profile
        self.arguments, self.env, self.executable = list(arguments), dict(env or {}), executable
        self._process: subprocess.Popen[str] | None = None

    def execute(self, context: Any) -> dict[str, object]:
        flags = {"token": self.token, "profile": self.profile}
        command = [self.executable, "run", "--once", "--log=json", *map(str, self.arguments)]
        command += [*(f"--{flag}={value}" for flag, value in flags.items() if value), "--", self.job]
        status, events = self._run(command)
        if status:
            # Only the kit's own verdict rules a retry out: a crash of Python ends with 1 too.
            verdict = next((event for event in events if event.get("event") == "failed"), {})
            failure = AirflowFailException if verdict.get("status") in _NOT_MENDED_BY_A_RETRY else AirflowException
            raise failure(f"{self.job} ended with status {status} ({verdict.get('error', 'no verdict')}). See the log.")
        rows: object = next((event["rows"] for event in events if event.get("event") == "finished"), {})
        outcome = {"token": self.token, "rows": rows}
        for outlet in (outlet for outlet in self.outlets if isinstance(outlet, Asset)):
            context["outlet_events"][outlet].extra = outcome
        return outcome

    def on_kill(self) -> None:
        if self._process:
            self._process.kill()  # SIGTERM would let the run finish. A killed job is safe to run again

    def _run(self, command: list[str]) -> tuple[int, list[dict[str, Any]]]:
        env, events = {**os.environ, **{name: str(value) for name, value in self.env.items()}}, []
        piped: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        with subprocess.Popen(command, env=env, encoding="utf-8", **piped) as self._process:
            try:
                for line in self._process.stdout or ():
                    self.log.info("%s", line.rstrip())
                    events += [json.loads(line)] if line.startswith('{"time": ') else []
            except BaseException:  # such as the task's time-out
                self.on_kill()
                raise
        return self._process.returncode, events
