"""What to do, and what to warn of, before Spark opens a profile's catalogs."""

from __future__ import annotations

import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from spark_ice.config.catalogs import HadoopCatalog, HiveCatalog, JdbcCatalog
from spark_ice.config.connectivity import check_reachable
from spark_ice.config.lookups import JdbcLookup
from spark_ice.config.profile import Profile
from spark_ice.errors import ConfigError

_log = logging.getLogger(__name__)


def prepare_catalogs(profile: Profile) -> list[int]:
    """Fails if the default catalog can't be reached, logs warnings, and makes missing SQLite files.

    Returns the identities of those files. A session must not outlive one: its connections would go on
    using a file that was deleted.
    """
    with ThreadPoolExecutor() as pool:
        probes = {name: pool.submit(check_reachable, profile, name) for name in profile.catalogs}
    for name, probe in probes.items():
        if name == (profile.default_catalog or profile.catalog_name()):
            probe.result()
        elif problem := probe.exception():
            _log.warning("%s", problem)
    files = [_sqlite_file(profile, name) for name in profile.catalogs]
    for name in profile.catalogs:
        for warning in catalog_warnings(profile, name):
            _log.warning("%s", warning)
    return [file.stat().st_ino for file in files if file]


def catalog_warnings(profile: Profile, name: str) -> list[str]:
    """What is allowed, but may cost data or a long search."""
    catalog = profile.catalogs[name]
    if isinstance(catalog, HadoopCatalog) and catalog.is_unsafe_for_several_writers:
        return [
            f"The Hadoop catalog {name!r} has no lock, so it is unsafe for several writers: two at once can lose a "
            "commit. Keep to one writer, set lock_table, or use another type of catalog."
        ]
    if isinstance(catalog, HiveCatalog) and "warehouse" not in profile.catalog_properties(name):
        return [
            f"The Hive catalog {name!r} has no warehouse, so new namespaces go under spark.sql.warehouse.dir, "
            "which may be a folder on this machine. Set warehouse."
        ]
    if isinstance(catalog, JdbcCatalog) and catalog.parts.dialect == "sqlite":
        with suppress(ConfigError, sqlite3.OperationalError):  # Not made yet, or locked.
            return other_name_warnings(profile, name)
    return []


def other_name_warnings(profile: Profile, name: str) -> list[str]:
    stored = JdbcLookup(profile, name).stored_names()
    if not stored or stored & set(profile.catalogs):
        return []
    return [
        f"The database of the catalog {name!r} has tables only under the catalog name "
        f"{' and '.join(map(repr, sorted(stored)))}. To see them, use that name in the profile."
    ]


def _sqlite_file(profile: Profile, name: str) -> Path | None:
    catalog = profile.catalogs[name]
    if not isinstance(catalog, JdbcCatalog) or catalog.parts.dialect != "sqlite":
        return None
    file = Path(catalog.parts.database)
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        JdbcLookup(profile, name).stored_names()
    except (OSError, sqlite3.DatabaseError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"The catalog {name!r} can't use {file}: {reason}. Check the path and its rights.") from error
    return file
