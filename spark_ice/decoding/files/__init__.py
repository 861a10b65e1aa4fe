"""Finds and reads CSV, JSON Lines, Parquet, ORC and Avro files."""
