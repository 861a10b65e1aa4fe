"""A profile's settings in the formats of other programs."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping

from spark_ice.config.profile import Profile

_FLAGS = {
    "spark.master": "--master",
    "spark.jars": "--jars",
    "spark.jars.packages": "--packages",
    "spark.jars.excludes": "--exclude-packages",
    "spark.driver.extraClassPath": "--driver-class-path",
}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def kafka_connect_settings(profile: Profile, catalog: str | None = None) -> dict[str, str]:
    """The catalog's part of the configuration of Iceberg's Kafka Connect sink."""
    name = profile.catalog_name(catalog)
    settings = {"iceberg.catalog": name}
    for key, value in profile.catalog_properties(name).items():
        settings[f"iceberg.{key}" if key.startswith("hadoop.") else f"iceberg.catalog.{key}"] = value
    return settings


def as_properties(settings: Mapping[str, str], separator: str = "=") -> str:
    """A Java properties file, which spark-defaults.conf is too."""
    lines = (
        re.sub("[ =:]", r"\\\g<0>", _escape(key)) + separator + re.sub("^[ =:]", r"\\\g<0>", _escape(value))
        for key, value in settings.items()
    )
    return "\n".join(lines)


def as_submit_flags(settings: Mapping[str, str]) -> str:
    """spark-submit's flags, quoted for a POSIX shell."""
    flags = ([_FLAGS[key], value] if key in _FLAGS else ["--conf", f"{key}={value}"] for key, value in settings.items())
    return " \\\n".join(map(shlex.join, flags))


def as_pyiceberg_yaml(catalogs: Mapping[str, Mapping[str, str]], default: str) -> str:
    """A .pyiceberg.yaml. A JSON string is also a YAML string."""
    lines = [f"default-catalog: {_quoted(default)}", "catalog:"]
    for name, settings in catalogs.items():
        lines.append(f"  {_quoted(name)}:")
        lines += [f"    {_quoted(key)}: {_quoted(value)}" for key, value in settings.items()]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _escape(text: str) -> str:
    # Kafka reads its properties as Latin-1, so all that is not ASCII goes as JSON's escapes, which are Java's too.
    return "".join(_ESCAPES.get(char) or (char if char.isascii() else json.dumps(char)[1:-1]) for char in text)
