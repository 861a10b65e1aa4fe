"""Loads CSV, JSON Lines, Parquet, ORC and Avro files without changing a value."""

from spark_ice.loading.load import LoadResult, load_files
from spark_ice.loading.options import LoadOptions

__all__ = ["LoadOptions", "LoadResult", "load_files"]
