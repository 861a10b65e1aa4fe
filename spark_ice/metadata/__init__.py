"""Iceberg metadata, read without Java or an Iceberg library."""
