"""Asks for a library that only an extra installs."""

from __future__ import annotations

import importlib

from spark_ice.errors import ConfigError


def require_extra(module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as missing:
        raise ConfigError(f"This needs the extra `{extra}`: pip install '/path/to/spark-ice[{extra}]'") from missing
