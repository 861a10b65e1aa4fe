"""Keeps the released path `spark_ice.tables.clauses` importable."""
