"""The settings that a reader outside the JVM needs to open a catalog's files, in Java Iceberg's names."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import urlsplit

from spark_ice.common.aws import is_identity
from spark_ice.common.options import public
from spark_ice.config.model import scheme
from spark_ice.config.profile import Profile
from spark_ice.config.secrets import remember_secrets

IO_PREFIXES = ("s3.", "client.", "gcs.", "adls.", "oss.", "hdfs.")
_FROM_S3A = {
    "endpoint": "s3.endpoint",
    "endpoint.region": "client.region",
    "path.style.access": "s3.path-style-access",
    "access.key": "s3.access-key-id",
    "secret.key": "s3.secret-access-key",
    "session.token": "s3.session-token",
    "assumed.role.arn": "client.assume-role.arn",
    "assumed.role.session.name": "client.assume-role.session-name",
    "assumed.role.external.id": "client.assume-role.external-id",
}


@public
def io_properties(profile: Profile, catalog: str | None = None) -> dict[str, str]:
    """How to reach the files of one of the profile's catalogs: s3.endpoint, s3.access-key-id and so on.

    It commits nothing.
    """
    return io_properties_from_spark(profile.spark_settings(), profile.catalog_name(catalog))


@public
def io_properties_from_spark(conf: Mapping[str, str], catalog: str) -> dict[str, str]:
    """`io_properties` from a session's settings: the catalog's own, and S3A's where it has none.

    It commits nothing.
    """
    own = _under(conf, f"spark.sql.catalog.{catalog}.")
    s3a = _under(conf, "fs.s3a.") | _under(conf, "spark.hadoop.fs.s3a.") | _under(own, "hadoop.fs.s3a.")
    if scheme(warehouse := own.get("warehouse", "")).startswith("s3"):
        s3a |= _under(s3a, f"bucket.{urlsplit(warehouse).netloc}.")
    from_s3a = {name: s3a[key] for key, name in _FROM_S3A.items() if s3a.get(key)}
    if "://" not in from_s3a.get("s3.endpoint", "://"):
        secure = s3a.get("connection.ssl.enabled", "true").lower() == "true"
        from_s3a["s3.endpoint"] = f"http{'s' * secure}://{from_s3a['s3.endpoint']}"
    native = {key: value for key, value in own.items() if key.startswith(IO_PREFIXES)}
    has_own_store = "s3.endpoint" in native or own.get("io-impl", "").endswith("S3FileIO")
    default_io = "HadoopFileIO" if own.get("type") == "hadoop" else ""
    if own.get("io-impl", default_io).endswith("HadoopFileIO"):
        first, second = from_s3a, native
    elif has_own_store and native.get("s3.endpoint") != from_s3a.get("s3.endpoint"):
        first, second = native, {}  # S3A's keys are for another store.
    else:
        first, second = native, from_s3a
    if "s3.access-key-id" in first or "client.assume-role.arn" in first:
        second = {key: value for key, value in second.items() if not is_identity(key)}
    remember_secrets(merged := second | first)
    return merged


def _under(conf: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}
