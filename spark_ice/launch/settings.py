"""The Spark settings that the kit adds to a profile's own: jars, redaction, and defaults for one machine."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from spark_ice.config import HiveCatalog, Profile
from spark_ice.config.profile import SESSION_CATALOG
from spark_ice.config.secrets import SECRET_KEY_PATTERN, SECRET_VALUE_PATTERN
from spark_ice.errors import ConfigError
from spark_ice.launch.installed import Platform

_SPARKS_REDACTION = "(?i)secret|password|token|access[.]?key"
_FLAGS = {
    "--master": "spark.master",
    "--remote": "spark.remote",
    "--jars": "spark.jars",
    "--driver-memory": "spark.driver.memory",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--driver-java-options": "spark.driver.extraJavaOptions",
}
_GIB = 2**30
SHARED_CODE = {"spark.sql.artifact.isolation.enabled": "false"}
"""Otherwise Spark 4 compiles every query anew in each copy of a session."""


def site_settings(platform: Platform) -> dict[str, str]:
    """What spark-submit is going to read: spark-defaults.conf, MASTER and PYSPARK_SUBMIT_ARGS."""
    file = Path(os.environ.get("SPARK_CONF_DIR") or platform.home / "conf", "spark-defaults.conf")
    text = re.sub(r"\\\n\s*", "", file.read_text(errors="replace")) if file.is_file() else ""
    settings = dict(re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t=:]+(.*?)\s*$", text, re.MULTILINE))
    if os.environ.get("MASTER"):
        settings.setdefault("spark.master", os.environ["MASTER"])
    words = [part for word in shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", "")) for part in _split_flag(word)]
    for flag, value in itertools.pairwise(words):
        if flag in _FLAGS:
            settings[_FLAGS[flag]] = value
        elif flag in ("--conf", "-c"):
            settings[value.partition("=")[0]] = value.partition("=")[2]
    return settings


def with_site(settings: Mapping[str, str], site: Mapping[str, str]) -> dict[str, str]:
    """The settings, adding to the site's extensions and redaction instead of replacing them."""
    extensions = joined(",", site.get("spark.sql.extensions"), settings["spark.sql.extensions"])
    theirs = settings.get("spark.redaction.regex") or site.get("spark.redaction.regex") or _SPARKS_REDACTION
    ours = f"|{SECRET_KEY_PATTERN}|{SECRET_VALUE_PATTERN}"
    return {**settings, "spark.sql.extensions": extensions, "spark.redaction.regex": theirs.removesuffix(ours) + ours}


def jar_settings(jars: Sequence[Path], settings: Mapping[str, str], *, ship: bool) -> dict[str, str]:
    """Puts the jars on the driver's own classpath, where JDBC drivers and Hive's client must be.

    With `ship`, executors get them too. A local master needs no copies, and starts faster without.
    """
    for jar in jars:
        if re.search(f"[,{os.pathsep}]", str(jar)):
            raise ConfigError(f"Java can't take a jar whose path holds ',' or '{os.pathsep}': {jar}. Move it.")
    added = {
        "spark.driver.extraClassPath": joined(os.pathsep, *map(str, jars), settings.get("spark.driver.extraClassPath")),
        "spark.jars": joined(",", settings.get("spark.jars"), *(jar.as_uri() for jar in jars if ship)),
    }
    return {key: value for key, value in added.items() if value}


def local_defaults(profile: Profile, settings: Mapping[str, str]) -> dict[str, str]:
    """For a session that is given no master: quick on small data, bound to loopback, and leaving no files about."""
    defaults = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{min(max(_memory() // 3, _GIB), 8 * _GIB) // 2**20}m",
        "spark.sql.shuffle.partitions": str(max(2, min(os.cpu_count() or 2, 16))),
        "spark.ui.enabled": "false",
        "spark.sql.codegen.cache.maxEntries": "1000",  # a few MERGEs fill Spark's 100, and then compile each time
        **SHARED_CODE,
    }
    hive = {name: each for name, each in profile.catalogs.items() if isinstance(each, HiveCatalog)}
    warehouses = {name: profile.catalog_properties(name).get("warehouse") for name in hive}
    if own := warehouses.get(SESSION_CATALOG):
        if not own.startswith(
            ("s3", "gs", "abfs", "oss")
        ):  # Spark opens this path with Hadoop, which may lack the jars.
            defaults["spark.sql.warehouse.dir"] = own
    elif all(warehouses.values()) and settings.get("spark.sql.catalogImplementation") != "hive":
        # Only the in-memory catalog, whose tables end with the session, can put anything there.
        defaults["spark.sql.warehouse.dir"] = Path(tempfile.gettempdir(), f"spark-ice-{uuid.uuid4().hex}").as_uri()
    return defaults


def is_local(master: str) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", master))


def joined(separator: str, *lists: str | None) -> str:
    items = (item.strip() for each in lists for item in (each or "").split(separator))
    return separator.join(dict.fromkeys(filter(None, items)))


def _split_flag(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _memory() -> int:
    """The bytes of memory that this machine, or this container, has."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 6 * _GIB
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if os.access(limit, os.R_OK) else ""
    return min(total, int(text)) if text.isdigit() else total
