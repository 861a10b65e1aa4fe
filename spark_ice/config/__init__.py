"""Profiles: one description of a lake, for Spark, PyIceberg and the verifier. Nothing here starts a JVM."""

from spark_ice.config.catalogs import (
    Catalog,
    CustomCatalog,
    GlueCatalog,
    HadoopCatalog,
    HiveCatalog,
    JdbcCatalog,
    RestCatalog,
)
from spark_ice.config.file_access import io_properties, io_properties_from_spark
from spark_ice.config.load import find_config, load_profile
from spark_ice.config.locate import TableLocation, list_tables, locate_table
from spark_ice.config.profile import Jars, Profile
from spark_ice.config.python_catalog import pyiceberg_catalog, pyiceberg_properties
from spark_ice.config.secrets import redact, remember_secrets
from spark_ice.config.storage import S3, Azure, Gcs, Oss
from spark_ice.config.toml import expand_variables, read_toml
from spark_ice.config.validation import config_error

__all__ = [
    "S3",
    "Azure",
    "Catalog",
    "CustomCatalog",
    "Gcs",
    "GlueCatalog",
    "HadoopCatalog",
    "HiveCatalog",
    "Jars",
    "JdbcCatalog",
    "Oss",
    "Profile",
    "RestCatalog",
    "TableLocation",
    "config_error",
    "expand_variables",
    "find_config",
    "io_properties",
    "io_properties_from_spark",
    "list_tables",
    "load_profile",
    "locate_table",
    "pyiceberg_catalog",
    "pyiceberg_properties",
    "read_toml",
    "redact",
    "remember_secrets",
]
