"""Reads a job file into typed jobs. A mistake names the file, the key and the likely fix."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spark_ice.common.options import public
from spark_ice.config import config_error, expand_variables, read_toml
from spark_ice.errors import ConfigError
from spark_ice.names import suggestion
from spark_ice.runner import kinds
from spark_ice.runner.job import Job

_TOP_LEVEL_ONLY = (
    "profile",
    "config",
    "warehouse",
    "every",
    "cron",
    "timezone",
    "retries",
    "freshness",
    "record",
    "openlineage",
)
_SOURCES = ("load", "stream", "debezium")


@public
def load_job(path: str | os.PathLike[str], kind: str | None = None, *, keys: Mapping[str, object] | None = None) -> Job:
    """Read and check a job file. It runs nothing, and commits nothing.

    `kind` is what the caller expects, and then the file may leave it out. `keys` go over the file's own.
    """
    content = expand_variables(read_toml(path), path)
    if kind is not None and content.setdefault("kind", kind) != kind:
        raise ConfigError(f"{path} describes a job of the kind {content['kind']!r}, and this script runs {kind!r}.")
    return _job({"name": Path(path).stem, **content, **(keys or {})}, Path(path), "")


def _jobs(content: Mapping[str, Any], key: str, path: Path, at: str) -> list[Job]:
    if not isinstance(listed := content.get(key, []), list):
        raise ConfigError(f"{path}: write each such job under [[{key}]], with double brackets.")
    return [_job(item, path, f"{at}{key}[{index}].") for index, item in enumerate(listed)]


def _job(content: Any, path: Path, at: str) -> Job:
    known = [module.name for module in pkgutil.iter_modules(kinds.__path__)]
    kind = content.get("kind") if isinstance(content, dict) else None
    if kind not in known:
        raise ConfigError(f"{path}: {at}kind must name a kind of job. {suggestion(str(kind or ''), known)}")
    if at and (misplaced := [key for key in _TOP_LEVEL_ONLY if key in content]):
        raise ConfigError(
            f"{path}: {at}{misplaced[0]} belongs at the top of the file, above the first [[{at.partition('[')[0]}]]."
        )
    inner = {key: _jobs(content, key, path, at) for key in ("then", *["sources"] * (kind == "pipeline"))}
    if odd := [job.kind for job in inner.get("sources", ()) if job.kind not in _SOURCES]:
        raise ConfigError(
            f"{path}: a source is a load, a stream or a Debezium job. Put the {odd[0]} job under [[then]]."
        )
    model: type[Job] = importlib.import_module(f"{kinds.__name__}.{kind}").JOB
    try:
        return model.model_validate({**content, **inner}, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise config_error(error, path, model, at.rstrip(".")) from None
