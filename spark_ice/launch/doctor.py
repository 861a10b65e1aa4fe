"""Checks a set-up step by step, from Java to a write to storage, and says what to fix."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from spark_ice.common.results import Result
from spark_ice.config import JdbcCatalog, Profile, load_profile, redact
from spark_ice.config.connectivity import check_reachable
from spark_ice.config.readiness import catalog_warnings, other_name_warnings, prepare_catalogs
from spark_ice.errors import SparkIceError
from spark_ice.launch.installed import find_java, find_platform
from spark_ice.launch.jars import resolve_jars
from spark_ice.launch.preflight import iceberg_version
from spark_ice.launch.probe import probe_catalog, probe_storage
from spark_ice.launch.start import start_session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_T = TypeVar("_T")


@dataclass(frozen=True)
class Check(Result):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str


@dataclass(frozen=True)
class Diagnosis(Result):
    """`ok` means that no check failed."""

    ok: bool
    checks: tuple[Check, ...]

    @classmethod
    def of(cls, checks: Iterable[Check]) -> Diagnosis:
        checks = tuple(checks)
        return cls(all(check.status != "failed" for check in checks), checks)


def run_checks(name: str | Profile | None = None, *, warehouse: str | Path | None = None) -> Iterator[Check]:
    """Each check as it ends. One small file is written to each catalog's storage, and deleted again.

    As on any first use, a JDBC catalog makes its own two tables if they are missing.
    """
    profile = yield from _step("profile", lambda: load_profile(name, warehouse=warehouse), _describe)
    platform = yield from _step(
        "PySpark", find_platform, lambda it: f"Spark {it.spark}, Scala {it.scala}, in {it.home}"
    )
    java = platform and (
        yield from _step("Java", lambda: find_java(platform), lambda it: f"{it.version}, {it.program}")
    )
    jars = None
    if profile and java:
        jars = yield from _step(
            "jars", lambda: resolve_jars(profile), lambda it: ", ".join(jar.name for jar in it) or "all are in Spark"
        )
    reachable = (yield from _reachable(profile)) if profile else None
    if reachable is None or jars is None:
        yield Check("Spark, catalogs and storage", "skipped", "Fix what failed above first.")
        return
    with ExitStack() as stack:
        if _is_unmade_lake(reachable):
            yield Check("lake", "warning", "It does not exist yet, so a temporary one is checked in its place.")
            parent = next(folder for folder in _sqlite_path(reachable).parents if folder.exists())
            scratch = yield from _step("folder", lambda: _scratch(stack, parent), lambda _: f"{parent} is writable")
            if scratch is None:
                return
            reachable = Profile.embedded(scratch)
        yield from _check_in_spark(reachable)


def _reachable(profile: Profile) -> Generator[Check, None, Profile | None]:
    """The profile with only the catalogs whose services answer, if there are any."""
    with ThreadPoolExecutor() as pool:
        probes = {name: pool.submit(check_reachable, profile, name) for name in profile.catalogs}
    catalogs = {name: catalog for name, catalog in profile.catalogs.items() if not probes[name].exception()}
    for name in profile.catalogs:
        if name not in catalogs:
            yield Check(f"catalog {name}", "failed", redact(str(probes[name].exception())))
    default = profile.default_catalog if profile.default_catalog in catalogs else None
    return profile.model_copy(update={"catalogs": catalogs, "default_catalog": default}) if catalogs else None


def _check_in_spark(profile: Profile) -> Iterator[Check]:
    def describe(spark: SparkSession) -> str:
        return f"started on {spark.sparkContext.master}, with Iceberg {iceberg_version(spark._jvm)}"

    # The warnings are reported as checks, so they need not be logged too.
    log = logging.getLogger(prepare_catalogs.__module__)
    log.disabled = True
    try:
        spark = yield from _step("Spark", lambda: start_session(profile), describe)
    finally:
        log.disabled = False
    if spark is not None:
        for name in profile.catalogs:
            yield from _check_catalog(spark, profile, name)


def _check_catalog(spark: SparkSession, profile: Profile, name: str) -> Iterator[Check]:
    namespaces = yield from _step(
        f"catalog {name}", lambda: probe_catalog(spark, name), lambda it: f"answers; namespaces: {len(it)}"
    )
    warnings = catalog_warnings(profile, name)
    if namespaces == [] and profile.catalogs[name].type == "jdbc":
        with suppress(Exception):  # Only a hint, and Python may have no client for this database.
            warnings = other_name_warnings(profile, name)
    yield from (Check(f"catalog {name}", "warning", warning) for warning in warnings)
    title = f"storage of {name}"
    if namespaces is None:
        yield Check(title, "skipped", "Fix the catalog first.")
        return
    try:
        folder = probe_storage(spark, profile, name, namespaces)
    except SparkIceError as error:
        yield Check(title, "failed", redact(str(error)))
        return
    if folder is None:
        yield Check(title, "skipped", "The catalog chooses where tables go, and it has no namespace yet.")
    else:
        yield Check(title, "ok", redact(f"wrote, read and deleted a file in {folder}"))


def _step(name: str, action: Callable[[], _T], describe: Callable[[_T], str]) -> Generator[Check, None, _T | None]:
    try:
        value = action()
    except (SparkIceError, OSError) as error:
        yield Check(name, "failed", redact(str(error)))
        return None
    yield Check(name, "ok", describe(value))
    return value


def _describe(profile: Profile) -> str:
    return f"{profile.name}, with " + ", ".join(f"{name} ({each.type})" for name, each in profile.catalogs.items())


def _sqlite_path(profile: Profile) -> Path:
    catalog = profile.catalogs["local"]
    assert isinstance(catalog, JdbcCatalog)
    return Path(catalog.parts.database)


def _is_unmade_lake(profile: Profile) -> bool:
    catalog = profile.catalogs.get("local")
    return profile.name == "embedded" and isinstance(catalog, JdbcCatalog) and not _sqlite_path(profile).exists()


def _scratch(stack: ExitStack, parent: Path) -> str:
    return stack.enter_context(tempfile.TemporaryDirectory(prefix="doctor-", dir=parent, ignore_cleanup_errors=True))
