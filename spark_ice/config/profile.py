"""A profile: catalogs, their storage, jars and Spark settings."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pydantic import Field, field_validator, model_validator

from spark_ice.common.options import public
from spark_ice.config.catalogs import Catalog, HiveCatalog, JdbcCatalog
from spark_ice.config.model import LocalPath, Properties, Settings, check_local_path, present, scheme
from spark_ice.errors import ConfigError, UsageError
from spark_ice.names import suggestion

ICEBERG_VERSION = "1.12.0"
OLDEST_ICEBERG = (1, 10)
EXTENSIONS = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
SESSION_CATALOG = "spark_catalog"


@public
class Jars(Settings):
    """Where jars come from, and which to add to those that the catalogs need."""

    packages: tuple[str, ...] = ()
    """Maven coordinates, group:artifact:version. Their dependencies come too."""
    files: tuple[LocalPath, ...] = ()
    folder: LocalPath | None = None
    """Take every jar from this folder, and download nothing."""
    repository: str | None = None
    """A Maven repository to use in place of Central."""
    repository_user: str | None = None
    repository_password: str | None = None
    iceberg_version: str = ICEBERG_VERSION

    @field_validator("packages")
    @classmethod
    def _check_packages(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        for package in packages:
            if not re.fullmatch(r"\w[\w.-]*(:\w[\w.-]*){2}", package):
                raise ValueError(f"{package!r} is not a Maven coordinate. Write group:artifact:version")
        return packages

    @field_validator("repository")
    @classmethod
    def _check_repository(cls, url: str | None) -> str | None:
        if url is not None and (scheme(url) not in ("http", "https", "file") or re.search(r"//[^/]*@", url)):
            raise ValueError("write an https://, http:// or file:// URL; a login goes in repository_user and _password")
        return url

    @field_validator("iceberg_version")
    @classmethod
    def _check_version(cls, version: str) -> str:
        found = re.fullmatch(r"(\d+)\.(\d+)\.\d+[\w.-]*", version)
        if not found or (int(found[1]), int(found[2])) < OLDEST_ICEBERG:
            raise ValueError(f"write a full version, 1.10.0 or later; {ICEBERG_VERSION} is tested")
        return version


@public
class Profile(Settings):
    """Everything needed to reach a lake.

    >>> Profile(catalogs={"lake": JdbcCatalog(uri="jdbc:sqlite:/data/c.db", warehouse="/data")}).catalog_name()
    'lake'
    """

    name: str = "default"
    catalogs: dict[str, Catalog]
    default_catalog: str | None = None
    """By default, the first."""
    master: str | None = None
    kafka: bool = False
    avro: bool = False
    jars: Jars = Field(default_factory=Jars)
    spark: Properties = Field(default_factory=dict)
    """Raw Spark settings. They win over the generated ones."""

    @model_validator(mode="after")
    def _check(self) -> Profile:
        if not self.catalogs:
            raise ValueError("a profile needs at least one catalog")
        for name in self.catalogs:
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"{name!r} can't name a catalog. Use letters, digits, _ and -")
        if self.default_catalog not in (None, *self.catalogs, SESSION_CATALOG):
            raise ValueError(
                f"default_catalog names no catalog. {suggestion(str(self.default_catalog), self.catalogs)}"
            )
        for key in self.spark:
            if not key.startswith("spark."):
                raise ValueError(f"Spark would ignore the setting {key!r} under spark. Did you mean 'spark.{key}'?")
        return self

    @classmethod
    def embedded(cls, folder: str | os.PathLike[str]) -> Profile:
        """The lake in a local folder: the SQLite catalog `local` in catalog.db, with its tables beside it.

        Nothing is created or committed.
        """
        text = os.fspath(folder)
        if not text.strip() or ("://" in text and scheme(text) != "file"):
            raise ConfigError(f"The embedded lake needs a local folder, not {text!r}. For a store, write a profile.")
        path = Path(os.path.abspath(os.path.expanduser(re.sub("^file:(//)?", "", text))))
        try:
            check_local_path(str(path))
        except ValueError as error:
            raise ConfigError(f"The embedded lake can't be used: {error}.") from None
        if os.path.exists(path) and not path.is_dir():
            raise ConfigError(f"The embedded lake needs a folder, but {path} is a file.")
        catalog = JdbcCatalog(uri=f"jdbc:sqlite:{path / 'catalog.db'}", warehouse=str(path))
        return cls(name="embedded", catalogs={"local": catalog})

    def catalog_name(self, name: str | None = None) -> str:
        """The name, checked; or the default catalog's. It commits nothing."""
        name = name or self.default_catalog or next(iter(self.catalogs))
        if name not in self.catalogs:
            raise UsageError(f"The profile {self.name!r} has no catalog {name!r}. {suggestion(name, self.catalogs)}")
        return name

    def catalog_properties(self, name: str | None = None, *, sdk_v1: bool = False) -> dict[str, str]:
        """A catalog's properties in Java Iceberg's names, with any that `spark` overrides. It commits nothing."""
        name = self.catalog_name(name)
        prefix = f"spark.sql.catalog.{name}."
        raw = {key.removeprefix(prefix): value for key, value in self.spark.items() if key.startswith(prefix)}
        return self.catalogs[name].iceberg_properties(sdk_v1=sdk_v1) | raw

    def spark_settings(self, *, sdk_v1: bool = False) -> dict[str, str]:
        """The profile as Spark settings, apart from its jars. It commits nothing.

        `sdk_v1` is for Hadoop before 3.4 (Spark 3.5).
        """
        default = self.default_catalog or self.catalog_name()
        settings = present({"spark.master": self.master, "spark.sql.defaultCatalog": default})
        for name, catalog in self.catalogs.items():
            plugin = "SparkSessionCatalog" if name == SESSION_CATALOG else "SparkCatalog"
            settings[f"spark.sql.catalog.{name}"] = f"org.apache.iceberg.spark.{plugin}"
            properties = {"cache-enabled": str(catalog.cache).lower(), **catalog.iceberg_properties(sdk_v1=sdk_v1)}
            settings |= {f"spark.sql.catalog.{name}.{key}": value for key, value in properties.items()}
        settings |= {f"spark.hadoop.{key}": value for key, value in self._shared_hadoop_settings(sdk_v1).items()}
        if isinstance(self.catalogs.get(SESSION_CATALOG), HiveCatalog):
            settings["spark.sql.catalogImplementation"] = "hive"
        extensions = [EXTENSIONS, *filter(None, map(str.strip, self.spark.get("spark.sql.extensions", "").split(",")))]
        return settings | self.spark | {"spark.sql.extensions": ",".join(dict.fromkeys(extensions))}

    def _shared_hadoop_settings(self, sdk_v1: bool) -> dict[str, str]:
        """What Spark needs outside Iceberg's catalogs: to read plain files, to list orphans, and for Hive tables."""
        settings: dict[str, str] = {}
        on_s3 = [each for each in self.catalogs.values() if "s3" in each.stores]
        if any(each.type == "hadoop" or (each.s3 and each.s3.s3a) for each in on_s3):
            prefix = "hadoop.fs.s3a."
            everyones = (each.iceberg_properties(sdk_v1=sdk_v1).items() for each in on_s3)
            s3a = [{k.removeprefix("hadoop."): v for k, v in items if k.startswith(prefix)} for items in everyones]
            # Session-wide settings are defaults for every catalog, so they are set only where all agree.
            settings |= s3a[0] if all(each == s3a[0] for each in s3a) else {}
        if isinstance(session := self.catalogs.get(SESSION_CATALOG), HiveCatalog):
            settings |= session.metastore_settings() | session.hadoop
        return settings
