"""A session with catalogs of its own, on a SparkContext that is already running."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from spark_ice.config import Profile
from spark_ice.config.profile import SESSION_CATALOG
from spark_ice.errors import ConfigError
from spark_ice.launch.preflight import class_sources
from spark_ice.launch.setup_errors import failure_as_error

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_IDENTITY = ("", ".type", ".catalog-impl", ".uri", ".warehouse")
_HARMLESS = ("spark.app.name", "spark.sql.extensions")


def is_session_setting(jvm: Any, key: str) -> bool:
    if key.startswith(("spark.sql.catalog.", "spark.wap.")):
        return True
    return key.startswith("spark.sql.") and not jvm.org.apache.spark.sql.internal.SQLConf.isStaticConfigKey(key)


@contextmanager
def activated(spark: SparkSession) -> Iterator[None]:
    """Makes this the thread's active session for a while.

    Spark loads a catalog, and finds the default one, by the active session's settings, whichever session asks.
    Queries see to that themselves; a direct call into the JVM does not.
    """
    jvm: Any = spark._jvm
    sessions = jvm.org.apache.spark.sql.SparkSession
    before = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)
    try:
        yield
    finally:
        if before.isDefined():
            sessions.setActiveSession(before.get())
        else:
            sessions.clearActiveSession()


def pin_catalogs(spark: SparkSession, names: Collection[str]) -> dict[str, Exception]:
    """Loads a session's catalogs now, so that another session's settings never stand in for its own.

    Returns the failures by catalog.
    """
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    failures: dict[str, Exception] = {}
    with activated(spark):
        manager = spark._jsparkSession.sessionState().catalogManager()
        for name in names:
            try:
                manager.catalog(name)
            except (Py4JError, PySparkException) as error:
                failures[name] = error
        if not failures and (current := manager.currentCatalog().name()) != SESSION_CATALOG:
            # Spark remembers the current catalog only once it has changed.
            namespace = manager.currentNamespace()
            manager.setCurrentCatalog(SESSION_CATALOG)
            manager.setCurrentCatalog(current)
            if list(namespace) != list(manager.currentNamespace()):
                manager.setCurrentNamespace(namespace)
    return failures


def foreign_catalog_keys(profile: Profile, settings: Mapping[str, str], inherited: Mapping[str, str]) -> set[str]:
    """Inherited settings of a catalog that has the name of one of the profile's, but is another catalog."""
    foreign: set[str] = set()
    for prefix in (f"spark.sql.catalog.{name}" for name in profile.catalogs):
        keys = [prefix + part for part in _IDENTITY]
        if any(key in inherited and inherited[key] != settings.get(key) for key in keys):
            foreign |= {key for key in inherited if f"{key}.".startswith(f"{prefix}.")}
    return foreign


def release_session_settings(first: SparkSession, keys: Collection[str]) -> None:
    """Takes the first profile's session settings off the context, where they would overrule every later profile's.

    The first session, and all that derive from it, keep them in its shared state.
    """
    first._jsparkSession.sharedState()  # Made on first use, as a copy of the context's settings.
    conf = first.sparkContext._jsc.sc().conf()
    for key in keys:
        if is_session_setting(first._jvm, key):
            conf.remove(key)
    pin_catalogs(first, [found[1] for key in keys if (found := re.fullmatch(r"spark\.sql\.catalog\.([^.]+)", key))])


def sibling_session(
    context: Any, profile: Profile, settings: Mapping[str, str], defaults: Mapping[str, str], first: Mapping[str, str]
) -> SparkSession:
    """`first` has the settings of the profile that started the context, if one did."""
    from pyspark.sql import SparkSession

    jvm = context._jvm
    inherited = dict(context.getConf().getAll())
    own = {key: value for key, value in settings.items() if is_session_setting(jvm, key)}
    if foreign := foreign_catalog_keys(profile, own, inherited):
        raise ConfigError(
            f"Spark is already running with another catalog named {min(foreign).split('.')[3]!r} than the one of the "
            f"profile {profile.name!r}. Call spark.stop() first, rename the catalog, or adopt the session: Lake(spark)."
        )
    _check_fits(jvm, profile, settings, own, {**first, **inherited})
    options = {key: value for key, value in defaults.items() if is_session_setting(jvm, key)} | own
    # Not newSession(): with a shared state of its own, whatever derives from this session (a clone for a
    # streaming batch, and that clone's newSession) has these catalogs too, and never the first profile's.
    package = jvm.org.apache.spark.sql if context.version.startswith("3.") else jvm.org.apache.spark.sql.classic
    session = package.SparkSession(context._jsc.sc(), options)
    shared = session.sharedState().conf()
    for key, value in options.items():
        shared.set(key, value)
    shared.set("spark.redaction.regex", settings["spark.redaction.regex"])
    spark = SparkSession(context, session)
    for name, failure in pin_catalogs(spark, profile.catalogs).items():
        # Left unloaded, a name that is also the first session's could come to mean that one's catalog.
        if f"spark.sql.catalog.{name}" in {**first, **inherited}:
            raise failure_as_error(failure) from None
    return spark


def _check_fits(
    jvm: Any, profile: Profile, settings: Mapping[str, str], own: Mapping[str, str], inherited: Mapping[str, str]
) -> None:
    fixed = {key for key in settings if key not in own and key not in (*_HARMLESS, "spark.redaction.regex")}
    # Iceberg reads a catalog's Hadoop settings from whichever session is active, so they can't differ.
    prefixes = tuple(f"spark.sql.catalog.{name}.hadoop." for name in profile.catalogs)
    fixed |= {key for key in (*settings, *inherited) if key.startswith(prefixes)}
    if not class_sources(jvm, "org.apache.hadoop.fs.s3a.S3AFileSystem"):
        fixed = {key for key in fixed if not re.search(r"\.hadoop\.fs\.s3a\.", key)}
    different = sorted(key for key in fixed if not _holds(key, settings.get(key), inherited.get(key)))
    if not set(settings["spark.sql.extensions"].split(",")) <= set(
        re.split(r"\s*,\s*", inherited.get("spark.sql.extensions", ""))
    ):
        different.insert(0, "spark.sql.extensions")
    if different:
        raise ConfigError(
            f"The profile {profile.name!r} needs other values for {', '.join(different[:5])} than the running Spark "
            "has, and those are fixed when it starts. Call spark.stop() first, or put both catalogs in one profile."
        )


def _holds(key: str, wanted: str | None, actual: str | None) -> bool:
    if key == "spark.master" and "PYSPARK_GATEWAY_PORT" in os.environ:
        return True  # spark-submit's master wins over a profile's.
    if wanted is not None and key.endswith(("extraJavaOptions", "extraClassPath", "spark.jars")):
        return wanted in (actual or "")  # Spark and the kit add to these.
    return wanted == actual
