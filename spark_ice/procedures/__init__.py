"""Iceberg's 20 Spark procedures, under Iceberg's names for them, their arguments and their outputs."""

from spark_ice.procedures.procedures import Procedures

__all__ = ["Procedures"]
